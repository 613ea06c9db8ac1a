#include "exec/stage.h"

#include "aten/conditions.h"
#include "backends/stablehlo/emit.h"
#include "base/system.h"
#include "exec/lifting.h"

/* A constant can be folded and fused where an input cannot. So a number that takes only a few values, as a mode or a
 * scale does, gets a plan for each. */
#define PLANS_BEFORE_LIFTING 8

/* Whether stages with the same shapes can differ in their literals. */
static bool depends_on_numbers(const stage_request *request) {
    const program *p = request->program;
    if (p->script) return true;
    for (size_t i = 0; i < p->input_count; i++) {
        if (p->inputs[i].port.flags & KEEL_PORT_NUMBER && !p->inputs[i].is_data) return true;
    }
    const frame *from = request->entry.frame;
    if (!from) return false;
    for (size_t i = 0; i < from->slot_count; i++) {
        if (from->slots[i].value.kind == ATEN_INT || from->slots[i].value.kind == ATEN_FLOAT) return true;
    }
    return from->answer_count > 0 || (from->demand != KEEL_NO_DTYPE && from->demand != KEEL_BOOL);
}

static keel_status share_family_plan(executor *e, const compile_options *options, ir_graph *graph, stage *s,
                                     keel_error *err) {
    graph_work work = {graph, graph->results, graph->result_count, .is_whole = true,
                       .max_specializations = PLANS_BEFORE_LIFTING};
    lifted_plan lifted;
    KEEL_TRY(lifting_plan(e, &work, options, &graph->memory, &lifted, err));
    s->head.code_owner = lifted.family;
    s->head.code = lifted.family->code;
    s->bound = lifted.bound;
    s->bound.literals = region_copy(&s->head.memory, s->bound.literals, s->bound.literal_count * sizeof(scalar));
    return s->bound.literals ? KEEL_OK : error_no_memory(err, "a plan");
}

static keel_status compile(executor *e, const stage_request *request, ir_graph *graph, const listing *wanted, stage *s,
                           keel_error *err) {
    compile_options own = request->options, *options = &own;
    if (!s->replay.next && !e->options.device.shared) own.loose_outputs = request->program->loose_output_count;
    if (wanted && wanted->form == LISTING_STABLEHLO) {
        return stablehlo_print(&e->options.device, graph, options, wanted->out, err);
    }
    if (!wanted && depends_on_numbers(request)) return share_family_plan(e, options, graph, s, err);
    KEEL_TRY(executor_compile(e, graph, options, &s->head, err));
    s->bound = (bound_code){s->head.code, s->replay.input_count};
    if (wanted) ir_print(graph, wanted->out);
    return KEEL_OK;
}

keel_status stage_record(const stage_request *request, ir_graph *graph, region *memory, replay_stage *out,
                         keel_error *err) {
    const program *p = request->program;
    if (p->script) return script_replay(p, &request->entry, request->options.cancel, graph, memory, out, err);
    return replay(p, &request->entry, graph, memory, out, err);
}

/* If `wanted` is not NULL, the stage is only printed. It cannot be run, and must still be released. */
static keel_status make_stage(executor *e, const stage_request *request, const listing *wanted, stage **out,
                              keel_error *err) {
    const replay_entry *entry = &request->entry;
    if (!entry->frame && !request->program->script) KEEL_TRY(conditions_check(request->program, entry->inputs, err));
    stage *s = plan_create(&e->plans, sizeof *s);
    if (!s) return error_no_memory(err, "a plan");

    float_mode host_mode;
    float_mode_enter(&host_mode);
    ir_graph graph = ir_graph_make(e->heap);
    keel_status status = stage_record(request, &graph, &s->head.memory, &s->replay, err);
    if (status == KEEL_OK) status = compile(e, request, &graph, wanted, s, err);
    ir_graph_free(&graph);
    float_mode_leave(&host_mode);
    if (status == KEEL_OK) {
        *out = s;
    } else {
        stage_release(e, s);
    }
    return status;
}

static keel_status find_or_make(executor *e, const stage_request *request, hash128 key, stage **out, keel_error *err) {
    plan_claim claim = {key};
    cached_plan *found;
    keel_status status = plan_cache_find(&e->plans, &claim, request->options.cancel, &found, err);
    *out = (stage *)found;
    if (status != KEEL_OK || found) return status;
    status = make_stage(e, request, NULL, out, err);
    plan_cache_fulfil(&e->plans, &claim, (cached_plan *)*out);
    return status;
}

keel_status stage_get(executor *e, const stage_request *request, hash128 key, stage **out, keel_error *err) {
    const keel_tensor *inputs = request->entry.inputs;
    if (request->entry.frame || !request->program->has_data_inputs) return find_or_make(e, request, key, out, err);

    /* The key leaves out the numbers that are run-time data, so they must be checked even if the stage is cached. */
    *out = NULL;
    KEEL_TRY(conditions_check(request->program, inputs, err));
    for (;;) {
        KEEL_TRY(find_or_make(e, request, key, out, err));
        if (replay_serves(&(*out)->replay, inputs, &key)) return KEEL_OK;
        stage_release(e, *out);
    }
}

keel_status stage_print(executor *e, const stage_request *request, listing wanted, keel_error *err) {
    stage *s = NULL;
    KEEL_TRY(make_stage(e, request, &wanted, &s, err));
    stage_release(e, s);
    return wanted.out->failed ? error_no_memory(err, "the IR's text") : KEEL_OK;
}
