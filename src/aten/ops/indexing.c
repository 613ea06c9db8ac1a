#include "aten/ops/indexing.h"

#include <inttypes.h>

#include "ir/selection.h"

ir_value indexing_with_rank(ir_builder *b, ir_value x, int rank) {
    for (int missing = rank - ir_rank(x); missing > 0 && !ir_failed(b); missing--) x = ir_unsqueeze(b, x, 0);
    return x;
}

int64_t indexing_size_product(aten_call *c, int64_t size, int64_t factor) {
    int64_t product = 0;
    bool fits = size >= 0 && factor >= 0 && checked_mul(size, factor, &product) && product <= SHAPE_MAX_ELEMENTS;
    return aten_require(c, fits, "a size of %" PRId64 " times %" PRId64 " is negative or too large", size, factor)
               ? product
               : 1;
}

void indexing_return_like_self(aten_call *c, ir_value value) {
    const tensor_layout *layout = &aten_tensor_arg(c, "self")->layout;
    aten_return_ordered(c, ir_reshape(c->b, value, layout->shape), layout_order(layout));
}

static bool check_index_dtype(aten_call *c, ir_value index) {
    return aten_require(c, index->dtype == KEEL_INT64 || index->dtype == KEEL_INT32,
                        "expected int64 or int32 indices, but got %s", keel_dtype_name(index->dtype));
}

ir_value indexing_read_index(aten_call *c, aten_name arg) {
    ir_value index = aten_read(c, arg);
    if (ir_count(index) > 0) check_index_dtype(c, index);
    return ir_cast(c->b, index, KEEL_INT64);
}

ir_value indexing_read_vector(aten_call *c, aten_name arg) {
    ir_value index = indexing_read_index(c, arg);
    aten_require(c, ir_rank(index) <= 1, "expected a vector of indices, but got shape %s",
                 shape_format(&index->shape).text);
    return flattened(c->b, index);
}

ir_value indexing_select(ir_builder *b, ir_value x, int axis, ir_value index) {
    /* A gather with an empty result never runs, so its indices are checked here. */
    if (ir_count(x) == 0) {
        index = ir_cast(b, index, KEEL_INT64);
        ir_value is_below_size = ir_map_with(b, MAP_LT, index, (double)ir_dim(x, axis));
        ir_assert(b, both(b, ir_map_with(b, MAP_GE, index, 0), is_below_size), "an index is out of range");
    }
    return ir_take(b, x, axis, index);
}

bool indexing_demand_nonzero(aten_call *c, ir_value mask, ir_value *out) {
    ir_builder *b = c->b;
    ir_value ones = ir_cast(b, ir_cast(b, mask, KEEL_BOOL), KEEL_INT64);
    scalar count;
    if (!aten_demand(c, ir_reduce(b, ones, IR_SUM, IR_ALL_AXES(ones)), &count)) return false;
    *out = ir_nonzero(b, mask, count.i);
    return !ir_failed(b);
}

bool indexing_check_mask(aten_call *c, ir_value x, int axis, ir_value mask) {
    if (ir_rank(mask) == 0) aten_unsupported(c, "an index that is a mask with no dimensions");
    bool fits = axis + ir_rank(mask) <= ir_rank(x);
    for (int i = 0; fits && i < ir_rank(mask); i++) fits = ir_dim(mask, i) == ir_dim(x, axis + i);
    return aten_require(c, fits, "a mask of shape %s does not match shape %s from dimension %d on",
                        shape_format(&mask->shape).text, shape_format(&x->shape).text, axis);
}

/* Gives each indexed axis of x an integer index. */
static bool index_each_axis(aten_call *c, ir_value x, aten_operands list, ir_value *by_axis) {
    int axis = 0;
    for (size_t i = 0; i < list.count; i++) {
        ir_value index = list.items[i];
        if (!aten_require(c, axis < ir_rank(x), "too many indices for shape %s", shape_format(&x->shape).text))
            return false;
        if (!index || !indexing_is_mask(index)) {
            by_axis[axis++] = index && check_index_dtype(c, index) ? ir_cast(c->b, index, KEEL_INT64) : NULL;
            continue;
        }
        ir_value found;
        if (!indexing_check_mask(c, x, axis, index) || !indexing_demand_nonzero(c, index, &found)) return false;
        for (int k = 0; k < ir_rank(index); k++) by_axis[axis++] = ir_select(c->b, found, 1, k);
    }
    return !ir_failed(c->b);
}

bool indexing_resolve(aten_call *c, ir_value x, aten_operands list, advanced_index *out) {
    ir_value by_axis[KEEL_MAX_RANK] = {NULL};
    if (!index_each_axis(c, x, list, by_axis)) return false;

    *out = (advanced_index){.order = order_row_major()};
    for (int axis = 0; axis < ir_rank(x); axis++) {
        if (!by_axis[axis]) continue;
        out->order.axes[out->count] = (uint8_t)axis;
        out->indices[out->count++] = by_axis[axis];
    }
    if (!aten_require(c, out->count > 0, "expected at least one index that is not None")) return false;

    /* As in NumPy, indexed axes that are apart go to the front. */
    if (out->order.axes[out->count - 1] - out->order.axes[0] == out->count - 1) {
        out->axis = out->order.axes[0];
        out->order = order_row_major();
        return true;
    }
    for (int axis = 0, next = out->count; axis < ir_rank(x); axis++) {
        if (!by_axis[axis]) out->order.axes[next++] = (uint8_t)axis;
    }
    return true;
}

void indexing_clamp(ir_builder *b, ir_value x, advanced_index *index) {
    for (int i = 0; i < index->count; i++) {
        int64_t size = ir_dim(x, index->order.axes[index->axis + i]);
        ir_value raised = ir_map2(b, MAP_MAX, index->indices[i], ir_int(b, KEEL_INT64, -size));
        index->indices[i] = ir_map2(b, MAP_MIN, raised, ir_int(b, KEEL_INT64, size - 1));
    }
}

diagonal_span indexing_diagonal(int64_t rows, int64_t columns, int64_t offset) {
    if (offset >= columns || offset <= -rows) return (diagonal_span){0, 0, 0};
    diagonal_span span = {.row = max_i64(-offset, 0), .column = max_i64(offset, 0)};
    span.length = min_i64(rows - span.row, columns - span.column);
    return span;
}

ir_value indexing_put_diagonal(aten_call *c, ir_value x, ir_value values, int64_t offset, int row_axis,
                               int column_axis) {
    ir_builder *b = c->b;
    if (!aten_require(c, row_axis != column_axis, "a diagonal needs two different dimensions")) return x;
    diagonal_span span = indexing_diagonal(ir_dim(x, row_axis), ir_dim(x, column_axis), offset);

    /* Moving the row axis to the end lowers the column axis by one, if that came after it. */
    column_axis -= column_axis > row_axis;
    ir_value matrices = ir_move_axis(b, ir_move_axis(b, x, row_axis, -1), column_axis, -1);
    if (ir_failed(b)) return x;
    tensor_shape expected = matrices->shape;
    expected.dims[--expected.rank - 1] = span.length;
    aten_require(c, shape_equal(&values->shape, &expected), "expected a diagonal of shape %s, but got %s",
                 shape_format(&expected).text, shape_format(&values->shape).text);

    int64_t columns = ir_dim(matrices, -1);
    ir_value flat =
        ir_update_axis(b, ir_flatten(b, matrices, -2, -1), values, -1, span.row * columns + span.column, columns + 1);
    return ir_move_axis(b, ir_move_axis(b, ir_reshape(b, flat, matrices->shape), -1, column_axis), -1, row_axis);
}
