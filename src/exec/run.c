/* One run: stage after stage, until the program ends. Either all its writes stand, or none does. */
#include <string.h>

#include "base/number.h"
#include "base/system.h"
#include "exec/runner_state.h"
#include "exec/tensors.h"

typedef struct run {
    keel_runner *runner;
    runner_method *method;
    executor *executor;
    const program *program;
    const run_request *request;
    int64_t start;
    retreat steps;
    size_t snapshot_room; /* what a copy of all that the run writes to would take in the journal, or 0 until needed */
    size_t snapshot_end;  /* where such a copy ends in the journal, or 0 */
    keel_error *err;
} run;

static bool can_be_cancelled(const run *r) {
    return r->request->options.timeout_seconds > 0 || r->request->options.interrupt;
}

static keel_status poll(void *context, keel_error *err) {
    const run *r = context;
    const keel_run_options *options = &r->request->options;
    if (options->interrupt && options->interrupt(options->interrupt_context)) {
        return error_set(err, KEEL_ERROR_CANCELLED, "the run was interrupted");
    }
    if (options->timeout_seconds > 0 && (double)(system_nanoseconds() - r->start) > options->timeout_seconds * 1e9) {
        return error_set(err, KEEL_ERROR_CANCELLED, "the run took more than its %s seconds",
                         number_format(options->timeout_seconds).text);
    }
    return KEEL_OK;
}

/* ---- Inputs ---- */

static keel_status bind_program_input(run *r, size_t index, bool is_written) {
    const keel_tensor *given = &r->request->inputs[index];
    runner_input *input = &r->method->inputs[index];
    if (is_written && !input->is_written) {
        KEEL_TRY(tensors_check_writable(r->program, r->request->inputs, index, r->err));
        input->is_written = true;
        r->snapshot_room = r->snapshot_end = 0;
    }
    if (input->data) return KEEL_OK;
    if (tensor_is_plain(given)) {
        input->data = given->data;
        return KEEL_OK;
    }
    tensor_layout layout = tensor_layout_of(given), dense = layout_dense(&layout.shape, NULL);
    size_t element_size = keel_dtype_size(given->dtype), count = (size_t)shape_count(&layout.shape);
    workspace *w = &r->runner->workspace;
    KEEL_TRY(workspace_reserve(w, &input->staging, count * element_size, "a dense copy of an input", r->err));
    input->data = input->staging.data;
    if (count > 0) layout_copy(input->data, &dense, given->data, &layout, element_size);
    return KEEL_OK;
}

static void write_back_staged_inputs(const run *r) {
    for (size_t i = 0; i < r->program->input_count; i++) {
        const keel_tensor *given = &r->request->inputs[i];
        const runner_input *input = &r->method->inputs[i];
        if (!input->is_written || input->data == given->data || !given->data) continue;
        tensor_layout layout = tensor_layout_of(given), dense = layout_dense(&layout.shape, NULL);
        layout_copy(given->data, &layout, input->data, &dense, keel_dtype_size(given->dtype));
    }
}

static keel_status bind_inputs(run *r, const replay_stage *replayed, void **pointers) {
    keel_runner *runner = r->runner;
    for (size_t i = 0; i < replayed->input_count; i++) {
        size_t index = replayed->inputs[i].source.index;
        switch (replayed->inputs[i].source.kind) {
        case REPLAY_INPUT:
            KEEL_TRY(bind_program_input(r, index, replayed->inputs[i].is_written));
            pointers[i] = r->method->inputs[index].data;
            break;
        case REPLAY_WEIGHT: pointers[i] = runner->state[index]; break;
        case REPLAY_RANDOM_KEY:
            runner->random_key[1]++;
            pointers[i] = runner->random_key;
            break;
        default: pointers[i] = carrier_find(&runner->carrier, index);
        }
    }
    return KEEL_OK;
}

static memory_place place_of(const keel_tensor *given) {
    return tensor_is_on_host(given) ? IN_HOST_MEMORY : IN_DEVICE_MEMORY;
}

