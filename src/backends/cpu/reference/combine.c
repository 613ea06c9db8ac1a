#include "backends/cpu/reference/combine.h"

#include <math.h>

static double log_add_exp(double x, double y) {
    if (x == y && isinf(x)) return x;
    return float_maximum(x, y) + log1p(exp(-fabs(x - y)));
}

static KEEL_INLINE double combine_floats(ir_combiner combiner, double total, double value) {
    switch (combiner) {
    case IR_SUM: return total + value;
    case IR_PRODUCT: return total * value;
    case IR_MAX: return float_maximum(total, value);
    case IR_MIN: return float_minimum(total, value);
    case IR_LOG_ADD_EXP: return log_add_exp(total, value);
    default: return value;
    }
}

/* `mask` is the dtype_order_mask. */
static KEEL_INLINE int64_t combine_integers(ir_combiner combiner, int64_t mask, int64_t total, int64_t value) {
    switch (combiner) {
    case IR_SUM: return wrapping_add(total, value);
    case IR_PRODUCT: return wrapping_mul(total, value);
    case IR_MAX: return max_i64(total ^ mask, value ^ mask) ^ mask;
    case IR_MIN: return min_i64(total ^ mask, value ^ mask) ^ mask;
    default: return value;
    }
}

void combine_each(ir_combiner combiner, keel_dtype dtype, scalar *totals, const scalar *values, int64_t count) {
    if (dtype_is_float(dtype)) {
        for (int64_t i = 0; i < count; i++) totals[i].f = combine_floats(combiner, totals[i].f, values[i].f);
    } else {
        int64_t mask = dtype_order_mask(dtype);
        for (int64_t i = 0; i < count; i++) totals[i].i = combine_integers(combiner, mask, totals[i].i, values[i].i);
    }
}

scalar combine_running(ir_combiner combiner, keel_dtype dtype, scalar total, scalar *values, int64_t count) {
    if (dtype_is_float(dtype)) {
        double so_far = total.f;
        for (int64_t i = 0; i < count; i++) values[i].f = so_far = combine_floats(combiner, so_far, values[i].f);
        return (scalar){.f = so_far};
    }
    int64_t so_far = total.i, mask = dtype_order_mask(dtype);
    for (int64_t i = 0; i < count; i++) values[i].i = so_far = combine_integers(combiner, mask, so_far, values[i].i);
    return (scalar){.i = so_far};
}
