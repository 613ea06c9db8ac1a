/* The builder's nodes that move data. */
#include "ir/builder_support.h"
#include "ir/complex.h"

ir_value ir_bitcast(ir_builder *b, ir_value x, keel_dtype dtype, tensor_shape shape) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    if (x->dtype == dtype) return ir_reshape(b, x, shape);
    if (ir_is_complex(x)) return ir_bitcast(b, ir_pairs(b, x), dtype, shape);
    if (dtype_is_complex(dtype)) {
        if (!ir_usable_rank(b, shape.rank + 1)) return &ir_placeholder;
        shape.dims[shape.rank++] = 2;
        return ir_from_pairs(b, ir_bitcast(b, x, dtype_real(dtype), shape));
    }
    if (dtype == KEEL_BOOL) {
        /* Kernels count on a bool being 0 or 1. */
        return ir_cast(b, ir_bitcast(b, x, KEEL_UINT8, shape), KEEL_BOOL);
    }
    return ir_add(b, &(ir_node){.op = IR_BITCAST, .dtype = dtype, .shape = shape, IR_INPUTS(x)});
}

ir_value ir_concat(ir_builder *b, const ir_value *parts, size_t count, int axis) {
    if (count == 0 || count > INT32_MAX) return ir_fail(b, KEEL_ERROR_INPUT, "cannot join %zu tensors", count);
    if (!ir_usable_axis(b, parts[0], &axis, 0)) return &ir_placeholder;
    ir_axis_attrs attrs = {.axis = axis};
    ir_node node = {.op = IR_CONCAT, .dtype = parts[0]->dtype, .shape = parts[0]->shape, IR_ATTRS(attrs)};
    node.inputs = parts;
    node.input_count = (int)count;
    for (size_t i = 1; i < count; i++) {
        if (!ir_usable(b, parts[i])) return &ir_placeholder;
        node.shape.dims[axis] = min_i64(node.shape.dims[axis] + ir_dim(parts[i], axis), SHAPE_MAX_ELEMENTS + 1);
    }
    if ((b->status = ir_check_node(&node, b->err)) != KEEL_OK) return &ir_placeholder;

    /* Empty parts have been checked, and can go. */
    ir_value *filled = ir_alloc(b, count, sizeof(ir_value));
    if (!filled) return &ir_placeholder;
    node.inputs = filled;
    node.input_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (ir_dim(parts[i], axis) > 0) filled[node.input_count++] = parts[i];
    }
    if (node.input_count <= 1) return node.input_count == 1 ? filled[0] : parts[0];
    return ir_add(b, &node);
}

ir_value ir_update(ir_builder *b, ir_value x, ir_value part, const ir_slice_attrs *slice) {
    if (!ir_usable(b, x) || !ir_usable(b, part)) return &ir_placeholder;
    ir_slice_attrs attrs = ir_canonical_slice(slice, &part->shape);
    ir_node node = {.op = IR_UPDATE, .dtype = x->dtype, .shape = x->shape, IR_INPUTS(x, part), IR_ATTRS(attrs)};
    if ((b->status = ir_check_node(&node, b->err)) != KEEL_OK) return &ir_placeholder;
    if (shape_equal(&part->shape, &x->shape)) return part;
    return ir_count(part) == 0 ? x : ir_add(b, &node);
}

ir_value ir_update_axis(ir_builder *b, ir_value x, ir_value part, int axis, int64_t start, int64_t step) {
    if (!ir_usable_axis(b, x, &axis, 0)) return &ir_placeholder;
    ir_slice_attrs slice = ir_axis_slice(axis, start, step);
    return ir_update(b, x, part, &slice);
}

ir_value ir_pad(ir_builder *b, ir_value x, const int64_t *before, const int64_t *after, ir_value fill) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    ir_slice_attrs from = ir_axis_slice(0, 0, 1), to = from;
    tensor_shape padded = x->shape, kept = x->shape;
    for (int axis = 0; axis < ir_rank(x); axis++) {
        if (max_i64(before[axis], after[axis]) > SHAPE_MAX_ELEMENTS ||
            min_i64(before[axis], after[axis]) < -SHAPE_MAX_ELEMENTS) {
            return ir_fail(b, KEEL_ERROR_INPUT, "the padding is too large");
        }
        padded.dims[axis] += before[axis] + after[axis];
        kept.dims[axis] = max_i64(0, kept.dims[axis] + min_i64(before[axis], 0) + min_i64(after[axis], 0));
        from.starts[axis] = max_i64(-before[axis], 0);
        to.starts[axis] = max_i64(before[axis], 0);
    }
    return ir_update(b, ir_broadcast(b, fill, padded), ir_slice(b, x, &from, kept), &to);
}

