/* Sums, products and extremes over axes, and their running forms. */
#include "aten/ops/reduction.h"

static aten_reduction reduction_over(ir_value x, uint32_t axes, bool keepdim) {
    aten_reduction r = {.axes = axes, .count = 1};
    for (int axis = 0; axis < ir_rank(x); axis++) {
        bool is_reduced = axes >> axis & 1;
        if (is_reduced) r.count *= ir_dim(x, axis);
        if (keepdim || !is_reduced) r.result.dims[r.result.rank++] = is_reduced ? 1 : ir_dim(x, axis);
    }
    return r;
}

aten_reduction aten_read_reduction(aten_call *c, ir_value x) {
    uint32_t axes = aten_has(c, "dim?") ? aten_axes(c, "dim?", ir_rank(x)) : IR_ALL_AXES(x);
    return reduction_over(x, axes, aten_bool(c, "keepdim?"));
}

static void require_elements(aten_call *c, const aten_reduction *r) {
    aten_require(c, r->count > 0, "cannot reduce over an axis of size 0");
}

ir_value aten_reduction_lines(aten_call *c, const aten_reduction *r, ir_value x) {
    require_elements(c, r);
    int64_t outer = 1, inner = 1;
    for (int axis = 0; axis < ir_rank(x); axis++) {
        uint32_t from_here = r->axes >> axis;
        if (from_here == 0) {
            inner *= ir_dim(x, axis);
        } else if (!(from_here & 1)) {
            outer *= ir_dim(x, axis);
        }
    }
    return ir_reshape(c->b, x, SHAPE(outer, r->count, inner));
}

void aten_return_reduced(aten_call *c, const aten_reduction *r, ir_value value, keel_dtype dtype) {
    aten_return(c, ir_reshape(c->b, ir_cast(c->b, value, dtype), r->result));
}

void aten_return_chosen(aten_call *c, const aten_reduction *r, ir_value lines, ir_value indices) {
    aten_return_reduced(c, r, ir_take_along(c->b, lines, 1, indices), lines->dtype);
    aten_return_reduced(c, r, indices, KEEL_INT64);
}

/* ---- Sums and products ---- */

/* The exclusive or of the elements, each widened to 64 bits. Each round folds one half of what is left onto the other.
 */
static void lower_hash(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    aten_reduction r = aten_read_reduction(c, x);
    require_elements(c, &r);
    aten_require(c, aten_int(c, "mode") == 0, "the only mode is 0");
    x = ir_bitcast(b, ir_cast(b, x, dtype_is_float(x->dtype) ? KEEL_FLOAT64 : KEEL_INT64), KEEL_INT64, x->shape);
    for (int axis = 0; axis < ir_rank(x); axis++) {
        while (r.axes >> axis & 1 && ir_dim(x, axis) > 1) {
            int64_t half = ir_dim(x, axis) / 2, kept = ir_dim(x, axis) - half;
            ir_value folded =
                ir_map2(b, MAP_XOR, ir_slice_axis(b, x, axis, 0, half, 1), ir_slice_axis(b, x, axis, kept, half, 1));
            x = ir_concat(b, (ir_value[]){folded, ir_slice_axis(b, x, axis, half, kept - half, 1)}, 2, axis);
        }
    }
    aten_return_reduced(c, &r, x, KEEL_UINT64);
}

static keel_dtype total_dtype(aten_call *c) {
    keel_dtype dtype = aten_dtype_of(c, "self");
    return aten_dtype_or(c, "dtype?", dtype_is_inexact(dtype) ? dtype : KEEL_INT64);
}

/* Reads `self`, rounds it to the result's dtype, and casts it to the dtype in which it is accumulated. */
static ir_value read_terms(aten_call *c, keel_dtype dtype) {
    return ir_cast(c->b, aten_operand(c, "self", dtype), dtype == KEEL_BOOL ? KEEL_INT64 : dtype_compute(dtype));
}

static void lower_total(aten_call *c) {
    keel_dtype dtype = total_dtype(c);
    ir_value x = read_terms(c, dtype);
    aten_reduction r = aten_read_reduction(c, x);
    aten_return_reduced(c, &r, ir_reduce(c->b, x, (ir_combiner)c->variant, r.axes), dtype);
}

