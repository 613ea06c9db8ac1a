/* Differences, gradients and the trapezoidal rule. PyTorch composes these of other operators, so every step here has
 * the dtype that it has there: narrow integers wrap, and half types round. */
#include "aten/ops/formula.h"

/* x without its first `front` and last `back` elements along an axis. */
static ir_value trimmed(ir_builder *b, ir_value x, int axis, int64_t front, int64_t back) {
    int64_t size = ir_dim(x, axis);
    return ir_slice_axis(b, x, axis, min_i64(front, size), max_i64(size - front - back, 0), 1);
}

/* Combines each element along an axis with the one before it. */
static ir_value pairwise(ir_builder *b, map_opcode opcode, ir_value x, int axis) {
    return ir_map2(b, opcode, trimmed(b, x, axis, 1, 0), trimmed(b, x, axis, 0, 1));
}

static ir_value promoted(ir_builder *b, map_opcode opcode, ir_value x, ir_value y) {
    keel_dtype dtype = dtype_promote(x->dtype, y->dtype);
    return ir_map2(b, opcode, ir_cast(b, x, dtype), ir_cast(b, y, dtype));
}

static ir_value floating(aten_call *c, ir_value x) { return ir_cast(c->b, x, aten_floating(c, x->dtype)); }

/* Multiplies or divides x by a Python float, which is not rounded to a half type. */
static ir_value with_float(aten_call *c, map_opcode opcode, ir_value x, double y) {
    ir_builder *b = c->b;
    x = floating(c, x);
    return ir_cast(b, ir_map_with(b, opcode, widened(b, x), y), x->dtype);
}

/* A vector, turned to lie along one axis of a tensor of the given rank. */
static ir_value along(ir_builder *b, ir_value vector, int axis, int rank) {
    tensor_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++) shape.dims[i] = i == axis ? ir_count(vector) : 1;
    return ir_reshape(b, vector, shape);
}

/* ---- Differences ---- */

/* Each order adds a few nodes, so the order that a file can ask for is limited. */
#define MAX_DIFF_ORDER 4096

static void lower_diff(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    int64_t order = aten_int(c, "n");
    int axis = aten_axis(c, "dim", ir_rank(x));
    aten_require(c, ir_rank(x) > 0 && order >= 0, "expected a tensor with dimensions, and an n that is not negative");
    if (order > 0) {
        keel_dtype dtype = aten_promote3(c, "self", "prepend", "append");
        ir_value parts[3];
        size_t count = 0;
        if (aten_has(c, "prepend")) parts[count++] = aten_operand(c, "prepend", dtype);
        parts[count++] = ir_cast(b, x, dtype);
        if (aten_has(c, "append")) parts[count++] = aten_operand(c, "append", dtype);
        x = ir_concat(b, parts, count, axis);
    }
    if (order >= ir_dim(x, axis)) x = ir_slice_axis(b, x, axis, 0, 0, 1);
    if (order > MAX_DIFF_ORDER && ir_dim(x, axis) > 0) aten_unsupported(c, "an n above %d", MAX_DIFF_ORDER);
    for (; order > 0 && ir_dim(x, axis) > 0 && !ir_failed(b); order--) {
        x = pairwise(b, x->dtype == KEEL_BOOL ? MAP_NE : MAP_SUB, x, axis);
    }
    aten_return(c, x);
}

/* ---- The trapezoidal rule ---- */

typedef enum integral_kind { TOTAL, CUMULATIVE } integral_kind;

static ir_value summed(ir_builder *b, ir_value x, int axis, integral_kind kind) {
    keel_dtype dtype = dtype_is_inexact(x->dtype) ? x->dtype : KEEL_INT64;
    x = ir_cast(b, x, dtype_compute(dtype));
    if (kind == CUMULATIVE) return ir_cast(b, ir_scan(b, x, IR_SUM, axis), dtype);
    return ir_cast(b, ir_squeeze(b, ir_reduce(b, x, IR_SUM, 1U << axis), 1U << axis), dtype);
}

static void lower_trapezoid_with_points(aten_call *c) {
    ir_builder *b = c->b;
    ir_value y = aten_read(c, "y"), x = aten_read(c, "x");
    int axis = aten_axis(c, "dim", ir_rank(y));
    if (c->variant == TOTAL && ir_dim(y, axis) == 0) {
        aten_return_as(c, summed(b, y, axis, TOTAL), y->dtype);
        return;
    }
    if (ir_rank(x) == 1) x = along(b, x, axis, ir_rank(y));
    while (ir_rank(x) < ir_rank(y) && !ir_failed(b)) x = ir_unsqueeze(b, x, 0);
    ir_value doubled_areas = promoted(b, MAP_MUL, pairwise(b, MAP_ADD, y, axis), pairwise(b, MAP_SUB, x, axis));
    aten_return(c, with_float(c, MAP_DIV, summed(b, doubled_areas, axis, (integral_kind)c->variant), 2));
}