/* Fills `out` with the indices as int64 of one shape, and `picked` with the shape that they select from x. */
static bool prepare_indices(ir_builder *b, ir_value x, int axis, const ir_value *indices, int count, ir_value *out,
                            tensor_shape *picked) {
    if (count < 1 || count > ir_rank(x) - axis) {
        ir_fail(b, KEEL_ERROR_INPUT, "%d indices do not fit shape %s", count, shape_format(&x->shape).text);
        return false;
    }
    tensor_shape common = SCALAR_SHAPE;
    for (int i = 0; i < count; i++) {
        if (!ir_usable_broadcast(b, &common, indices[i])) return false;
        if (dtype_is_integer(indices[i]->dtype)) continue;
        ir_fail(b, KEEL_ERROR_INPUT, "expected integer indices, but got %s", keel_dtype_name(indices[i]->dtype));
    }
    if (!ir_usable_rank(b, ir_rank(x) - count + common.rank)) return false;
    for (int i = 0; i < count; i++) out[i] = ir_broadcast(b, ir_cast(b, indices[i], KEEL_INT64), common);
    *picked = SCALAR_SHAPE;
    for (int i = 0; i < axis; i++) picked->dims[picked->rank++] = ir_dim(x, i);
    for (int i = 0; i < common.rank; i++) picked->dims[picked->rank++] = common.dims[i];
    for (int i = axis + count; i < ir_rank(x); i++) picked->dims[picked->rank++] = ir_dim(x, i);
    return !ir_failed(b);
}

static ir_value gather(ir_builder *b, ir_value x, ir_axis_attrs attrs, const ir_value *indices, int count) {
    ir_value inputs[1 + KEEL_MAX_RANK] = {x};
    tensor_shape picked;
    if (!prepare_indices(b, x, attrs.axis, indices, count, inputs + 1, &picked)) return &ir_placeholder;
    ir_node node = {.op = IR_GATHER, .dtype = x->dtype, .shape = picked, IR_ATTRS(attrs)};
    node.inputs = inputs;
    node.input_count = 1 + count;
    return ir_add(b, &node);
}

static ir_value scatter(ir_builder *b, ir_value x, ir_axis_attrs attrs, const ir_value *indices, int count,
                        ir_value updates) {
    ir_value inputs[2 + KEEL_MAX_RANK] = {x};
    tensor_shape picked;
    if (!prepare_indices(b, x, attrs.axis, indices, count, inputs + 2, &picked)) return &ir_placeholder;
    inputs[1] = ir_broadcast(b, updates, picked);
    ir_node node = {.op = IR_SCATTER, .dtype = x->dtype, .shape = x->shape, IR_ATTRS(attrs)};
    node.inputs = inputs;
    node.input_count = 2 + count;
    return ir_add(b, &node);
}

ir_value ir_gather(ir_builder *b, ir_value x, int axis, const ir_value *indices, int count, bool wrap) {
    if (!ir_usable_axis(b, x, &axis, 0)) return &ir_placeholder;
    return gather(b, x, (ir_axis_attrs){.axis = axis, .wrap = wrap}, indices, count);
}

ir_value ir_scatter(ir_builder *b, ir_value x, int axis, const ir_value *indices, int count, bool wrap,
                    ir_value updates, ir_combiner combiner) {
    if (!ir_usable_axis(b, x, &axis, 0)) return &ir_placeholder;
    return scatter(b, x, (ir_axis_attrs){.axis = axis, .combiner = combiner, .wrap = wrap}, indices, count, updates);
}

ir_value ir_take(ir_builder *b, ir_value x, int axis, ir_value index) {
    return ir_gather(b, x, axis, &index, 1, false);
}

ir_value ir_take_each(ir_builder *b, ir_value x, const ir_value *by_axis) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    for (int end = ir_rank(x), first; end > 0; end = first - 1) {
        ir_value indices[KEEL_MAX_RANK];
        for (first = end; first > 0 && by_axis[first - 1];) {
            first--;
            indices[first] = by_axis[first];
            for (int i = first + 1; i < end; i++) indices[first] = ir_unsqueeze(b, indices[first], -1);
        }
        if (first < end) x = ir_gather(b, x, first, indices + first, end - first, false);
    }
    return x;
}

/* Returns how many of x's axes need an index. A trailing axis needs none if `index` is only broadcast along it and has
 * its full size, because whole rows can then be moved. */
static int count_indexed_axes(ir_value x, int axis, ir_value index) {
    int count = ir_rank(x);
    while (index->op == IR_BROADCAST && count - 1 > axis && ir_count(index) > 0 &&
           ir_dim(index->inputs[0], count - 1) == 1 && ir_dim(index, count - 1) == ir_dim(x, count - 1)) {
        count--;
    }
    return count;
}