static void list_places(const run *r, const replay_stage *replayed, const plan_operands *operands) {
    for (size_t i = 0; i < replayed->input_count; i++) {
        replay_source source = replayed->inputs[i].source;
        if (source.kind == REPLAY_WEIGHT) operands->input_places[i] = IN_RESIDENT;
        if (source.kind == REPLAY_INPUT) operands->input_places[i] = place_of(&r->request->inputs[source.index]);
    }
    for (size_t i = 0; !replayed->next && i < replayed->output_count; i++) {
        operands->output_places[i] = place_of(&r->request->outputs[i]);
    }
}

/* ---- Loops that write to state or to inputs ---- */

static size_t snapshot_one(journal *into, void *data, size_t bytes) {
    if (into && bytes > 0) journal_save(into, data, bytes);
    return journal_room(1, bytes);
}

/* Returns the room that it takes. With no journal, it only measures. */
static size_t snapshot(const run *r, journal *into) {
    const program *p = r->program;
    size_t room = 0;
    for (const program_weight *weight = p->weights; weight < p->weights + p->weight_count; weight++) {
        if (!weight->is_written) continue;
        size_t bytes = p->module->storages[weight->storage].constant.bytes;
        room += snapshot_one(into, r->runner->state[weight->storage], bytes);
    }
    for (size_t i = 0; i < p->input_count; i++) {
        const keel_tensor *given = &r->request->inputs[i];
        if (!r->method->inputs[i].is_written) continue;
        tensor_shape shape = tensor_shape_of(given);
        size_t bytes = (size_t)shape_count(&shape) * keel_dtype_size(given->dtype);
        room += snapshot_one(into, r->method->inputs[i].data, bytes);
    }
    return room;
}

/* Such a loop would add to the journal at each step. Once that has outgrown two copies of all that the run writes to,
 * it gets one, and then needs no later entries. An accelerator saves each tensor only once in any case. */
static keel_status bound_journal(run *r) {
    journal *j = &r->runner->workspace.journal;
    if (j->used == 0 || r->executor->options.device.shared) return KEEL_OK;
    if (r->snapshot_end > 0) {
        journal_truncate(j, r->snapshot_end);
        return KEEL_OK;
    }
    if (r->snapshot_room == 0) r->snapshot_room = snapshot(r, NULL);
    if (j->used <= 2 * r->snapshot_room) return KEEL_OK;
    if (!journal_reserve(r->executor->heap, j, r->snapshot_room)) {
        return error_no_memory(r->err, "saving what the run overwrites");
    }
    snapshot(r, j);
    r->snapshot_end = j->used;
    return KEEL_OK;
}

/* ---- Stages ---- */

static void poison_outputs(const replay_stage *replayed, const plan_operands *operands) {
    for (size_t i = 0; i < replayed->output_count; i++) {
        if (operands->output_places && operands->output_places[i] != IN_HOST_MEMORY) continue;
        memset(operands->outputs[i], POISON_BYTE, replay_output_bytes(&replayed->outputs[i]));
    }
}

static keel_status run_stage(run *r, const stage *s, scalar *answer) {
    keel_runner *runner = r->runner;
    const replay_stage *replayed = &s->replay;
    const frame *next = replayed->next;
    plan_operands operands;
    KEEL_TRY(workspace_operands(&runner->workspace, &s->bound, replayed->output_count, &operands, r->err));
    void **outputs = operands.outputs;
    KEEL_TRY(bind_inputs(r, replayed, operands.inputs));
    KEEL_TRY(next ? carrier_bind(r->executor->heap, &runner->carrier, replayed, outputs, r->err)
                  : outputs_bind(runner, r->request, replayed, outputs, r->err));
    if (operands.input_places) list_places(r, replayed, &operands);
    if (r->executor->options.flags & KEEL_LOAD_POISON) poison_outputs(replayed, &operands);
    KEEL_TRY(workspace_run(&runner->workspace, s->bound.code, &operands, !next, r->err));
    if (!next) {
        write_back_staged_inputs(r);
        outputs_publish(runner, r->request, replayed);
        return KEEL_OK;
    }
    *answer =
        next->demand == KEEL_NO_DTYPE ? (scalar){0} : scalar_load(outputs[replayed->output_count - 1], next->demand);
    KEEL_TRY(bound_journal(r));
    /* A loop may have no steps, and so no other chance to be cancelled. */
    return poll(r, r->err);
}

