/* The primitives that move data. */
#include "backends/stablehlo/writer.h"

/* StableHLO adds or drops a last axis where the widths differ. */
hlo hlo_node_bitcast(hlo_writer *w, const ir_node *node) {
    hlo x = hlo_of(w, node->inputs[0]);
    if (x.dtype == KEEL_BOOL) x = hlo_convert(w, x, KEEL_UINT8);
    int64_t from = shape_count(&x.shape), to = ir_count(node);
    x = hlo_reshape(w, x, from > to ? SHAPE(to, from / to) : SHAPE(from));
    return hlo_reshape(w, hlo_bitcast(w, x, node->dtype, to > from ? SHAPE(from, to / from) : SHAPE(to)), node->shape);
}

hlo hlo_concat(hlo_writer *w, const ir_node *node) {
    hlo *parts = heap_alloc_zeroed(w->out->heap, (size_t)node->input_count, sizeof *parts);
    w->out->failed |= !parts;
    if (!parts) return hlo_of(w, node->inputs[0]);
    for (int i = 0; i < node->input_count; i++) parts[i] = hlo_of(w, node->inputs[i]);
    hlo_operation operation = hlo_open(w, "concatenate", parts, node->input_count);
    text_printf(w->out, " {dimension = %d : i64}", node->attrs.along->axis);
    hlo joined = hlo_close(w, operation, node->dtype, node->shape);
    heap_free(w->out->heap, parts);
    return joined;
}

/* Puts `part` where the slice lies in a tensor of zeros. */
static hlo pad_to(hlo_writer *w, hlo part, const ir_slice_attrs *slice, tensor_shape shape) {
    int64_t after[KEEL_MAX_RANK], between[KEEL_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) {
        between[axis] = slice->steps[axis] - 1;
        after[axis] = shape.dims[axis] - slice->starts[axis] - (part.shape.dims[axis] - 1) * slice->steps[axis] - 1;
    }
    hlo operands[] = {part, hlo_scalar(w, part.dtype, (scalar){0})};
    hlo_operation operation = hlo_open(w, "pad", operands, 2);
    hlo_write_array(w, " {edge_padding_low", slice->starts, shape.rank);
    hlo_write_array(w, ", edge_padding_high", after, shape.rank);
    hlo_write_array(w, ", interior_padding", between, shape.rank);
    text_printf(w->out, "}");
    return hlo_close(w, operation, part.dtype, shape);
}

hlo hlo_update(hlo_writer *w, const ir_node *node) {
    const ir_slice_attrs *slice = node->attrs.slice;
    hlo x = hlo_of(w, node->inputs[0]), part = hlo_of(w, node->inputs[1]);
    for (int axis = 0; axis < ir_rank(node); axis++) {
        if (slice->steps[axis] == 1) continue;
        hlo is_replaced = pad_to(w, hlo_number(w, (hlo){0, KEEL_BOOL, part.shape}, 1), slice, x.shape);
        return hlo_select(w, is_replaced, pad_to(w, part, slice, x.shape), x);
    }
    hlo operands[2 + KEEL_MAX_RANK] = {x, part};
    for (int axis = 0; axis < ir_rank(node); axis++) {
        operands[2 + axis] = hlo_scalar(w, KEEL_INT64, (scalar){.i = slice->starts[axis]});
    }
    return hlo_close(w, hlo_open(w, "dynamic_update_slice", operands, 2 + ir_rank(node)), x.dtype, x.shape);
}

/* A gather or scatter as one along the middle axis of three. */
typedef struct folded_indexing {
    hlo x;               /* [outer, indexed, inner] */
    hlo positions;       /* [count, 1] */
    tensor_shape picked; /* [outer, count, inner] */
} folded_indexing;

static folded_indexing fold_indexing(hlo_writer *w, const ir_node *node, int first_index) {
    hlo x = hlo_of(w, node->inputs[0]), positions = {0};
    int axis = node->attrs.along->axis, end = axis + node->input_count - first_index;
    int64_t count = ir_count(node->inputs[first_index]);
    for (int i = axis; i < end; i++) {
        hlo index = hlo_reshape(w, hlo_of(w, node->inputs[first_index + i - axis]), SHAPE(count, 1));
        hlo size = hlo_number(w, index, (double)x.shape.dims[i]);
        if (node->attrs.along->wrap) {
            hlo is_negative = hlo_compare(w, "LT", index, hlo_number(w, index, 0));
            index = hlo_select(w, is_negative, hlo_binary(w, "add", index, size), index);
        }
        positions = i == axis ? index : hlo_binary(w, "add", hlo_binary(w, "multiply", positions, size), index);
    }
    int64_t outer = shape_count_range(&x.shape, 0, axis), inner = shape_count_range(&x.shape, end, x.shape.rank);
    x = hlo_reshape(w, x, SHAPE(outer, shape_count_range(&x.shape, axis, end), inner));
    return (folded_indexing){x, positions, SHAPE(outer, count, inner)};
}

hlo hlo_gather(hlo_writer *w, const ir_node *node) {
    folded_indexing folded = fold_indexing(w, node, 1);
    hlo_operation operation = hlo_open(w, "gather", HLO_OPERANDS(folded.x, folded.positions));
    text_printf(w->out, " {dimension_numbers = #stablehlo.gather<offset_dims = [0, 2], collapsed_slice_dims = [1], "
                        "start_index_map = [1], index_vector_dim = 1>");
    hlo_write_array(w, ", slice_sizes", (int64_t[]){folded.picked.dims[0], 1, folded.picked.dims[2]}, 3);
    text_printf(w->out, "}");
    return hlo_reshape(w, hlo_close(w, operation, node->dtype, folded.picked), node->shape);
}

hlo hlo_scatter(hlo_writer *w, const ir_node *node) {
    folded_indexing folded = fold_indexing(w, node, 2);
    hlo operands[] = {folded.x, folded.positions, hlo_reshape(w, hlo_of(w, node->inputs[1]), folded.picked)};
    hlo_operation operation = hlo_open(w, "scatter", operands, 3);
    hlo_combiner_region(w, node->attrs.along->combiner, node->dtype);
    text_printf(w->out, " {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 2], "
                        "inserted_window_dims = [1], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>}");
    return hlo_reshape(w, hlo_close(w, operation, node->dtype, folded.x.shape), node->shape);
}
