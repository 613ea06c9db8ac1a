#include "aten/ops/position.h"

#include "aten/ops/formula.h"
#include "aten/ops/view_edit.h"
#include "aten/recorder.h"
#include "aten/shifted_view.h"

static ir_value integer(ir_builder *b, int64_t value) { return ir_int(b, KEEL_INT64, value); }

static ir_value from_start(ir_builder *b, ir_value position, int64_t size) {
    return ir_where(b, ir_map_with(b, MAP_LT, position, 0), plus(b, position, integer(b, size)), position);
}

void position_select(aten_call *c, aten_tensor *view, int axis) {
    ir_builder *b = c->b;
    int64_t size = view_size(view, axis);
    if (!aten_require(c, size > 0, "dimension %d is empty, so no index is in range", axis)) return;
    ir_value index = aten_operand(c, "index", KEEL_INT64);
    ir_assert_indices(b, index, axis, size, true);
    shifted_view_advance(b, view, from_start(b, index, size), view->layout.strides[axis]);
    view_remove_axis(view, axis);
}

void position_narrow(aten_call *c, aten_tensor *view, int axis, int64_t length) {
    ir_builder *b = c->b;
    int64_t size = view_size(view, axis);
    if (!aten_require(c, length >= 0 && length <= size, "%lld elements do not fit in dimension %d, of size %lld",
                      (long long)length, axis, (long long)size)) {
        return;
    }
    ir_value first = from_start(b, aten_operand(c, "start", KEEL_INT64), size);
    ir_assert(b, both(b, ir_map_with(b, MAP_GE, first, 0), ir_map2(b, MAP_LE, first, integer(b, size - length))),
              "the elements from this start do not fit in the dimension");
    view_narrow(c, view, axis, 0, length, 1);
    shifted_view_advance(b, view, first, view->layout.strides[axis]);
}

static ir_value clamped_bound(ir_builder *b, ir_value bound, int64_t size) {
    return ir_map2(b, MAP_MIN, ir_map_with(b, MAP_MAX, from_start(b, bound, size), 0), integer(b, size));
}

/* The last length is remembered. The layers of a model often slice between the same two numbers, and then only the
 * first of them ends a stage. */
static int64_t demand_span(aten_call *c, ir_value start, ir_value end, int64_t size) {
    ir_builder *b = c->b;
    recorded_span *last = &c->recorder->last_span;
    if (last->start == start && last->end == end && last->size == size) return last->span;
    ir_value span = minus(b, clamped_bound(b, end, size), clamped_bound(b, start, size));
    scalar known;
    if (!aten_demand(c, ir_map_with(b, MAP_MAX, span, 0), &known)) return 0;
    *last = (recorded_span){start, end, size, known.i};
    return known.i;
}

void position_slice(aten_call *c, aten_tensor *view, int axis) {
    ir_builder *b = c->b;
    int64_t size = view_size(view, axis), step = aten_int(c, "step");
    ir_value start = aten_has(c, "start") ? aten_operand(c, "start", KEEL_INT64) : integer(b, 0);
    ir_value end = aten_has(c, "end") ? aten_operand(c, "end", KEEL_INT64) : integer(b, size);
    view_range range = view_slice_range(c, size, 0, demand_span(c, start, end, size), step);
    if (range.count > 0) shifted_view_advance(b, view, clamped_bound(b, start, size), view->layout.strides[axis]);
    view_narrow(c, view, axis, 0, range.count, range.step);
}

/* The axis along which `x` counts up from 0, if it has size 1 along the others. Otherwise -1. */
static int counting_axis(ir_value x) {
    if ((x->op == IR_RESHAPE ? x->inputs[0] : x)->op != IR_IOTA || ir_count(x) < 2) return -1;
    int axis = 0;
    while (ir_dim(x, axis) == 1) axis++;
    return ir_dim(x, axis) == ir_count(x) ? axis : -1;
}

ir_value position_replace_row(ir_builder *b, ir_value condition, ir_value row, ir_value x) {
    if (ir_failed(b) || condition->op != IR_MAP || condition->input_count != 2 || row->op != IR_BROADCAST) return NULL;
    ir_value index = ir_view_base(condition->inputs[1]);
    int axis = counting_axis(condition->inputs[0]);
    bool is_equality = condition->program.count == 3 && condition->program.code[2].opcode == MAP_EQ;
    if (!is_equality || axis < 0 || ir_count(index) != 1 || ir_rank(condition) != ir_rank(x)) return NULL;
    int64_t size = ir_count(condition);
    if (!shape_equal(&row->shape, &x->shape) || ir_dim(x, axis) != size || ir_dim(row->inputs[0], axis) != 1)
        return NULL;

    /* An index out of range equals no position, and so changes nothing. */
    index = ir_reshape(b, index, SHAPE(1));
    ir_value inside = ir_map2(b, MAP_MIN, ir_map_with(b, MAP_MAX, index, 0), integer(b, size - 1));
    ir_value part = ir_where(b, ir_map2(b, MAP_EQ, inside, index), row->inputs[0], ir_take(b, x, axis, inside));
    return ir_scatter(b, x, axis, &inside, 1, false, part, IR_REPLACE);
}

void position_demand_shift(aten_call *c, aten_tensor *view) {
    scalar shift;
    if (view->shift && aten_demand(c, view->shift->value, &shift)) view->offset += shift.i * view->shift_unit;
    view->shift = NULL;
}
