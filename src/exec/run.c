/* One run: stage after stage, until the program ends. Either all its writes stand, or none does. */
#include <string.h>

#include "base/number.h"
#include "base/system.h"
#include "exec/runner_state.h"
#include "exec/tensors.h"

/* All bits set is NaN in every floating dtype. */
#define POISON_BYTE 0xFF

typedef struct run {
    keel_runner *runner;
    runner_method *method;
    heap *heap;
    const program *program;
    const run_request *request;
    int64_t start;
    team team;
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

static keel_status reserve(run *r, heap_buffer *buffer, size_t bytes, const char *what) {
    if (heap_buffer_reserve(r->heap, buffer, bytes, 0)) return KEEL_OK;
    return error_set(r->err, KEEL_ERROR_MEMORY, "out of memory for the %zu bytes of %s", bytes, what);
}

/* ---- Inputs ---- */

static keel_status bind_program_input(run *r, size_t index, bool is_written) {
    const keel_tensor *given = &r->request->inputs[index];
    runner_input *input = &r->method->inputs[index];
    if (is_written && !input->is_written) {
        KEEL_TRY(tensors_check_writable(r->program, r->request->inputs, index, r->err));
        input->is_written = true;
    }
    if (input->data) return KEEL_OK;
    if (tensor_is_plain(given)) {
        input->data = given->data;
        return KEEL_OK;
    }
    tensor_layout layout = tensor_layout_of(given), dense = layout_dense(&layout.shape, NULL);
    size_t element_size = keel_dtype_size(given->dtype), count = (size_t)shape_count(&layout.shape);
    KEEL_TRY(reserve(r, &input->staging, count * element_size, "a dense copy of an input"));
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

/* For the inputs, and then the outputs. */
static void list_places(const run *r, const replay_stage *replayed, uint8_t *places) {
    for (size_t i = 0; i < replayed->input_count; i++) {
        replay_source source = replayed->inputs[i].source;
        places[i] = source.kind == REPLAY_WEIGHT ? IN_RESIDENT : IN_HOST_MEMORY;
        if (source.kind == REPLAY_INPUT) places[i] = place_of(&r->request->inputs[source.index]);
    }
    for (size_t i = 0; i < replayed->output_count; i++) {
        places[replayed->input_count + i] = replayed->next ? IN_HOST_MEMORY : place_of(&r->request->outputs[i]);
    }
}

/* ---- Stages ---- */

static keel_status run_stage(run *r, const stage *s, scalar *answer) {
    keel_runner *runner = r->runner;
    const replay_stage *replayed = &s->replay;
    const executable *plan = s->plan;
    const frame *next = replayed->next;
    size_t pointer_count = replayed->input_count + replayed->output_count;
    KEEL_TRY(reserve(r, &runner->pointers, pointer_count * (sizeof(void *) + 1), "a run's addresses"));
    void **inputs = runner->pointers.data, **outputs = inputs + replayed->input_count;
    KEEL_TRY(bind_inputs(r, replayed, inputs));
    KEEL_TRY(next ? carrier_bind(r->heap, &runner->carrier, replayed, outputs, r->err)
                  : outputs_bind(runner, r->request, replayed, outputs, r->err));
    KEEL_TRY(reserve(r, &runner->arena, heap_fill_huge_pages(r->heap, plan->arena_bytes), "the arena"));
    if (!journal_reserve(r->heap, &runner->journal, plan->journal_room + (next ? plan->overwrite_room : 0))) {
        return error_no_memory(r->err, "saving what the run overwrites");
    }
    uint8_t *places = runner->model->device.shared ? (uint8_t *)(inputs + pointer_count) : NULL;
    if (places) list_places(r, replayed, places);
    if (runner->model->flags & KEEL_LOAD_POISON) {
        memset(runner->arena.data, POISON_BYTE, runner->arena.capacity);
        for (size_t i = 0; i < replayed->output_count; i++) {
            if (places && places[replayed->input_count + i] != IN_HOST_MEMORY) continue;
            memset(outputs[i], POISON_BYTE, replay_output_bytes(&replayed->outputs[i]));
        }
    }
    run_args args = {
        .inputs = inputs,
        .outputs = outputs,
        .arena = runner->arena.data,
        .team = &r->team,
        .input_places = places,
        .output_places = places ? places + replayed->input_count : NULL,
        .staging = &runner->staging,
        .journal = &runner->journal,
        .is_final = !next,
        .poll = can_be_cancelled(r) ? poll : NULL,
        .poll_context = r,
        .observer = r->request->observer,
    };
    KEEL_TRY(runner->model->device.backend->run(plan, &args, r->err));
    if (!next) {
        write_back_staged_inputs(r);
        outputs_publish(runner, r->request, replayed);
        return KEEL_OK;
    }
    *answer =
        next->demand == KEEL_NO_DTYPE ? (scalar){0} : scalar_load(outputs[replayed->output_count - 1], next->demand);
    /* A loop may have no steps, and so no other chance to be cancelled. */
    return poll(r, r->err);
}

static keel_status find_first_stage(run *r) {
    stage_cache *cache = &r->runner->model->stages;
    replay_entry entry = {.inputs = r->request->inputs};
    hash128 key = stage_key(r->program, &entry);
    if (r->method->first_stage && hash_equal(r->method->first_stage->cached.key, key)) return KEEL_OK;
    stage *found;
    KEEL_TRY(stage_cache_get(cache, r->program, key, &entry, &found, r->err));
    stage_release(cache, r->method->first_stage);
    r->method->first_stage = found;
    return KEEL_OK;
}

static keel_status run_stages(run *r) {
    KEEL_TRY(find_first_stage(r));
    stage_cache *cache = &r->runner->model->stages;
    stage *current = r->method->first_stage, *held = NULL;
    replay_entry entry = {0};
    keel_status status = run_stage(r, current, &entry.answer);
    while (status == KEEL_OK && current->replay.next) {
        entry.frame = current->replay.next;
        status = stage_cache_get(cache, r->program, stage_key(r->program, &entry), &entry, &current, r->err);
        stage_release(cache, held);
        held = current;
        if (status == KEEL_OK) status = run_stage(r, current, &entry.answer);
    }
    stage_release(cache, held);
    return status;
}

keel_status runner_run(keel_runner *runner, const run_request *request, keel_error *err) {
    keel_model *model = runner->model;
    run r = {.runner = runner,
             .method = runner_method_of(runner, request),
             .heap = &model->heap,
             .program = request->method->program,
             .request = request,
             .err = err};
    KEEL_TRY(method_check_support(request->method, err));
    KEEL_TRY(tensors_check_inputs(r.program, &model->device, request->inputs, request->input_count, true, err));
    KEEL_TRY(tensors_check_output_count(r.program, request->outputs, request->output_count, err));
    for (size_t i = 0; i < request->input_count; i++) {
        r.method->inputs[i].data = NULL;
        r.method->inputs[i].is_written = false;
    }
    carrier_clear(&runner->carrier);
    int64_t draws_before = runner->random_key[1];

    float_mode host_mode;
    float_mode_enter(&host_mode);
    if (request->options.timeout_seconds > 0) r.start = system_nanoseconds();
    team_begin(&r.team, model->threads);
    keel_status status = run_stages(&r);
    team_end(&r.team);
    float_mode_leave(&host_mode);

    if (status == KEEL_OK) {
        journal_commit(&runner->journal);
    } else {
        journal_roll_back(&runner->journal);
        runner->random_key[1] = draws_before;
        outputs_discard(runner, request);
    }
    return status;
}
