/* Looking values up in sorted sequences, and counting them into bins. */
#include "aten/ops/search.h"

#include <string.h>

#include "aten/ops/formula.h"

/* It visits the elements that PyTorch's search does, so the two agree on NaN and on unsorted data too. */
ir_value aten_search_sorted(ir_builder *b, ir_value sorted, ir_value values, bool after_equals) {
    int64_t length = ir_dim(sorted, -1);
    ir_value low = filled(b, KEEL_INT64, values->shape, 0);
    ir_value high = filled(b, KEEL_INT64, values->shape, (double)length);
    for (int64_t span = length; span > 0; span /= 2) {
        ir_value middle = ir_map_with(b, MAP_SHIFT_RIGHT, plus(b, low, high), 1);
        ir_value inside = ir_map_with(b, MAP_MIN, middle, (double)(length - 1));
        ir_value pivot = ir_rank(sorted) == 1 ? ir_take(b, sorted, 0, inside) : ir_take_along(b, sorted, -1, inside);
        ir_value goes_left = ir_map2(b, after_equals ? MAP_GT : MAP_GE, pivot, values);
        low = ir_where(b, goes_left, low, ir_map2(b, MAP_MIN, shifted(b, middle, 1), high));
        high = ir_where(b, goes_left, middle, high);
    }
    return low;
}

static void return_positions(aten_call *c, ir_value sorted, ir_value values, bool after_equals) {
    keel_dtype dtype = aten_named_bool(c, "out_int32", false) ? KEEL_INT32 : KEEL_INT64;
    aten_return_as(c, aten_search_sorted(c->b, sorted, values, after_equals), dtype);
}

static bool has_leading_axes_of(ir_value x, ir_value other) {
    if (ir_rank(x) != ir_rank(other) || ir_rank(x) == 0) return false;
    return memcmp(x->shape.dims, other->shape.dims, (size_t)(ir_rank(x) - 1) * sizeof(int64_t)) == 0;
}

static void lower_searchsorted(aten_call *c) {
    enum { SEQUENCE, SELF, OUT_INT32, RIGHT, SIDE, SORTER };
    keel_dtype dtype = aten_promote(c, SEQUENCE, SELF);
    ir_value sorted = aten_operand(c, SEQUENCE, dtype), values = aten_operand(c, SELF, dtype);
    bool fits = ir_rank(sorted) == 1 || has_leading_axes_of(sorted, values);
    if (!aten_require(c, fits, "the sequence must have rank 1, or the leading axes of the values")) return;
    if (aten_has(c, SORTER)) sorted = ir_take_along(c->b, sorted, -1, aten_read(c, SORTER));

    bool right = aten_bool(c, RIGHT);
    if (aten_has(c, SIDE)) {
        const char *side = aten_string(c, SIDE);
        bool is_left = strcmp(side, "left") == 0 && !right;
        right = strcmp(side, "right") == 0;
        aten_require(c, is_left || right, "side must be 'left' or 'right', and agree with `right`");
    }
    return_positions(c, sorted, values, right);
}

static void lower_bucketize(aten_call *c) {
    keel_dtype dtype = aten_promote(c, 0, 1);
    ir_value boundaries = aten_operand(c, 1, dtype);
    if (!aten_require(c, ir_rank(boundaries) == 1, "the boundaries must have rank 1")) return;
    return_positions(c, boundaries, aten_operand(c, 0, dtype), aten_bool(c, 3));
}

static void lower_isin(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_promote(c, 0, 1);
    ir_value x = aten_operand(c, 0, dtype), members = flattened(b, aten_operand(c, 1, dtype));
    int64_t count = ir_count(members);
    ir_value found = filled(b, KEEL_BOOL, x->shape, 0);
    if (count > 0) {
        ir_value sorted = ir_take(b, members, 0, ir_argsort(b, members, 0, false, count));
        ir_value ordered = dtype_is_float(dtype) ? replaced(b, sorted, is_nan(b, sorted), INFINITY) : sorted;
        ir_value position = ir_map_with(b, MAP_MIN, aten_search_sorted(b, ordered, x, false), (double)(count - 1));
        found = ir_map2(b, MAP_EQ, ir_take(b, sorted, 0, position), x);
    }
    aten_return(c, aten_bool(c, 3) ? ir_map1(b, MAP_NOT, found) : found);
}