static keel_status find_first_stage(run *r, const stage_request *request) {
    hash128 key = stage_key(request);
    const stage *last = r->method->first_stage;
    if (last && !r->program->has_data_inputs && hash_equal(last->head.listed.key, key)) return KEEL_OK;
    stage *found;
    KEEL_TRY(stage_get(r->executor, request, key, &found, r->err));
    stage_release(r->executor, r->method->first_stage);
    r->method->first_stage = found;
    return KEEL_OK;
}

static keel_status run_stages(run *r) {
    executor *e = r->executor;
    stage_request request = {r->program, {.inputs = r->request->inputs}};
    request.options = executor_compile_options(e, r->runner->workspace.cancel);
    KEEL_TRY(find_first_stage(r, &request));
    stage *current = r->method->first_stage, *held = NULL;
    request.entry = (replay_entry){0};
    keel_status status = run_stage(r, current, &request.entry.answer);
    while (status == KEEL_OK && current->replay.next) {
        if (r->steps.step == RETREAT_OWN_PLANS) plan_cache_clear(&e->plans);
        request.entry.frame = current->replay.next;
        status = stage_get(e, &request, stage_key(&request), &current, r->err);
        stage_release(e, held);
        held = current;
        if (status == KEEL_OK) status = run_stage(r, current, &request.entry.answer);
    }
    stage_release(e, held);
    return status;
}

/* ---- The whole ---- */

static void begin_attempt(run *r) {
    keel_runner *runner = r->runner;
    workspace_begin(&runner->workspace, (cancellation){can_be_cancelled(r) ? poll : NULL, r}, r->request->observer);
    for (size_t i = 0; i < r->request->input_count; i++) {
        runner_input *input = &r->method->inputs[i];
        input->data = NULL;
        input->is_written = false;
    }
    r->snapshot_room = r->snapshot_end = 0;
    for (size_t i = 0; i < runner->input_count; i++) heap_buffer_age(r->executor->heap, &runner->inputs[i].staging);
    carrier_begin(r->executor->heap, &runner->carrier);
    outputs_age(runner, r->request, r->steps.step != RETREAT_NONE);
}

static size_t working_bytes(const run *r) {
    const workspace *w = &r->runner->workspace;
    size_t bytes = w->arena.capacity + w->journal.buffer.capacity + carrier_bytes(&r->runner->carrier);
    for (size_t i = 0; i < r->runner->input_count; i++) bytes += r->runner->inputs[i].staging.capacity;
    return bytes;
}

static keel_status attempt(run *r) {
    keel_runner *runner = r->runner;
    int64_t draws_before = runner->random_key[1];
    begin_attempt(r);
    keel_status status = run_stages(r);
    runner->working_bytes = working_bytes(r);
    workspace_end(&runner->workspace, status);
    if (status != KEEL_OK) {
        runner->random_key[1] = draws_before;
        outputs_discard(runner, r->request);
    }
    return status;
}

keel_status runner_run(keel_runner *runner, const run_request *request, keel_error *err) {
    keel_model *model = runner->model;
    run r = {.runner = runner,
             .method = runner_method_of(runner, request),
             .executor = &model->executor,
             .program = request->method->program,
             .request = request,
             .err = err};
    KEEL_TRY(method_check_support(request->method, err));
    KEEL_TRY(tensors_check_inputs(r.program, model_device(model), request->inputs, request->input_count, true, err));
    KEEL_TRY(tensors_check_output_count(r.program, request->outputs, request->output_count, err));

    float_mode host_mode;
    float_mode_enter(&host_mode);
    if (request->options.timeout_seconds > 0) r.start = system_nanoseconds();
    budget_count_run(r.executor);
    keel_status status;
    do status = attempt(&r);
    while (!runner->workspace.may_have_written && model_give_way(model, status, &r.steps));
    float_mode_leave(&host_mode);
    return status;
}