static void lower_trapezoid(aten_call *c) {
    ir_builder *b = c->b;
    ir_value y = aten_read(c, "y");
    double width = aten_float(c, "dx");
    int axis = aten_axis(c, "dim", ir_rank(y));
    if (c->variant == CUMULATIVE) {
        aten_return(c, summed(b, with_float(c, MAP_MUL, pairwise(b, MAP_ADD, y, axis), width / 2), axis, CUMULATIVE));
    } else if (ir_dim(y, axis) == 0) {
        aten_return_as(c, summed(b, y, axis, TOTAL), y->dtype);
    } else {
        ir_value ends = plus(b, ir_select(b, y, axis, 0), ir_select(b, y, axis, ir_dim(y, axis) - 1));
        ir_value heights = promoted(b, MAP_SUB, summed(b, y, axis, TOTAL), with_float(c, MAP_MUL, ends, 0.5));
        aten_return(c, with_float(c, MAP_MUL, heights, width));
    }
}

/* ---- Gradients ---- */

/* Element `index` along an axis, where a negative one counts from the end. The axis stays. */
static ir_value element(ir_builder *b, ir_value x, int axis, int index) {
    return ir_slice_axis(b, x, axis, index < 0 ? ir_dim(x, axis) + index : index, 1, 1);
}

static ir_value one_sided(aten_call *c, ir_value y, int axis, int first) {
    ir_builder *b = c->b;
    return floating(c, minus(b, element(b, y, axis, first + 1), element(b, y, axis, first)));
}

static ir_value weighted(aten_call *c, ir_value y, int axis, int first, const double weights[3]) {
    ir_builder *b = c->b;
    ir_value sum = with_float(c, MAP_MUL, element(b, y, axis, first), weights[0]);
    for (int i = 1; i < 3; i++) sum = plus(b, sum, with_float(c, MAP_MUL, element(b, y, axis, first + i), weights[i]));
    return sum;
}

static ir_value evenly_spaced_gradient(aten_call *c, ir_value y, int axis, double spacing, int64_t edge_order) {
    ir_builder *b = c->b;
    ir_value central = minus(b, trimmed(b, y, axis, 2, 0), trimmed(b, y, axis, 0, 2));
    ir_value parts[] = {
        edge_order == 1 ? one_sided(c, y, axis, 0) : weighted(c, y, axis, 0, (double[]){-1.5, 2, -0.5}),
        with_float(c, MAP_DIV, central, 2),
        edge_order == 1 ? one_sided(c, y, axis, -2) : weighted(c, y, axis, -3, (double[]){0.5, -2, 1.5}),
    };
    return with_float(c, MAP_DIV, ir_concat(b, parts, COUNT_OF(parts), axis), spacing);
}

typedef enum parabola_point { AT_FIRST, AT_MIDDLE, AT_LAST } parabola_point;

/* Fits a parabola through each three neighbouring points, and gives its slope at the one that `point` names. `widths`
 * are the distances between neighbours. */
static ir_value parabola_slopes(aten_call *c, ir_value y, ir_value widths, int axis, parabola_point point) {
    ir_builder *b = c->b;
    ir_value left = trimmed(b, widths, axis, 0, 1), right = trimmed(b, widths, axis, 1, 0);
    ir_value span = plus(b, left, right);
    ir_value denominators[] = {times(b, left, span), times(b, left, right), times(b, right, span)};
    ir_value numerators[3];
    if (point == AT_FIRST) {
        numerators[0] = scaled(b, plus(b, scaled(b, left, 2), right), -1);
        numerators[1] = span;
        numerators[2] = scaled(b, left, -1);
    } else if (point == AT_MIDDLE) {
        numerators[0] = scaled(b, right, -1);
        numerators[1] = minus(b, right, left);
        numerators[2] = left;
    } else {
        numerators[0] = right;
        numerators[1] = scaled(b, span, -1);
        numerators[2] = plus(b, scaled(b, right, 2), left);
    }
    ir_value sum = NULL;
    for (int i = 0; i < 3; i++) {
        ir_value weight = divide(b, floating(c, numerators[i]), floating(c, denominators[i]));
        ir_value term = promoted(b, MAP_MUL, weight, trimmed(b, y, axis, i, 2 - i));
        sum = sum ? plus(b, sum, term) : term;
    }
    return sum;
}

