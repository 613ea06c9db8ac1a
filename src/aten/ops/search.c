/* Looking values up in sorted sequences, and counting them into bins. */
#include <string.h>

#include "aten/ops/nn.h"
#include "ir/selection.h"

static void return_positions(aten_call *c, ir_value sorted, ir_value values, bool after_equals) {
    keel_dtype dtype = aten_bool(c, "out_int32") ? KEEL_INT32 : KEEL_INT64;
    aten_return_as(c, ir_search(c->b, sorted, values, after_equals), dtype);
}

static bool has_leading_axes_of(ir_value x, ir_value other) {
    if (ir_rank(x) != ir_rank(other) || ir_rank(x) == 0) return false;
    return memcmp(x->shape.dims, other->shape.dims, (size_t)(ir_rank(x) - 1) * sizeof(int64_t)) == 0;
}

static void lower_searchsorted(aten_call *c) {
    keel_dtype dtype = aten_promote(c, "sorted_sequence", "self");
    ir_value sorted = aten_operand(c, "sorted_sequence", dtype), values = aten_operand(c, "self", dtype);
    bool fits = ir_rank(sorted) == 1 || has_leading_axes_of(sorted, values);
    if (!aten_require(c, fits, "the sequence must have rank 1, or the leading axes of the values")) return;
    if (aten_has(c, "sorter")) sorted = ir_take_along(c->b, sorted, -1, aten_read(c, "sorter"));

    bool right = aten_bool(c, "right");
    if (aten_has(c, "side")) {
        const char *side = aten_string(c, "side");
        bool is_left = strcmp(side, "left") == 0 && !right;
        right = strcmp(side, "right") == 0;
        aten_require(c, is_left || right, "side must be 'left' or 'right', and agree with `right`");
    }
    return_positions(c, sorted, values, right);
}

static void lower_bucketize(aten_call *c) {
    keel_dtype dtype = aten_promote(c, "self", "boundaries");
    ir_value boundaries = aten_operand(c, "boundaries", dtype);
    if (!aten_require(c, ir_rank(boundaries) == 1, "the boundaries must have rank 1")) return;
    return_positions(c, boundaries, aten_operand(c, "self", dtype), aten_bool(c, "right"));
}

static void lower_isin(aten_call *c) {
    enum { FEW_MEMBERS = 16 }; /* up to this many are compared one by one, without a sort */
    ir_builder *b = c->b;
    aten_name elements = "elements|element", test_elements = "test_elements|test_element";
    aten_refuse_bool(c, elements);
    aten_refuse_bool(c, test_elements);
    keel_dtype dtype = aten_promote(c, elements, test_elements);
    ir_value x = aten_operand(c, elements, dtype), members = flattened(b, aten_operand(c, test_elements, dtype));
    int64_t count = ir_count(members);
    ir_value found = filled(b, KEEL_BOOL, x->shape, 0);
    if (count <= FEW_MEMBERS) {
        for (int64_t i = 0; i < count; i++)
            found = either(b, found, ir_map2(b, MAP_EQ, x, ir_select(b, members, 0, i)));
    } else {
        ir_value sorted = ir_take(b, members, 0, ir_argsort(b, members, 0, false, count));
        ir_value ordered = dtype_is_float(dtype) ? replaced(b, sorted, is_nan(b, sorted), INFINITY) : sorted;
        ir_value position = ir_map_with(b, MAP_MIN, ir_search(b, ordered, x, false), (double)(count - 1));
        found = ir_map2(b, MAP_EQ, ir_take(b, sorted, 0, position), x);
    }
    aten_return(c, aten_bool(c, "invert") ? ir_map1(b, MAP_NOT, found) : found);
}

/* ---- Histograms ---- */

static ir_value totals_by_bin(ir_builder *b, int64_t bins, ir_value bin, ir_value weights) {
    return ir_scatter(b, filled(b, weights->dtype, SHAPE(bins), 0), 0, &bin, 1, false, weights, IR_SUM);
}

static void lower_bincount(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    if (!aten_require(c, ir_rank(x) == 1 && dtype_is_integer(x->dtype), "expected integers of rank 1")) return;
    if (!aten_require(c, aten_int(c, "minlength") >= 0, "minlength cannot be negative")) return;
    scalar largest = {.i = -1};
    ir_value weights = ir_int(b, KEEL_INT64, 1);
    if (ir_count(x) > 0) {
        if (!aten_demand(c, ir_reduce(b, x, IR_MAX, 1), &largest)) return;
        if (aten_has(c, "weights")) {
            weights =
                aten_operand(c, "weights", aten_dtype_of(c, "weights") == KEEL_FLOAT32 ? KEEL_FLOAT32 : KEEL_FLOAT64);
            aten_require(c, shape_equal(&weights->shape, &x->shape), "expected a weight for each element");
        }
    }
    int64_t bins = max_i64(min_i64(largest.i, SHAPE_MAX_ELEMENTS) + 1, aten_int(c, "minlength"));
    aten_return(c, totals_by_bin(b, bins, x, weights));
}