/* Makes the indices for x's leading axes: `index` for `axis`, and the element's own position for the others. Returns
 * how many, or 0 after a failure. */
static int indices_along(ir_builder *b, ir_value x, int axis, ir_value index, ir_value *out, ir_axis_attrs *attrs) {
    if (!ir_usable_axis(b, x, &axis, 0) || !ir_usable(b, index)) return 0;
    bool fits = ir_rank(index) == ir_rank(x);
    for (int i = 0; fits && i < ir_rank(x); i++) fits = i == axis || ir_dim(index, i) <= ir_dim(x, i);
    if (!fits) {
        ir_fail(b, KEEL_ERROR_INPUT, "an index of shape %s does not fit shape %s along dimension %d",
                shape_format(&index->shape).text, shape_format(&x->shape).text, axis);
        return 0;
    }
    tensor_shape shape = index->shape;
    shape.rank = count_indexed_axes(x, axis, index);
    if (shape.rank < ir_rank(x)) {
        index = ir_broadcast(b, ir_squeeze(b, index->inputs[0], IR_ALL_AXES(x) >> shape.rank << shape.rank), shape);
    }
    for (int i = 0; i < shape.rank; i++) out[i] = i == axis ? index : ir_iota_along(b, shape, i);
    attrs->iotas = ((1U << shape.rank) - 1) & ~(1U << axis);
    return shape.rank;
}

ir_value ir_take_along(ir_builder *b, ir_value x, int axis, ir_value index) {
    ir_value indices[KEEL_MAX_RANK] = {0};
    ir_axis_attrs attrs = {0};
    int count = indices_along(b, x, axis, index, indices, &attrs);
    return count > 0 ? gather(b, x, attrs, indices, count) : &ir_placeholder;
}

ir_value ir_put_along(ir_builder *b, ir_value x, int axis, ir_value index, ir_value updates, ir_combiner combiner) {
    ir_value indices[KEEL_MAX_RANK] = {0};
    ir_axis_attrs attrs = {.combiner = combiner};
    int count = indices_along(b, x, axis, index, indices, &attrs);
    return count > 0 ? scatter(b, x, attrs, indices, count, updates) : &ir_placeholder;
}

ir_value ir_flip(ir_builder *b, ir_value x, int axis) {
    if (!ir_usable_axis(b, x, &axis, 0)) return &ir_placeholder;
    return ir_flip_axes(b, x, 1U << axis);
}

/* A long axis is flipped as rows and columns where its size allows, which takes two short indices. */
static int64_t columns_to_flip(int64_t size) {
    enum { LONG_AXIS = 4096, MOST_COLUMNS = 1024, FEWEST_COLUMNS = 32 };
    for (int64_t columns = MOST_COLUMNS; size > LONG_AXIS && columns >= FEWEST_COLUMNS; columns--) {
        if (size % columns == 0) return columns;
    }
    return size;
}

ir_value ir_flip_axes(ir_builder *b, ir_value x, uint32_t axes) {
    if (!ir_usable(b, x)) return &ir_placeholder;
    tensor_shape split = x->shape;
    int last = ir_rank(x) - 1;
    if (last >= 0 && last + 2 < KEEL_MAX_RANK && axes >> last & 1 &&
        columns_to_flip(split.dims[last]) < split.dims[last]) {
        split.dims[split.rank++] = columns_to_flip(ir_dim(x, last));
        split.dims[last] /= split.dims[last + 1];
        axes |= 2U << last;
    }
    ir_value by_axis[KEEL_MAX_RANK] = {0};
    for (int axis = 0; axis < split.rank; axis++) {
        int64_t size = split.dims[axis];
        if (axes >> axis & 1 && size > 1) by_axis[axis] = ir_map_from(b, MAP_SUB, (double)(size - 1), ir_iota(b, size));
    }
    return ir_reshape(b, ir_take_each(b, ir_reshape(b, x, split), by_axis), x->shape);
}

ir_value ir_offsets(ir_builder *b, const tensor_layout *layout, int64_t first) {
    ir_value offsets = ir_broadcast(b, ir_int(b, KEEL_INT64, first), layout->shape);
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        ir_value stride = ir_int(b, KEEL_INT64, layout->strides[axis]);
        offsets = ir_map2(b, MAP_ADD, offsets, ir_map2(b, MAP_MUL, ir_iota_along(b, layout->shape, axis), stride));
    }
    return offsets;
}

void ir_assert_indices(ir_builder *b, ir_value indices, int axis, int64_t size, bool wrap) {
    tensor_shape shape = {.rank = axis + 1};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = i == axis ? size : 1;
    ir_value table = ir_broadcast(b, ir_int(b, KEEL_BOOL, 1), shape);
    ir_assert(b, ir_gather(b, table, axis, &indices, 1, wrap), "an index is out of range");
}