static ir_value unevenly_spaced_gradient(aten_call *c, ir_value y, int axis, ir_value x, int64_t edge_order) {
    ir_builder *b = c->b;
    ir_value widths = pairwise(b, MAP_SUB, along(b, x, axis, ir_rank(y)), axis);
    ir_value parts[] = {NULL, parabola_slopes(c, y, widths, axis, AT_MIDDLE), NULL};
    if (edge_order == 1) {
        keel_dtype dtype = parts[1]->dtype;
        ir_value chords = divide(b, ir_cast(b, pairwise(b, MAP_SUB, y, axis), dtype), ir_cast(b, widths, dtype));
        parts[0] = element(b, chords, axis, 0);
        parts[2] = element(b, chords, axis, -1);
    } else {
        parts[0] = element(b, parabola_slopes(c, y, widths, axis, AT_FIRST), axis, 0);
        parts[2] = element(b, parabola_slopes(c, y, widths, axis, AT_LAST), axis, -1);
    }
    return ir_concat(b, parts, COUNT_OF(parts), axis);
}

static ir_value gradient_along(aten_call *c, ir_value y, int axis, const aten_value *spacing) {
    int64_t edge_order = aten_int_or(c, "edge_order", 1);
    if (!aten_require(c, edge_order == 1 || edge_order == 2, "edge_order must be 1 or 2")) return y;
    if (!aten_require(c, ir_dim(y, axis) > edge_order, "axis %d has too few elements", axis)) return y;
    ir_value x = aten_read_value(c, spacing);
    if (ir_rank(x) > 0) {
        aten_require(c, ir_rank(x) == 1 && ir_count(x) == ir_dim(y, axis), "the coordinates do not fit axis %d", axis);
        return unevenly_spaced_gradient(c, y, axis, x, edge_order);
    }
    if (ir_is_complex(x)) {
        ir_value slopes = evenly_spaced_gradient(c, y, axis, 1, edge_order);
        keel_dtype dtype = dtype_complex(slopes->dtype);
        return divide(c->b, ir_cast(c->b, slopes, dtype), ir_cast(c->b, x, dtype));
    }
    scalar step;
    if (!aten_demand(c, ir_cast(c->b, x, KEEL_FLOAT64), &step)) return y;
    return evenly_spaced_gradient(c, y, axis, step.f, edge_order);
}

static void lower_gradient(aten_call *c) {
    static const aten_value unit = {.kind = ATEN_INT, .i = 1};
    ir_value y = aten_read(c, "self");
    aten_ints axes = aten_has(c, "dim") ? aten_int_list(c, "dim") : (aten_ints){NULL, (size_t)ir_rank(y)};
    const aten_value *spacing = aten_has(c, "spacing?") ? aten_arg(c, "spacing?") : &unit;
    bool is_list = spacing->kind == ATEN_LIST;
    if (!aten_require(c, !is_list || spacing->count == axes.count, "expected a spacing for each axis")) return;
    for (size_t i = 0; i < axes.count; i++) {
        int axis = axes.items ? aten_wrap_axis(c, axes.items[i], ir_rank(y)) : (int)i;
        aten_return(c, gradient_along(c, y, axis, is_list ? &spacing->items[i] : spacing));
    }
}

#define WITH_POINTS "Tensor y, Tensor x, *, int dim=-1"
#define WITH_WIDTH "Tensor y, *, Scalar dx=1, int dim=-1"
#define GRADIENT(arguments) "Tensor self, *, " arguments ", int edge_order=1"

static const aten_row rows[] = {
    {"diff", "Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None", lower_diff, 0, 0},
    {"trapezoid.x trapz.x", WITH_POINTS, lower_trapezoid_with_points, TOTAL, 0},
    {"trapezoid.dx", WITH_WIDTH, lower_trapezoid, TOTAL, 0},
    {"trapz.dx", "Tensor y, *, float dx=1.0, int dim=-1", lower_trapezoid, TOTAL, 0},
    {"cumulative_trapezoid.x", WITH_POINTS, lower_trapezoid_with_points, CUMULATIVE, 0},
    {"cumulative_trapezoid.dx", WITH_WIDTH, lower_trapezoid, CUMULATIVE, 0},
    {"gradient.array", GRADIENT("int[] dim"), lower_gradient, 0, 0},
    {"gradient.scalarint", GRADIENT("Scalar? spacing=None, int? dim=None"), lower_gradient, 0, 0},
    {"gradient.scalararray", GRADIENT("Scalar spacing, int[] dim"), lower_gradient, 0, 0},
    {"gradient.scalarrayint gradient.tensorarrayint", GRADIENT("Tensor[] spacing, int? dim=None"), lower_gradient, 0,
     0},
    {"gradient.scalarrayarray gradient.tensorarray", GRADIENT("Tensor[] spacing, int[] dim"), lower_gradient, 0, 0},
};

const aten_family aten_calculus_family = {"calculus", rows, COUNT_OF(rows), .takes_complex = true};