/* ---- Histograms ---- */

static ir_value totals_by_bin(ir_builder *b, int64_t bins, ir_value bin, ir_value weights) {
    return ir_scatter(b, filled(b, weights->dtype, SHAPE(bins), 0), 0, &bin, 1, false, weights, IR_SUM);
}

static void lower_bincount(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, 0);
    if (!aten_require(c, ir_rank(x) == 1 && dtype_is_integer(x->dtype), "expected integers of rank 1")) return;
    if (!aten_require(c, aten_int(c, 2) >= 0, "minlength cannot be negative")) return;
    scalar largest = {.i = -1};
    ir_value weights = ir_int(b, KEEL_INT64, 1);
    if (ir_count(x) > 0) {
        if (!aten_demand(c, ir_reduce(b, x, IR_MAX, 1), &largest)) return;
        if (aten_has(c, 1)) {
            weights = aten_operand(c, 1, aten_dtype_of(c, 1) == KEEL_FLOAT32 ? KEEL_FLOAT32 : KEEL_FLOAT64);
            aten_require(c, shape_equal(&weights->shape, &x->shape), "expected a weight for each element");
        }
    }
    int64_t bins = max_i64(min_i64(largest.i, SHAPE_MAX_ELEMENTS) + 1, aten_int(c, 2));
    aten_return(c, totals_by_bin(b, bins, x, weights));
}

typedef struct interval {
    ir_value low, high; /* of rank 0 */
} interval;

/* The span of the bins: the one given, or else that of the data. One of width 0 grows by `growth` on each side. */
static interval histogram_span(ir_builder *b, ir_value x, bool is_given, double low, double high, double growth) {
    interval span = {ir_float(b, KEEL_FLOAT64, low), ir_float(b, KEEL_FLOAT64, high)};
    if (!is_given && ir_count(x) > 0) {
        span.low = ir_cast(b, ir_squeeze(b, ir_reduce(b, x, IR_MIN, 1), 1), KEEL_FLOAT64);
        span.high = ir_cast(b, ir_squeeze(b, ir_reduce(b, x, IR_MAX, 1), 1), KEEL_FLOAT64);
    }
    ir_value width = minus(b, span.high, span.low);
    ir_assert(b, both(b, is_finite(b, width), ir_map_with(b, MAP_GE, width, 0)),
              "a histogram needs a finite range that does not end before it starts");
    ir_value margin = scaled(b, ir_cast(b, ir_map_with(b, MAP_EQ, width, 0), KEEL_FLOAT64), growth);
    return (interval){ir_cast(b, minus(b, span.low, margin), x->dtype),
                      ir_cast(b, plus(b, span.high, margin), x->dtype)};
}

/* The last bin holds its upper edge too. Elements outside the span, and NaN, are left out. */
static ir_value histogram(ir_builder *b, ir_value x, interval span, int64_t bins, ir_value bin, ir_value weights) {
    ir_value inside = both(b, ir_map2(b, MAP_GE, x, span.low), ir_map2(b, MAP_LE, x, span.high));
    weights = widened(b, weights);
    weights = ir_where(b, inside, weights, ir_float(b, weights->dtype, 0));
    return ir_cast(b, totals_by_bin(b, bins, clamped(b, bin, 0, (double)(bins - 1)), weights), x->dtype);
}

static ir_value read_observations(aten_call *c) {
    return flattened(c->b, ir_cast(c->b, aten_read_floating(c), aten_dtype_of(c, 0)));
}

static void lower_histc(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = read_observations(c);
    int64_t bins = aten_int(c, 1);
    if (!aten_require(c, bins > 0, "there must be at least one bin")) return;
    double low = aten_float(c, 2), high = aten_float(c, 3);
    interval span = histogram_span(b, x, low != high, low, high, 1);
    ir_value place = over(b, scaled(b, minus(b, x, span.low), (double)bins), minus(b, span.high, span.low));
    aten_return(c, histogram(b, x, span, bins, ir_cast(b, place, KEEL_INT64), ir_float(b, x->dtype, 1)));
}

