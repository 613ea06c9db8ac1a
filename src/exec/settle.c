#include "exec/settle.h"

#include "exec/budget.h"
#include "exec/explore.h"

/* Kernels choose a weight's layout partly by how far the inputs can grow beyond the example. Growth past this factor
 * changes no choice. */
#define MOST_GROWTH 8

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

typedef struct settle_context {
    const device *device;
    compile_options options;
} settle_context;

static keel_status settle_stage(void *context, ir_graph *graph, keel_error *err) {
    const settle_context *s = context;
    executable *plan;
    KEEL_TRY(s->device->backend->compile(s->device, graph, &s->options, &plan, err));
    s->device->backend->release(plan);
    return KEEL_OK;
}

static bool settle_programs(executor *e, const aten_module *m, bool is_frugal) {
    bool has_room = true;
    for (const program *p = m->programs; p < m->programs + m->program_count; p++) {
        settle_context s = {&e->options.device, executor_compile_options(e, (cancellation){0})};
        s.options.is_frugal = is_frugal;
        s.options.growth = growth_of(p);
        has_room &= explore_program(e->heap, p, settle_stage, &s);
    }
    return has_room;
}

/* If some weights were transformed, a second round packs their originals too, for plans that must do without the
 * transformed copies when memory is short. */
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
