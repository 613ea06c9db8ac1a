#include "aten/ops/formula.h"

#include <math.h>

#include "aten/recorder.h"
#include "base/number.h"

ir_value aten_lerp(ir_builder *b, ir_value start, ir_value end, ir_value weight) {
    scalar known;
    if (ir_as_scalar(weight, &known) && dtype_is_float(weight->dtype)) {
        bool is_near_start = fabs(known.f) < 0.5;
        ir_value fraction = is_near_start ? weight : shifted(b, weight, -1);
        return plus(b, is_near_start ? start : end, times(b, fraction, minus(b, end, start)));
    }
    ir_value near_start = ir_map_with(b, MAP_LT, magnitude(b, weight), 0.5);
    ir_value fraction = ir_where(b, near_start, weight, shifted(b, weight, -1));
    return plus(b, ir_where(b, near_start, start, end), times(b, fraction, minus(b, end, start)));
}

ir_value aten_polynomial(ir_builder *b, ir_value x, const double *coefficients, int count) {
    ir_value sum = ir_float(b, x->dtype, coefficients[count - 1]);
    for (int k = count - 2; k >= 0; k--) sum = shifted(b, times(b, sum, x), coefficients[k]);
    return sum;
}

ir_value aten_sinc(ir_builder *b, ir_value x) {
    ir_value angle = scaled(b, x, PI);
    return replaced(b, divide(b, ir_map1(b, MAP_SIN, angle), angle), ir_map_with(b, MAP_EQ, x, 0), 1);
}

ir_value aten_log_sigmoid(ir_builder *b, ir_value x) {
    ir_value tail = ir_map1(b, MAP_LOG1P, exp_neg(b, magnitude(b, x)));
    return minus(b, ir_map_with(b, MAP_MIN, x, 0), tail);
}

ir_value aten_log_softmax(ir_builder *b, ir_value x, int axis) {
    ir_value wide = widened(b, x);
    if (wide == x || axis != ir_rank(x) - 1) return ir_cast(b, ir_softmax(b, wide, axis, true), x->dtype);
    /* Along the last axis, PyTorch keeps the sum and its logarithm in the half type. */
    ir_value gaps = minus(b, wide, ir_reduce(b, wide, IR_MAX, 1U << axis));
    ir_value sum = ir_cast(b, ir_reduce(b, ir_map1(b, MAP_EXP, gaps), IR_SUM, 1U << axis), x->dtype);
    return ir_cast(b, minus(b, gaps, widened(b, ir_map1(b, MAP_LOG, sum))), x->dtype);
}

static void require_fit(aten_call *c, aten_name arg, keel_dtype dtype) {
    /* PyTorch lets a negative integer wrap around in an unsigned dtype, so -1 fits in uint8. */
    bool may_wrap = dtype_is_unsigned(dtype) && aten_kind_of(aten_arg(c, arg)) != ATEN_FLOAT;
    double highest = scalar_cast(dtype_highest(dtype), dtype, KEEL_FLOAT64).f;
    double lowest = may_wrap ? -highest : (double)dtype_lowest(dtype).i;
    if (!aten_is_deferred(c, arg)) {
        double number = aten_float(c, arg);
        aten_require(c, number >= lowest && number <= highest, "%s does not fit in %s", number_format(number).text,
                     keel_dtype_name(dtype));
    } else if (aten_dtype_of(c, arg) != dtype) {
        ir_builder *b = c->b;
        ir_value number = aten_operand(c, arg, KEEL_FLOAT64);
        ir_assert(b, both(b, ir_map_with(b, MAP_GE, number, lowest), ir_map_with(b, MAP_LE, number, highest)),
                  "a number does not fit in the tensor's dtype");
    }
}

ir_value aten_fitting_operand(aten_call *c, aten_name arg, keel_dtype dtype) {
    if (dtype_is_integer(dtype) && !aten_is_tensor(c, arg)) require_fit(c, arg, dtype);
    return aten_operand(c, arg, dtype);
}

void aten_refuse_bool(aten_call *c, aten_name arg) {
    if (aten_dtype_of(c, arg) == KEEL_BOOL) aten_invalid(c, "'%s' cannot be bool", aten_parameter_of(c, arg)->name);
}

ir_value aten_widened(aten_call *c, aten_name arg, keel_dtype dtype) {
    return widened(c->b, aten_operand(c, arg, dtype));
}