static void return_histogram(aten_call *c, ir_value x, ir_value edges) {
    ir_builder *b = c->b;
    int64_t bins = ir_count(edges) - 1;
    if (!aten_require(c, ir_rank(edges) == 1 && bins > 0, "there must be at least one bin")) return;
    int weight = aten_named(c, "weight");
    ir_value weights = weight == ATEN_ABSENT ? ir_float(b, x->dtype, 1) : flattened(b, aten_read(c, weight));
    interval span = {ir_select(b, edges, 0, 0), ir_select(b, edges, 0, bins)};
    ir_value counts = histogram(b, x, span, bins, shifted(b, aten_search_sorted(b, edges, x, true), -1), weights);
    if (aten_named_bool(c, "density", false)) {
        ir_value widths = minus(b, ir_slice_axis(b, edges, 0, 1, bins, 1), ir_slice_axis(b, edges, 0, 0, bins, 1));
        counts = widened(b, counts);
        counts = over(b, over(b, counts, ir_reduce(b, counts, IR_SUM, 1)), widened(b, widths));
    }
    aten_return_as(c, counts, x->dtype);
    aten_return(c, edges);
}

static void lower_histogram_with_edges(aten_call *c) { return_histogram(c, read_observations(c), aten_read(c, 1)); }

static void lower_histogram(aten_call *c) {
    const aten_value *range = &c->args[2];
    scalar ends[] = {{.f = 0}, {.f = 1}};
    if (aten_has(c, 2)) {
        if (!aten_require(c, range->kind == ATEN_LIST && range->count == 2, "the range must have two ends")) return;
        for (int i = 0; i < 2; i++) {
            if (!aten_demand(c, ir_cast(c->b, aten_read_value(c, &range->items[i]), KEEL_FLOAT64), &ends[i])) return;
        }
    }
    ir_value x = read_observations(c);
    interval span = histogram_span(c->b, x, aten_has(c, 2), ends[0].f, ends[1].f, 0.5);
    int64_t bins = min_i64(aten_int(c, 1), SHAPE_MAX_ELEMENTS);
    return_histogram(c, x, aten_linspace(c->b, span.low, span.high, bins + 1));
}

#define SIDES "*, bool out_int32=False, bool right=False"
#define MEMBERSHIP ", *, bool assume_unique=False, bool invert=False"
#define WEIGHTED "Tensor? weight=None, bool density=False"

static const aten_row rows[] = {
    {"searchsorted.Tensor searchsorted.Scalar",
     "Tensor sorted_sequence, Tensor self, " SIDES ", str? side=None, Tensor? sorter=None", lower_searchsorted, 0, 0},
    {"bucketize.Tensor bucketize.Scalar", "Tensor self, Tensor boundaries, " SIDES, lower_bucketize, 0, 0},
    {"isin.Tensor_Tensor", "Tensor elements, Tensor test_elements" MEMBERSHIP, lower_isin, 0, 0},
    {"isin.Tensor_Scalar", "Tensor elements, Scalar test_element" MEMBERSHIP, lower_isin, 0, 0},
    {"isin.Scalar_Tensor", "Scalar element, Tensor test_elements" MEMBERSHIP, lower_isin, 0, 0},
    {"bincount", "Tensor self, Tensor? weights=None, SymInt minlength=0", lower_bincount, 0, ATEN_OWN_FLOAT_DTYPE},
    {"histc", "Tensor self, int bins=100, Scalar min=0, Scalar max=0", lower_histc, 0, 0},
    {"histogram.bin_ct", "Tensor self, int bins=100, *, float[]? range=None, " WEIGHTED, lower_histogram, 0, 0},
    {"histogram.bins_tensor", "Tensor self, Tensor bins, *, " WEIGHTED, lower_histogram_with_edges, 0, 0},
};

const aten_family aten_search_family = {"search", rows, COUNT_OF(rows)};