static void lower_running_total(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = total_dtype(c);
    ir_value x = read_terms(c, dtype);
    ir_value totals = ir_scan(b, at_least_1d(b, x), (ir_combiner)c->variant, aten_axis(c, "dim", ir_rank(x)));
    aten_return_as(c, ir_reshape(b, totals, x->shape), dtype);
}

static ir_value without_nan(ir_builder *b, ir_value x) { return replaced(b, x, is_nan(b, x), 0); }

static void lower_nansum(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = total_dtype(c);
    ir_value x = widened(b, ir_cast(b, without_nan(b, aten_read(c, "self")), dtype));
    aten_reduction r = aten_read_reduction(c, x);
    aten_return_reduced(c, &r, ir_reduce(b, x, IR_SUM, r.axes), dtype);
}

static keel_dtype mean_dtype(aten_call *c) {
    keel_dtype dtype = aten_dtype_or(c, "dtype", aten_dtype_of(c, "self"));
    aten_require(c, dtype_is_inexact(dtype), "a mean needs a floating-point dtype, but got %s", keel_dtype_name(dtype));
    return dtype;
}

static void lower_mean(aten_call *c) {
    keel_dtype dtype = mean_dtype(c);
    ir_value x = aten_operand(c, "self", dtype_compute(dtype));
    aten_reduction r = aten_read_reduction(c, x);
    aten_return_reduced(c, &r, ir_mean(c->b, x, r.axes), dtype);
}

static void lower_nanmean(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = mean_dtype(c);
    ir_value x = aten_widened(c, "self", dtype);
    aten_reduction r = aten_read_reduction(c, x);
    ir_value count = ir_reduce(b, ir_cast(b, ir_map2(b, MAP_EQ, x, x), KEEL_INT64), IR_SUM, r.axes);
    ir_value sum = ir_reduce(b, without_nan(b, x), IR_SUM, r.axes);
    aten_return_reduced(c, &r, divide(b, sum, ir_cast(b, count, x->dtype)), dtype);
}

static void lower_count_nonzero(aten_call *c) {
    ir_value ones = ir_cast(c->b, aten_operand(c, "self", KEEL_BOOL), KEEL_INT64);
    aten_reduction r = aten_read_reduction(c, ones);
    aten_return_reduced(c, &r, ir_reduce(c->b, ones, IR_SUM, r.axes), KEEL_INT64);
}

static void lower_sum_to_size(aten_call *c) {
    ir_value self = aten_read(c, "self");
    tensor_shape size = aten_shape(c, "size"), common;
    if (shape_equal(&size, &self->shape)) {
        aten_return_view(c, aten_tensor_arg(c, "self"));
        return;
    }
    bool fits = shape_broadcast(&size, &self->shape, &common) && shape_equal(&common, &self->shape);
    if (!aten_require(c, fits, "%s does not expand to the tensor's shape", shape_format(&size).text)) return;
    aten_reduction r = {.result = size};
    int leading = ir_rank(self) - size.rank;
    for (int axis = 0; axis < ir_rank(self); axis++) {
        if (axis < leading || size.dims[axis - leading] != ir_dim(self, axis)) r.axes |= 1U << axis;
    }
    keel_dtype dtype = total_dtype(c);
    aten_return_reduced(c, &r, ir_reduce(c->b, read_terms(c, dtype), IR_SUM, r.axes), dtype);
}

static void lower_trace(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = total_dtype(c);
    ir_value x = read_terms(c, dtype);
    if (!aten_require(c, ir_rank(x) == 2, "expected a matrix")) return;
    int64_t length = min_i64(ir_dim(x, 0), ir_dim(x, 1));
    ir_value diagonal = ir_slice_axis(b, flattened(b, x), 0, 0, length, ir_dim(x, 1) + 1);
    aten_return_as(c, ir_squeeze(b, ir_reduce(b, diagonal, IR_SUM, 1), 1), dtype);
}

