/* IR_BITCAST, IR_CONCAT and IR_UPDATE: each copies whole inputs to places in its output. */
#include "backends/cpu/reference/kernels.h"

typedef struct sequence_move {
    int input;
    int64_t offset; /* of `to` in the output, in elements */
    sequence from, to;
} sequence_move;

typedef struct reference_copy_params {
    const sequence_move *placements;
    int count;
} reference_copy_params;

/* `place` has the input's shape, and strides into the output. */
static sequence_move place_input(const cpu_site *site, int input, const tensor_layout *place, int64_t offset) {
    const cpu_operand *from = &site->inputs[input];
    cpu_operand to = {.dtype = from->dtype, .layout = *place};
    axis_order order = layout_order(place);
    return (sequence_move){input, offset, sequence_ordered(from, EVERY_AXIS, &order),
                           sequence_ordered(&to, EVERY_AXIS, &order)};
}

static bool keep_placements(const sequence_move *placements, int count, region *memory, cpu_prepared *out) {
    reference_copy_params p = {placements, count};
    return placements && reference_keep(memory, &p, sizeof p, out);
}

static keel_status copy_inputs(const cpu_call *call, journal *j) {
    const reference_copy_params *p = call->params;
    for (int i = 0; i < p->count; i++) {
        const sequence_move *part = &p->placements[i];
        if (part->to.count == 0) continue;
        char *target = (char *)call->output + part->offset * part->to.element_size;
        if (j) sequence_save(&part->to, target, j);
        sequence_copy(&part->to, target, 0, &part->from, call->inputs[part->input], 0, part->to.count);
    }
    return KEEL_OK;
}

static keel_status run_copy(const cpu_call *call) { return copy_inputs(call, NULL); }
static keel_status run_update(const cpu_call *call) { return copy_inputs(call, call->journal); }

static bool prepare_bitcast(const cpu_site *site, region *memory, cpu_prepared *out) {
    tensor_layout dense = layout_dense(&site->inputs[0].layout.shape, NULL);
    sequence_move whole = place_input(site, 0, &dense, 0);
    return keep_placements(region_copy(memory, &whole, sizeof whole), 1, memory, out);
}

static bool prepare_concat(const cpu_site *site, region *memory, cpu_prepared *out) {
    sequence_move *parts = REGION_NEW(memory, sequence_move, (size_t)site->input_count);
    int axis = site->attrs.along->axis;
    tensor_layout place = site->output.layout;
    int64_t start = 0;
    for (int i = 0; parts && i < site->input_count; i++) {
        place.shape = site->inputs[i].layout.shape;
        parts[i] = place_input(site, i, &place, start * place.strides[axis]);
        start += place.shape.dims[axis];
    }
    return keep_placements(parts, site->input_count, memory, out);
}

static bool prepare_update(const cpu_site *site, region *memory, cpu_prepared *out) {
    const ir_slice_attrs *slice = site->attrs.slice;
    tensor_layout place = site->output.layout;
    place.shape = site->inputs[1].layout.shape;
    if (shape_count(&place.shape) == 0)
        return reference_keep(memory, &(reference_copy_params){0}, sizeof(reference_copy_params), out);

    int64_t offset = 0;
    for (int axis = 0; axis < place.shape.rank; axis++) {
        offset += slice->starts[axis] * place.strides[axis];
        if (place.shape.dims[axis] > 1) place.strides[axis] *= slice->steps[axis];
    }
    sequence_move part = place_input(site, 1, &place, offset);
    out->journal_room = sequence_journal_room(&part.to);
    return keep_placements(region_copy(memory, &part, sizeof part), 1, memory, out);
}

const cpu_kernel reference_bitcast_kernel = {"reference bitcast", IR_BITCAST, reference_accept,
                                             prepare_bitcast,     run_copy,   NULL};
const cpu_kernel reference_concat_kernel = {"reference concat", IR_CONCAT, reference_follow_inputs,
                                            prepare_concat,     run_copy,  NULL};
const cpu_kernel reference_update_kernel = {"reference update", IR_UPDATE,  reference_accept,
                                            prepare_update,     run_update, NULL};
