#include "exec/settle.h"

#include "aten/conditions.h"
#include "aten/replay.h"
#include "exec/budget.h"

/* For one program. A load cannot be cancelled, so it does not follow a file through any number of stages. */
#define MOST_STAGES 1024

/* Inputs this many times larger than the example already ask for the form that suits any larger ones. */
#define MOST_GROWTH 8

typedef struct exploration {
    executor *executor;
    const program *program;
    compile_options options;
    region scratch; /* owns the frames */
    const frame **pending;
    size_t pending_count;
    bool *is_visited; /* by position, for frames that have had no answer yet */
    bool lacks_memory;
} exploration;

static void visit_later(exploration *x, const frame *next) {
    if (!next || x->pending_count == MOST_STAGES) return;
    /* A stage can also end with no demand, just before the instruction that makes one. */
    if (next->demand != KEEL_NO_DTYPE && next->answer_count == 0) {
        if (x->is_visited[next->position]) return;
        x->is_visited[next->position] = true;
    }
    x->pending[x->pending_count++] = next;
}

/* Returns whether the stage could be planned. */
static bool settle_stage(exploration *x, const replay_entry *entry) {
    const device *d = &x->executor->options.device;
    ir_graph graph = ir_graph_make(x->scratch.heap);
    replay_stage replayed;
    executable *plan;
    keel_error ignored;
    keel_status status = replay(x->program, entry, &graph, &x->scratch, &replayed, &ignored);
    if (status == KEEL_OK) status = d->backend->compile(d, &graph, &x->options, &plan, &ignored);
    ir_graph_free(&graph);
    x->lacks_memory |= status == KEEL_ERROR_MEMORY;
    if (status != KEEL_OK) return false;
    d->backend->release(plan);
    visit_later(x, replayed.next);
    return true;
}

/* A branch is taken both ways. A size or a number gets the first of a few likely values that the program accepts. */
static void settle_from_frame(exploration *x, const frame *from) {
    static const int64_t guesses[] = {1, 0, 2, 16};
    bool is_branch = from->demand == KEEL_BOOL;
    size_t first = is_branch ? 0 : 2, count = is_branch ? 2 : COUNT_OF(guesses);
    for (size_t i = 0; i < count && !x->lacks_memory; i++) {
        replay_entry entry = {.frame = from};
        scalar guess = {.i = guesses[(first + i) % COUNT_OF(guesses)]};
        if (from->demand != KEEL_NO_DTYPE) entry.answer = scalar_cast(guess, KEEL_INT64, from->demand);
        bool is_planned = settle_stage(x, &entry);
        if (from->demand == KEEL_NO_DTYPE || (is_planned && !is_branch)) return;
    }
}

/* Inputs with the sizes of the export, and no data but that of numbers. NULL if memory runs out. */
static const keel_tensor *traced_inputs(exploration *x) {
    const program *p = x->program;
    keel_tensor *inputs = REGION_NEW(&x->scratch, keel_tensor, p->input_count);
    scalar *numbers = REGION_NEW(&x->scratch, scalar, p->input_count);
    if (!inputs || !numbers) return NULL;
    for (size_t i = 0; i < p->input_count; i++) {
        const program_input *input = &p->inputs[i];
        inputs[i] = (keel_tensor){&numbers[i], input->port.dtype, input->port.rank};
        for (int axis = 0; axis < input->port.rank; axis++) inputs[i].shape[axis] = input->traced_sizes[axis];
        if (!(input->port.flags & KEEL_PORT_NUMBER)) continue;
        scalar traced = scalar_cast((scalar){.i = input->traced_sizes[0]}, KEEL_INT64, input->port.dtype);
        scalar_store(&numbers[i], input->port.dtype, traced);
        if (p->examples) inputs[i].data = p->examples[i].data;
    }
    return inputs;
}

static int growth_of(const program *p) {
    int64_t most = 1;
    for (const program_input *input = p->inputs; input < p->inputs + p->input_count; input++) {
        int64_t growth = 1;
        for (int axis = 0; axis < input->port.rank; axis++) {
            int64_t along = input->port.max_shape[axis] / max_i64(input->traced_sizes[axis], 1);
            growth = min_i64(growth * min_i64(max_i64(along, 1), MOST_GROWTH), MOST_GROWTH);
        }
        most = max_i64(most, growth);
    }
    return (int)most;
}

static bool has_weights_to_settle(const program *p) {
    for (size_t i = 0; p->gap_count == 0 && i < p->weight_count; i++) {
        if (!p->module->storages[p->weights[i].storage].is_state) return true;
    }
    return false;
}

static bool can_replay(const program *p, const keel_tensor *inputs) {
    keel_error ignored;
    for (size_t i = 0; i < p->input_count; i++) {
        tensor_shape shape = tensor_shape_of(&inputs[i]);
        if (!shape_is_valid(&shape)) return false;
    }
    return conditions_check(p, inputs, &ignored) == KEEL_OK;
}

/* Returns false if memory ran out. */
static bool settle_program(executor *e, const program *p, bool is_frugal) {
    exploration x = {e, p, executor_compile_options(e, (cancellation){0}), region_make(e->heap)};
    x.options.is_frugal = is_frugal;
    x.options.growth = growth_of(p);
    x.pending = REGION_NEW(&x.scratch, const frame *, MOST_STAGES);
    x.is_visited = REGION_NEW(&x.scratch, bool, p->instruction_count);
    const keel_tensor *inputs = traced_inputs(&x);
    x.lacks_memory = !x.pending || !x.is_visited || !inputs;
    if (!x.lacks_memory && can_replay(p, inputs)) settle_stage(&x, &(replay_entry){.inputs = inputs});
    for (size_t i = 0; i < x.pending_count && !x.lacks_memory; i++) settle_from_frame(&x, x.pending[i]);
    region_free(&x.scratch);
    return !x.lacks_memory;
}

static bool settle_programs(executor *e, const aten_module *m, bool is_frugal) {
    bool has_room = true;
    for (const program *p = m->programs; p < m->programs + m->program_count; p++) {
        if (has_weights_to_settle(p)) has_room &= settle_program(e, p, is_frugal);
    }
    return has_room;
}

/* The second round arranges the weights behind the transformed copies for the plans that have to do without those. */
settling settle_weights(executor *e, const aten_module *m) {
    if (e->options.device.shared) return SETTLED_FULLY;
    e->constants.is_settling = true;
    bool has_room = settle_programs(e, m, false);
    if (has_room && constant_store_has_transforms(&e->constants)) has_room = settle_programs(e, m, true);
    settling outcome = SETTLED_FULLY;
    if (!has_room) {
        budget_become_frugal(e, e->heap->limit);
        outcome = settle_programs(e, m, true) ? SETTLED_FRUGALLY : SETTLED_IN_PART;
    }
    e->constants.is_settling = false;
    return outcome;
}