static void lower_logsumexp(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_real(c, "self");
    aten_reduction r = aten_read_reduction(c, x);
    ir_value peak = ir_reduce(b, ir_real_part(b, x), IR_MAX, r.axes);
    peak = ir_cast(b, replaced(b, peak, is_infinite(b, peak), 0), x->dtype);
    ir_value sum = ir_reduce(b, ir_map1(b, MAP_EXP, minus(b, x, peak)), IR_SUM, r.axes);
    aten_return_reduced(c, &r, plus(b, ir_map1(b, MAP_LOG, sum), peak), aten_floating(c, aten_dtype_of(c, "self")));
}

static void lower_logcumsumexp(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_floating(c, "self");
    ir_value totals = ir_scan(b, at_least_1d(b, x), IR_LOG_ADD_EXP, aten_axis(c, "dim", ir_rank(x)));
    aten_return_real(c, ir_reshape(b, totals, x->shape));
}

/* ---- Extremes ---- */

static void return_extreme(aten_call *c, ir_combiner combiner) {
    ir_value x = aten_read(c, "self");
    aten_reduction r = aten_read_reduction(c, x);
    require_elements(c, &r);
    aten_return_reduced(c, &r, ir_reduce(c->b, x, combiner, r.axes), x->dtype);
}

static void lower_extreme(aten_call *c) { return_extreme(c, (ir_combiner)c->variant); }

static void lower_aminmax(aten_call *c) {
    return_extreme(c, IR_MIN);
    return_extreme(c, IR_MAX);
}

static void return_extreme_index(aten_call *c) {
    ir_value x = aten_read(c, "self");
    aten_reduction r = aten_read_reduction(c, x);
    ir_value indices = ir_arg_reduce(c->b, aten_reduction_lines(c, &r, x), (ir_combiner)c->variant, 1);
    aten_return_reduced(c, &r, indices, KEEL_INT64);
}

static void lower_arg_extreme(aten_call *c) {
    aten_refuse_bool(c, "self");
    return_extreme_index(c);
}

static void lower_extreme_with_index(aten_call *c) {
    lower_extreme(c);
    return_extreme_index(c);
}

/* The index is that of the latest element to reach the extreme, or of the latest NaN. */
static void lower_running_extreme(aten_call *c) {
    ir_builder *b = c->b;
    ir_value self = aten_read(c, "self"), x = at_least_1d(b, self);
    int axis = aten_axis(c, "dim", ir_rank(self));
    ir_value values = ir_scan(b, x, (ir_combiner)c->variant, axis);
    ir_value is_record = either(b, ir_map2(b, MAP_EQ, x, values), is_nan(b, x));
    ir_value records = ir_where(b, is_record, ir_iota_along(b, x->shape, axis), ir_int(b, KEEL_INT64, 0));
    aten_return(c, ir_reshape(b, values, self->shape));
    aten_return(c, ir_reshape(b, ir_scan(b, records, IR_MAX, axis), self->shape));
}

/* Unlike other reductions, these take an empty list of axes to mean none, and keep uint8. */
static void lower_any_all(aten_call *c) {
    keel_dtype dtype = aten_dtype_of(c, "self") == KEEL_UINT8 ? KEEL_UINT8 : KEEL_BOOL;
    ir_value x = aten_operand(c, "self", dtype);
    bool has_no_axes = aten_has(c, "dim?") && aten_int_list(c, "dim?").count == 0;
    aten_reduction r = has_no_axes ? reduction_over(x, 0, true) : aten_read_reduction(c, x);
    aten_return_reduced(c, &r, ir_cast(c->b, ir_reduce(c->b, x, (ir_combiner)c->variant, r.axes), KEEL_BOOL), dtype);
}

#define WHOLE "Tensor self"
#define ALONG "Tensor self, int dim"
#define KEEP ", bool keepdim=False"
#define DTYPE ", *, ScalarType? dtype=None"

