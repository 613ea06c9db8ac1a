#include "ir/selection.h"

#include "ir/builder_support.h"
#include "ir/rules.h"

ir_value ir_nonzero(ir_builder *b, ir_value mask, int64_t count) {
    mask = ir_cast(b, mask, KEEL_BOOL);
    tensor_shape shape = SHAPE(count, ir_rank(mask));
    if (ir_count(mask) == 0) return ir_broadcast(b, ir_int(b, KEEL_INT64, -1), shape);
    return ir_add(b, &(ir_node){.op = IR_NONZERO, .dtype = KEEL_INT64, .shape = shape, IR_INPUTS(mask)});
}

keel_status ir_check_nonzero(const ir_node *node, keel_error *err) {
    ir_value mask = node->inputs[0];
    KEEL_TRY(expect_dtype(mask, KEEL_BOOL, err));
    REQUIRE(ir_rank(mask) > 0 && ir_count(mask) > 0, "a mask of shape %s has no coordinates", SHAPE_OF(mask));
    return expect(node, KEEL_INT64, &SHAPE(ir_dim(node, 0), ir_rank(mask)), err);
}

ir_value ir_argselect(ir_builder *b, ir_value x, int axis, ir_value ranks) {
    if (!ir_usable_axis(b, x, &axis, 0) || !ir_usable(b, ranks)) return &ir_placeholder;
    tensor_shape shape = x->shape;
    shape.dims[axis] = ir_dim(ranks, axis - ir_rank(x));
    ranks = ir_broadcast(b, ranks, shape);
    ir_axis_attrs attrs = {.axis = axis};
    return ir_add(
        b, &(ir_node){.op = IR_ARGSELECT, .dtype = KEEL_INT64, .shape = shape, IR_INPUTS(x, ranks), IR_ATTRS(attrs)});
}

keel_status ir_check_argselect(const ir_node *node, keel_error *err) {
    ir_value x = node->inputs[0];
    int axis = node->attrs.along->axis;
    KEEL_TRY(expect_axis(x, axis, err));
    REQUIRE(ir_dim(x, axis) > 0, "there is no element to select from dimension %d", axis);
    tensor_shape shape = x->shape;
    shape.dims[axis] = ir_dim(node, axis);
    KEEL_TRY(expect(node->inputs[1], KEEL_INT64, &shape, err));
    return expect(node, KEEL_INT64, &shape, err);
}

ir_value ir_dense_rank(ir_builder *b, ir_value x) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    return ir_add(b, &(ir_node){.op = IR_DENSE_RANK, .dtype = KEEL_INT64, .shape = x->shape, IR_INPUTS(x)});
}

keel_status ir_check_dense_rank(const ir_node *node, keel_error *err) {
    KEEL_TRY(expect_rank(node, 1, err));
    return expect(node, KEEL_INT64, &node->inputs[0]->shape, err);
}

ir_value ir_search(ir_builder *b, ir_value sorted, ir_value values, bool after_equals) {
    if (!ir_usable(b, sorted) || !ir_usable(b, values)) return &ir_placeholder;
    if (ir_count(sorted) == 0) return ir_broadcast(b, ir_int(b, KEEL_INT64, 0), values->shape);
    int64_t length = ir_dim(sorted, -1), rows = ir_count(sorted) / length, side = after_equals;
    sorted = ir_reshape(b, sorted, SHAPE(rows, length));
    ir_value sought = ir_reshape(b, values, SHAPE(rows, ir_count(values) / rows));
    ir_node node = {
        .op = IR_SEARCH, .dtype = KEEL_INT64, .shape = sought->shape, IR_INPUTS(sorted, sought), IR_ATTRS(side)};
    return ir_reshape(b, ir_add(b, &node), values->shape);
}

keel_status ir_check_search(const ir_node *node, keel_error *err) {
    ir_value sorted = node->inputs[0];
    KEEL_TRY(expect_rank(sorted, 2, err));
    REQUIRE(ir_dim(sorted, 1) > 0, "there is no sequence to search");
    tensor_shape shape = SHAPE(ir_dim(sorted, 0), ir_dim(node, 1));
    KEEL_TRY(expect(node->inputs[1], sorted->dtype, &shape, err));
    return expect(node, KEEL_INT64, &shape, err);
}

ir_value ir_starts_run(ir_builder *b, ir_value x, int axis) {
    if (!ir_usable_axis(b, x, &axis, 0)) return &ir_placeholder;
    int64_t pairs = max_i64(ir_dim(x, axis) - 1, 0);
    tensor_shape first = x->shape;
    first.dims[axis] -= pairs;
    ir_value parts[] = {ir_broadcast(b, ir_int(b, KEEL_BOOL, 1), first), NULL};
    if (pairs == 0) return parts[0];
    ir_value earlier = ir_slice_axis(b, x, axis, 0, pairs, 1);
    parts[1] = ir_map2(b, MAP_NE, ir_slice_axis(b, x, axis, 1, pairs, 1), earlier);
    return ir_concat(b, parts, 2, axis);
}