typedef struct bin_range {
    ir_value low, high; /* of rank 0 */
} bin_range;

/* The span of the bins: the one given, or else that of the data. One of width 0 grows by `growth` on each side. */
static bin_range histogram_span(ir_builder *b, ir_value x, bool is_given, double low, double high, double growth) {
    bin_range span = {ir_float(b, KEEL_FLOAT64, low), ir_float(b, KEEL_FLOAT64, high)};
    if (!is_given && ir_count(x) > 0) {
        span.low = ir_cast(b, ir_squeeze(b, ir_reduce(b, x, IR_MIN, 1), 1), KEEL_FLOAT64);
        span.high = ir_cast(b, ir_squeeze(b, ir_reduce(b, x, IR_MAX, 1), 1), KEEL_FLOAT64);
    }
    ir_value width = minus(b, span.high, span.low);
    ir_assert(b, both(b, is_finite(b, width), ir_map_with(b, MAP_GE, width, 0)),
              "a histogram needs a finite range that does not end before it starts");
    ir_value margin = scaled(b, ir_cast(b, ir_map_with(b, MAP_EQ, width, 0), KEEL_FLOAT64), growth);
    return (bin_range){ir_cast(b, minus(b, span.low, margin), x->dtype),
                       ir_cast(b, plus(b, span.high, margin), x->dtype)};
}

/* NaN is outside. */
static ir_value is_inside(ir_builder *b, ir_value x, bin_range span) {
    return both(b, ir_map2(b, MAP_GE, x, span.low), ir_map2(b, MAP_LE, x, span.high));
}

static ir_value read_observations(aten_call *c) {
    return flattened(c->b, ir_cast(c->b, aten_read_floating(c, "self"), aten_dtype_of(c, "self")));
}

static void lower_histc(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = read_observations(c);
    int64_t bins = aten_int(c, "bins");
    if (!aten_require(c, bins > 0, "there must be at least one bin")) return;
    double low = aten_float(c, "min"), high = aten_float(c, "max");
    bin_range span = histogram_span(b, x, low != high, low, high, 1);
    ir_value place = divide(b, scaled(b, minus(b, x, span.low), (double)bins), minus(b, span.high, span.low));
    ir_value bin = clamped(b, ir_cast(b, place, KEEL_INT64), 0, (double)(bins - 1));
    aten_return_as(c, totals_by_bin(b, bins, bin, ir_cast(b, is_inside(b, x, span), dtype_compute(x->dtype))),
                   x->dtype);
}

/* The histogram of points [n, d], with a vector of edges for each coordinate. The last bin includes its upper edge. */
static ir_value histogram_of_points(aten_call *c, ir_value points, const ir_value *edges) {
    ir_builder *b = c->b;
    tensor_shape shape = {.rank = (int)ir_dim(points, 1)};
    ir_value bins[KEEL_MAX_RANK], inside = ir_int(b, KEEL_BOOL, 1), widths[KEEL_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t count = shape.dims[axis] = ir_count(edges[axis]) - 1;
        nn_require_same_dtype(c, points, edges[axis]);
        if (!aten_require(c, ir_rank(edges[axis]) == 1 && count > 0, "there must be at least one bin")) return points;
        ir_value x = ir_select(b, points, 1, axis);
        ir_value lower = ir_slice_axis(b, edges[axis], 0, 0, count, 1),
                 upper = ir_slice_axis(b, edges[axis], 0, 1, count, 1);
        inside =
            both(b, inside, is_inside(b, x, (bin_range){ir_select(b, lower, 0, 0), ir_select(b, upper, 0, count - 1)}));
        bins[axis] = clamped(b, shifted(b, ir_search(b, edges[axis], x, true), -1), 0, (double)(count - 1));
        widths[axis] = nn_along(b, widened(b, minus(b, upper, lower)), axis, shape.rank);
    }
    ir_value weights =
        widened(b, aten_has(c, "weight") ? flattened(b, aten_read(c, "weight")) : ir_float(b, points->dtype, 1));
    ir_value zeros = filled(b, weights->dtype, shape, 0);
    ir_value counts = ir_scatter(b, zeros, 0, bins, shape.rank, false, nn_keep(b, inside, weights), IR_SUM);
    if (aten_bool(c, "density")) {
        counts = divide(b, counts, ir_reduce(b, counts, IR_SUM, IR_ALL_AXES(counts)));
        for (int axis = 0; axis < shape.rank; axis++) counts = divide(b, counts, widths[axis]);
    }
    return ir_cast(b, counts, points->dtype);
}

/* Which results an overload gives, and whether the last axis of its input holds the coordinates of a point. */
enum { COUNTS = 1, EDGES = 2, OF_POINTS = 4 };