static const aten_row rows[] = {
    {"sum", WHOLE DTYPE, lower_total, IR_SUM, ATEN_TAKES_COMPLEX},
    {"sum.dim_IntList", WHOLE ", int[1]? dim" KEEP DTYPE, lower_total, IR_SUM, ATEN_TAKES_COMPLEX},
    {"nansum", WHOLE ", int[1]? dim=None" KEEP DTYPE, lower_nansum, 0, ATEN_TAKES_COMPLEX},
    {"sum_to_size", WHOLE ", SymInt[] size", lower_sum_to_size, 0, ATEN_VIEW | ATEN_TAKES_COMPLEX},
    {"trace", WHOLE, lower_trace, 0, ATEN_AUTOCAST_FLOAT32 | ATEN_TAKES_COMPLEX},
    {"prod", WHOLE DTYPE, lower_total, IR_PRODUCT, ATEN_AUTOCAST_FLOAT32 | ATEN_TAKES_COMPLEX},
    {"prod.dim_int", ALONG KEEP DTYPE, lower_total, IR_PRODUCT, ATEN_AUTOCAST_FLOAT32 | ATEN_TAKES_COMPLEX},
    {"mean", WHOLE DTYPE, lower_mean, 0, ATEN_TAKES_COMPLEX},
    {"mean.dim", WHOLE ", int[1]? dim" KEEP DTYPE, lower_mean, 0, ATEN_TAKES_COMPLEX},
    {"nanmean", WHOLE ", int[1]? dim=None" KEEP DTYPE, lower_nanmean, 0, ATEN_TAKES_COMPLEX},
    {"count_nonzero", WHOLE ", int? dim=None", lower_count_nonzero, 0, ATEN_TAKES_COMPLEX},
    {"count_nonzero.dim_IntList", WHOLE ", int[] dim", lower_count_nonzero, 0, ATEN_TAKES_COMPLEX},
    {"logsumexp special_logsumexp", WHOLE ", int[1] dim" KEEP, lower_logsumexp, 0, ATEN_TAKES_COMPLEX},
    {"hash_tensor", WHOLE ", int[1] dim=[], *" KEEP ", int mode=0", lower_hash, 0, 0},
    {"cumsum", ALONG DTYPE, lower_running_total, IR_SUM, ATEN_TAKES_COMPLEX},
    {"cumprod", ALONG DTYPE, lower_running_total, IR_PRODUCT, ATEN_TAKES_COMPLEX},
    {"logcumsumexp _logcumsumexp", ALONG, lower_logcumsumexp, 0, ATEN_TAKES_COMPLEX},

    {"max", WHOLE, lower_extreme, IR_MAX, 0},
    {"min", WHOLE, lower_extreme, IR_MIN, 0},
    {"amax", WHOLE ", int[1] dim=[]" KEEP, lower_extreme, IR_MAX, 0},
    {"amin", WHOLE ", int[1] dim=[]" KEEP, lower_extreme, IR_MIN, 0},
    {"aminmax", WHOLE ", *, int? dim=None" KEEP, lower_aminmax, 0, 0},
    {"argmax", WHOLE ", int? dim=None" KEEP, lower_arg_extreme, IR_MAX, 0},
    {"argmin", WHOLE ", int? dim=None" KEEP, lower_arg_extreme, IR_MIN, 0},
    {"max.dim", ALONG KEEP, lower_extreme_with_index, IR_MAX, 0},
    {"min.dim", ALONG KEEP, lower_extreme_with_index, IR_MIN, 0},
    {"cummax", ALONG, lower_running_extreme, IR_MAX, 0},
    {"cummin", ALONG, lower_running_extreme, IR_MIN, 0},

    {"any _is_any_true", WHOLE, lower_any_all, IR_MAX, ATEN_TAKES_COMPLEX},
    {"all _is_all_true", WHOLE, lower_any_all, IR_MIN, ATEN_TAKES_COMPLEX},
    {"any.dim", ALONG KEEP, lower_any_all, IR_MAX, ATEN_TAKES_COMPLEX},
    {"all.dim", ALONG KEEP, lower_any_all, IR_MIN, ATEN_TAKES_COMPLEX},
    {"any.dims", WHOLE ", int[]? dim=None" KEEP, lower_any_all, IR_MAX, ATEN_TAKES_COMPLEX},
    {"all.dims", WHOLE ", int[]? dim=None" KEEP, lower_any_all, IR_MIN, ATEN_TAKES_COMPLEX},
};

const aten_family aten_reduction_family = {"reduction", rows, COUNT_OF(rows)};
