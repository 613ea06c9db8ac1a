/* The builder's views. A view of a view of the same kind becomes one node. */
#include "ir/builder_support.h"

/* Fills in a size of -1. */
static bool infer_size(tensor_shape *shape, int64_t count) {
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] != -1) continue;
        tensor_shape known = *shape;
        known.dims[axis] = 1;
        if (!shape_is_valid(&known) || shape_count(&known) == 0 || count % shape_count(&known) != 0) return false;
        shape->dims[axis] = count / shape_count(&known);
    }
    return true;
}

ir_value ir_reshape(ir_builder *b, ir_value x, tensor_shape shape) {
    if (!ir_usable(b, x) || !ir_usable_rank(b, shape.rank)) return &ir_placeholder;
    if (shape_equal(&x->shape, &shape)) return x;
    if (!infer_size(&shape, ir_count(x))) {
        return ir_fail(b, KEEL_ERROR_INPUT, "cannot reshape %s to %s", shape_format(&x->shape).text,
                       shape_format(&shape).text);
    }
    if (x->op == IR_RESHAPE) x = x->inputs[0];
    if (shape_equal(&x->shape, &shape)) return x;
    return ir_add(b, &(ir_node){.op = IR_RESHAPE, .dtype = x->dtype, .shape = shape, IR_INPUTS(x)});
}

ir_value ir_permute(ir_builder *b, ir_value x, axis_order order) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    bool merges = x->op == IR_PERMUTE, is_identity = true;
    ir_value source = merges ? x->inputs[0] : x;
    axis_order total = {0};
    tensor_shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) {
        int axis = order.axes[i];
        if (!ir_usable_axis(b, x, &axis, 0)) return &ir_placeholder;
        total.axes[i] = merges ? x->attrs.order->axes[axis] : (uint8_t)axis;
        shape.dims[i] = x->shape.dims[axis];
        is_identity &= total.axes[i] == i;
    }
    if (is_identity) return source;
    return ir_add(b,
                  &(ir_node){.op = IR_PERMUTE, .dtype = x->dtype, .shape = shape, IR_INPUTS(source), IR_ATTRS(total)});
}

ir_value ir_broadcast(ir_builder *b, ir_value x, tensor_shape shape) {
    if (!ir_usable(b, x) || !ir_usable_rank(b, shape.rank)) return &ir_placeholder;
    if (shape_equal(&x->shape, &shape)) return x;
    tensor_shape both;
    if (!shape_broadcast(&x->shape, &shape, &both) || !shape_equal(&both, &shape)) {
        return ir_fail(b, KEEL_ERROR_INPUT, "cannot broadcast %s to %s", shape_format(&x->shape).text,
                       shape_format(&shape).text);
    }
    if (x->op == IR_BROADCAST) x = x->inputs[0];
    tensor_shape padded = {.rank = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) padded.dims[axis] = ir_dim(x, axis - shape.rank);
    x = ir_reshape(b, x, padded);
    if (shape_equal(&padded, &shape)) return x;
    return ir_add(b, &(ir_node){.op = IR_BROADCAST, .dtype = x->dtype, .shape = shape, IR_INPUTS(x)});
}

ir_slice_attrs ir_canonical_slice(const ir_slice_attrs *slice, const tensor_shape *part) {
    ir_slice_attrs canonical = {0};
    for (int axis = 0; axis < part->rank; axis++) {
        canonical.starts[axis] = part->dims[axis] > 0 ? slice->starts[axis] : 0;
        canonical.steps[axis] = part->dims[axis] > 1 ? slice->steps[axis] : 1;
    }
    return canonical;
}

ir_slice_attrs ir_axis_slice(int axis, int64_t start, int64_t step) {
    ir_slice_attrs slice = {0};
    for (int i = 0; i < KEEL_MAX_RANK; i++) slice.steps[i] = 1;
    slice.starts[axis] = start;
    slice.steps[axis] = step;
    return slice;
}

ir_value ir_slice(ir_builder *b, ir_value x, const ir_slice_attrs *slice, tensor_shape shape) {
    if (!ir_usable(b, x) || !ir_usable_rank(b, shape.rank)) return &ir_placeholder;
    ir_slice_attrs attrs = ir_canonical_slice(slice, &shape);
    ir_node node = {.op = IR_SLICE, .dtype = x->dtype, .shape = shape, IR_INPUTS(x), IR_ATTRS(attrs)};
    if (shape_equal(&x->shape, &shape) && ir_check_node(&node, b->err) == KEEL_OK) return x;
    return ir_add(b, &node);
}