static ir_value read_points(aten_call *c) {
    ir_value x = aten_read(c, "self"), all = read_observations(c);
    if (!(c->variant & OF_POINTS)) return ir_unsqueeze(c->b, all, 1);
    aten_require(c, ir_rank(x) >= 2, "the input must have at least 2 dimensions");
    if (ir_dim(x, -1) < 1 || ir_dim(x, -1) > KEEL_MAX_RANK)
        aten_unsupported(c, "a point must have 1 to %d coordinates", KEEL_MAX_RANK);
    return ir_flatten(c->b, x, 0, -2);
}

/* The edges of equal bins for one coordinate. They cover the argument `range`, or the range of the data if that is
 * None. */
static ir_value even_edges(aten_call *c, ir_value points, int axis, int64_t bins) {
    bool has_range = aten_has(c, "range?");
    double ends[] = {0, 1};
    if (has_range) {
        const aten_value *list = aten_arg(c, "range?");
        if (!aten_require(c, list->count == 2 * ir_dim(points, 1), "the range must have two ends for each dimension"))
            return points;
        for (int i = 0; i < 2; i++) ends[i] = aten_float_value(c, &list->items[2 * axis + i]);
    }
    bin_range span = histogram_span(c->b, ir_select(c->b, points, 1, axis), has_range, ends[0], ends[1], 0.5);
    return aten_linspace(c->b, span.low, span.high, bins + 1);
}

static void lower_histogram(aten_call *c) {
    ir_value points = read_points(c), edges[KEEL_MAX_RANK] = {0};
    const aten_value *bins = aten_arg(c, "bins");
    int dimensions = (int)ir_dim(points, 1);
    bool is_list = bins->kind == ATEN_LIST, are_edges = aten_parameter_of(c, "bins")->type == ATEN_TYPE_TENSOR;
    if (!aten_require(c, !is_list || (int)bins->count == dimensions, "there must be bins for each dimension")) return;
    for (int axis = 0; axis < dimensions; axis++) {
        const aten_value *item = is_list ? &bins->items[axis] : bins;
        double count = are_edges ? 0 : fmin(fmax(aten_float_value(c, item), 0), SHAPE_MAX_ELEMENTS);
        edges[axis] = are_edges ? aten_read_value(c, item) : even_edges(c, points, axis, (int64_t)count);
    }
    if (c->variant & COUNTS && !ir_failed(c->b)) aten_return(c, histogram_of_points(c, points, edges));
    for (int axis = 0; c->variant & EDGES && axis < dimensions; axis++) aten_return(c, edges[axis]);
}

#define SIDES "*, bool out_int32=False, bool right=False"
#define MEMBERSHIP ", *, bool assume_unique=False, bool invert=False"
#define WEIGHTED "Tensor? weight=None, bool density=False"
#define RANGED "float[]? range=None, " WEIGHTED

static const aten_row rows[] = {
    {"searchsorted.Tensor searchsorted.Scalar",
     "Tensor sorted_sequence, Tensor self, " SIDES ", str? side=None, Tensor? sorter=None", lower_searchsorted, 0, 0},
    {"bucketize.Tensor bucketize.Scalar", "Tensor self, Tensor boundaries, " SIDES, lower_bucketize, 0, 0},
    {"isin.Tensor_Tensor", "Tensor elements, Tensor test_elements" MEMBERSHIP, lower_isin, 0, 0},
    {"isin.Tensor_Scalar", "Tensor elements, Scalar test_element" MEMBERSHIP, lower_isin, 0, 0},
    {"isin.Scalar_Tensor", "Scalar element, Tensor test_elements" MEMBERSHIP, lower_isin, 0, 0},
    {"bincount", "Tensor self, Tensor? weights=None, SymInt minlength=0", lower_bincount, 0, ATEN_OWN_FLOAT_DTYPE},
    {"histc", "Tensor self, int bins=100, Scalar min=0, Scalar max=0", lower_histc, 0, 0},
    {"histogram.bin_ct", "Tensor self, int bins=100, *, " RANGED, lower_histogram, COUNTS | EDGES, 0},
    {"histogram.bins_tensor", "Tensor self, Tensor bins, *, " WEIGHTED, lower_histogram, COUNTS | EDGES, 0},
    {"histogramdd", "Tensor self, int[] bins, " RANGED, lower_histogram, OF_POINTS | COUNTS | EDGES, 0},
    {"histogramdd.int_bins", "Tensor self, int bins, " RANGED, lower_histogram, OF_POINTS | COUNTS | EDGES, 0},
    {"histogramdd.TensorList_bins", "Tensor self, Tensor[] bins, " RANGED, lower_histogram, OF_POINTS | COUNTS | EDGES,
     0},
    {"_histogramdd_bin_edges", "Tensor self, int[] bins, *, " RANGED, lower_histogram, OF_POINTS | EDGES, 0},
    {"_histogramdd_from_bin_cts", "Tensor self, int[] bins, *, " RANGED, lower_histogram, OF_POINTS | COUNTS, 0},
    {"_histogramdd_from_bin_tensors", "Tensor self, Tensor[] bins, *, " WEIGHTED, lower_histogram, OF_POINTS | COUNTS,
     0},
};

const aten_family aten_search_family = {"search", rows, COUNT_OF(rows)};