ir_value aten_read_real(aten_call *c, aten_name arg) {
    return aten_widened(c, arg, aten_floating(c, aten_dtype_of(c, arg)));
}

ir_value aten_read_floating(aten_call *c, aten_name arg) {
    keel_dtype dtype = aten_dtype_of(c, arg);
    aten_require(c, dtype_is_inexact(dtype), "expected a floating-point tensor, but got %s", keel_dtype_name(dtype));
    return aten_widened(c, arg, aten_floating(c, dtype));
}

void aten_return_real(aten_call *c, ir_value y) {
    aten_return_as(c, y, aten_floating(c, aten_dtype_of(c, aten_first(c))));
}

void aten_return_item(aten_call *c, ir_value x) {
    if (!aten_require(c, ir_count(x) == 1, "expected one element, but got shape %s", shape_format(&x->shape).text)) {
        return;
    }
    scalar item;
    if (ir_is_complex(x)) {
        aten_return_deferred(c, ir_cast(c->b, ir_reshape(c->b, x, SCALAR_SHAPE), KEEL_COMPLEX128));
    } else if (c->recorder->may_defer && x->dtype != KEEL_UINT64 && !ir_as_scalar(x, &item)) {
        keel_dtype dtype = dtype_is_float(x->dtype) ? KEEL_FLOAT64 : x->dtype == KEEL_BOOL ? KEEL_BOOL : KEEL_INT64;
        aten_return_deferred(c, ir_cast(c->b, ir_reshape(c->b, x, SCALAR_SHAPE), dtype));
    } else if (aten_demand(c, x, &item)) {
        if (x->dtype == KEEL_UINT64 && item.i < 0) aten_unsupported(c, "the number is beyond int64");
        aten_return_value(c, aten_number(x->dtype, item));
    }
}

aten_tensor_spec aten_read_spec(aten_call *c, keel_dtype dtype) {
    aten_tensor_spec spec = {.dtype = dtype, .order = order_row_major()};
    bool has_size = aten_has(c, "size?");
    int64_t format = aten_int_or(c, "memory_format?", ATEN_PRESERVE_FORMAT);
    if (aten_has(c, "self?")) {
        const aten_tensor *model = aten_tensor_arg(c, "self?");
        spec.dtype = model->dtype;
        spec.shape = model->layout.shape;
        if (!has_size && format == ATEN_PRESERVE_FORMAT) spec.order = layout_order(&model->layout);
    }
    if (has_size) spec.shape = aten_shape(c, "size?");
    spec.dtype = aten_dtype_or(c, "dtype?", spec.dtype);

    if (!shape_is_valid(&spec.shape)) {
        aten_invalid(c, "cannot make a tensor of shape %s", shape_format(&spec.shape).text);
        spec.shape = SCALAR_SHAPE;
    }
    if (format == ATEN_CHANNELS_LAST || format == ATEN_CHANNELS_LAST_3D) {
        int rank = format == ATEN_CHANNELS_LAST ? 4 : 5;
        aten_require(c, spec.shape.rank == rank, "this memory format needs a tensor of rank %d", rank);
        spec.order = order_channels_last(rank);
    }
    if (aten_int_or(c, "layout?", ATEN_LAYOUT_STRIDED) != ATEN_LAYOUT_STRIDED) {
        aten_unsupported(c, "only strided tensors can be made");
    }
    return spec;
}

void aten_return_to_spec(aten_call *c, const aten_tensor_spec *spec, ir_value value) {
    aten_return_ordered(c, ir_broadcast(c->b, ir_cast(c->b, value, spec->dtype), spec->shape), spec->order);
}

ir_value aten_linspace(ir_builder *b, ir_value start, ir_value end, int64_t steps) {
    if (steps == 1) return flattened(b, start);
    ir_value position = ir_iota(b, steps);
    ir_value last = ir_int(b, KEEL_INT64, max_i64(steps, 1) - 1);
    ir_value step = divide(b, minus(b, end, start), ir_cast(b, last, start->dtype));
    ir_value near_start = ir_map2(b, MAP_LT, position, ir_int(b, KEEL_INT64, steps / 2));
    ir_value distance = ir_where(b, near_start, position, minus(b, position, last));
    return plus(b, ir_where(b, near_start, start, end), times(b, step, ir_cast(b, distance, start->dtype)));
}