ir_value ir_strided(ir_builder *b, ir_value x, const tensor_layout *layout, int64_t offset) {
    if (!ir_usable(b, x) || !ir_usable_rank(b, layout->shape.rank)) return &ir_placeholder;
    ir_strided_attrs attrs = {.offset = offset};
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        attrs.strides[axis] = layout->shape.dims[axis] > 1 ? layout->strides[axis] : 0;
    }
    return ir_add(
        b, &(ir_node){.op = IR_STRIDED, .dtype = x->dtype, .shape = layout->shape, IR_INPUTS(x), IR_ATTRS(attrs)});
}

ir_value ir_slice_axis(ir_builder *b, ir_value x, int axis, int64_t start, int64_t count, int64_t step) {
    if (!ir_usable_axis(b, x, &axis, 0)) return &ir_placeholder;
    ir_slice_attrs slice = ir_axis_slice(axis, start, step);
    tensor_shape shape = x->shape;
    shape.dims[axis] = count;
    return ir_slice(b, x, &slice, shape);
}

ir_value ir_select(ir_builder *b, ir_value x, int axis, int64_t index) {
    if (!ir_usable_axis(b, x, &axis, 0)) return &ir_placeholder;
    return ir_squeeze(b, ir_slice_axis(b, x, axis, index, 1, 1), 1u << axis);
}

ir_value ir_transpose(ir_builder *b, ir_value x, int axis, int other_axis) {
    if (!ir_usable_axis(b, x, &axis, 0) || !ir_usable_axis(b, x, &other_axis, 0)) return &ir_placeholder;
    axis_order order = order_row_major();
    order.axes[axis] = (uint8_t)other_axis;
    order.axes[other_axis] = (uint8_t)axis;
    return ir_permute(b, x, order);
}

ir_value ir_move_axis(ir_builder *b, ir_value x, int from, int to) {
    if (!ir_usable_axis(b, x, &from, 0) || !ir_usable_axis(b, x, &to, 0)) return &ir_placeholder;
    axis_order order = order_row_major();
    for (int i = from; i < to; i++) order.axes[i] = (uint8_t)(i + 1);
    for (int i = from; i > to; i--) order.axes[i] = (uint8_t)(i - 1);
    order.axes[to] = (uint8_t)from;
    return ir_permute(b, x, order);
}

ir_value ir_unsqueeze(ir_builder *b, ir_value x, int axis) {
    if (!ir_usable_axis(b, x, &axis, 1) || !ir_usable_rank(b, ir_rank(x) + 1)) return &ir_placeholder;
    tensor_shape shape = {.rank = ir_rank(x) + 1};
    for (int i = 0; i < ir_rank(x); i++) shape.dims[i + (i >= axis)] = ir_dim(x, i);
    shape.dims[axis] = 1;
    return ir_reshape(b, x, shape);
}

ir_value ir_squeeze(ir_builder *b, ir_value x, uint32_t axes) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    tensor_shape shape = {0};
    for (int axis = 0; axis < ir_rank(x); axis++) {
        if (!(axes >> axis & 1)) shape.dims[shape.rank++] = ir_dim(x, axis);
    }
    return ir_reshape(b, x, shape);
}

ir_value ir_flatten(ir_builder *b, ir_value x, int first, int last) {
    if (!ir_usable_axis(b, x, &first, 0) || !ir_usable_axis(b, x, &last, 0)) return &ir_placeholder;
    if (first > last) return ir_fail(b, KEEL_ERROR_INPUT, "cannot flatten from dimension %d to %d", first, last);
    tensor_shape shape = {0};
    for (int axis = 0; axis < first; axis++) shape.dims[shape.rank++] = ir_dim(x, axis);
    shape.dims[shape.rank++] = shape_count_range(&x->shape, first, last + 1);
    for (int axis = last + 1; axis < ir_rank(x); axis++) shape.dims[shape.rank++] = ir_dim(x, axis);
    return ir_reshape(b, x, shape);
}
