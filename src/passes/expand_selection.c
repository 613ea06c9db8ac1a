/* IR_NONZERO, IR_ARGSELECT, IR_DENSE_RANK and IR_SEARCH as sorts, scans, gathers and scatters. */
#include "ir/selection.h"
#include "passes/expand.h"

static ir_value repeated(ir_builder *b, int64_t value, tensor_shape shape) {
    return ir_broadcast(b, ir_int(b, KEEL_INT64, value), shape);
}

ir_value expand_nonzero(ir_builder *b, const ir_node *node) {
    ir_value mask = node->inputs[0];
    int64_t count = ir_dim(node, 0);

    /* The k-th true element goes to place k, counting from 1. Place 0 and the last take the rest, and are cut off. */
    ir_value ones = ir_cast(b, ir_reshape(b, mask, SHAPE(ir_count(mask))), KEEL_INT64);
    ir_value places = ir_map2(b, MAP_MUL, ir_scan(b, ones, IR_SUM, 0), ones);
    places = ir_map_with(b, MAP_MIN, places, (double)(count + 1));
    ir_value unused = repeated(b, -1, SHAPE(count + 2));
    ir_value positions = ir_scatter(b, unused, 0, &places, 1, false, ir_iota(b, ir_count(mask)), IR_REPLACE);
    positions = ir_unsqueeze(b, ir_slice_axis(b, positions, 0, 1, count, 1), 1);

    ir_value columns[KEEL_MAX_RANK], is_found = ir_map_with(b, MAP_GE, positions, 0), rest = positions;
    for (int axis = ir_rank(mask) - 1; axis > 0; axis--) {
        double size = (double)ir_dim(mask, axis);
        columns[axis] = ir_where(b, is_found, ir_map_with(b, MAP_FMOD, rest, size), positions);
        rest = ir_map_with(b, MAP_DIV_FLOOR, rest, size);
    }
    columns[0] = rest;
    return ir_concat(b, columns, (size_t)ir_rank(mask), 1);
}

ir_value expand_argselect(ir_builder *b, const ir_node *node) {
    int axis = node->attrs.along->axis;
    int64_t count = ir_dim(node->inputs[0], axis);
    ir_value ranks = ir_map_with(b, MAP_MIN, ir_map_with(b, MAP_MAX, node->inputs[1], 0), (double)(count - 1));
    return ir_take_along(b, ir_argsort(b, node->inputs[0], axis, false, count), axis, ranks);
}

ir_value expand_dense_rank(ir_builder *b, const ir_node *node) {
    ir_value x = node->inputs[0], order = ir_argsort(b, x, 0, false, ir_count(x));
    ir_value starts = ir_cast(b, ir_starts_run(b, ir_take(b, x, 0, order), 0), KEEL_INT64);
    ir_value ranks = ir_map_with(b, MAP_SUB, ir_scan(b, starts, IR_SUM, 0), 1);
    return ir_scatter(b, ranks, 0, &order, 1, false, ranks, IR_REPLACE);
}

ir_value expand_search(ir_builder *b, const ir_node *node) {
    ir_value sorted = node->inputs[0], values = node->inputs[1];
    int64_t length = ir_dim(sorted, 1);
    ir_value low = repeated(b, 0, node->shape), high = repeated(b, length, node->shape);
    for (int64_t span = length; span > 0; span /= 2) {
        ir_value middle = ir_map_with(b, MAP_SHIFT_RIGHT, ir_map2(b, MAP_ADD, low, high), 1);
        ir_value pivot = ir_take_along(b, sorted, 1, ir_map_with(b, MAP_MIN, middle, (double)(length - 1)));
        ir_value goes_left = ir_map2(b, *node->attrs.index ? MAP_GT : MAP_GE, pivot, values);
        low = ir_where(b, goes_left, low, ir_map2(b, MAP_MIN, ir_map_with(b, MAP_ADD, middle, 1), high));
        high = ir_where(b, goes_left, middle, high);
    }
    return low;
}
