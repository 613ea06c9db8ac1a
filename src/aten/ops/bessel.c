/* Bessel functions of order 0 and 1. Each uses its power series near zero, and Hankel's expansion beyond a limit. The
 * limit is where the series' cancellation error equals the expansion's truncation error. K's series cancels too soon
 * for that, so an integral bridges the gap. The relative error is about 1e-14 for I and K, and the error about 1e-11
 * for J and Y. */
#include <math.h>

#include "aten/ops/special.h"

#define EULER_GAMMA 0.57721566490153286061

enum { SERIES_TERMS = 40, HANKEL_TERMS = 20, INTEGRAL_TERMS = 25 };
enum { I_LIMIT = 18, K_SERIES_LIMIT = 2, K_LIMIT = 18, J_Y_LIMIT = 13 };

/* The sign of x^2 in the series: the ordinary functions oscillate, and the modified ones do not. */
typedef enum bessel_type { ORDINARY = -1, MODIFIED = 1 } bessel_type;

/* J or I. With `has_digammas`, each term also has the factor psi(k + 1) + psi(k + order + 1), for Y and K. */
static ir_value power_series(ir_builder *b, ir_value x, int order, bessel_type type, bool has_digammas) {
    double coefficients[SERIES_TERMS];
    double term = 1, digammas = order - 2 * EULER_GAMMA;
    for (int k = 0; k < SERIES_TERMS; k++) {
        coefficients[k] = has_digammas ? term * digammas : term;
        term /= (k + 1) * (k + 1 + order);
        digammas += 1.0 / (k + 1) + 1.0 / (k + 1 + order);
    }
    ir_value sum = aten_polynomial(b, scaled(b, squared(b, x), type / 4.0), coefficients, SERIES_TERMS);
    return order == 0 ? sum : times(b, sum, scaled(b, x, 0.5));
}

/* -pi/2 Y, or (-1)^order K. */
static ir_value logarithmic_series(ir_builder *b, ir_value x, int order, bessel_type type) {
    ir_value first_kind = power_series(b, x, order, type, false);
    ir_value sum = minus(b, scaled(b, power_series(b, x, order, type, true), 0.5),
                         times(b, ir_map1(b, MAP_LOG, scaled(b, x, 0.5)), first_kind));
    if (order == 1) sum = plus(b, sum, ir_map_from(b, MAP_DIV, -type, x));
    return replaced(b, sum, ir_map_with(b, MAP_EQ, x, 0), order == 1 && type == MODIFIED ? -INFINITY : INFINITY);
}

/* A polynomial in t whose coefficients are every `step`th of Hankel's, from `first` on. */
static ir_value hankel_series(ir_builder *b, ir_value t, double order, int first, int step) {
    double coefficients[HANKEL_TERMS];
    double term = 1;
    int count = 0;
    for (int k = 0; k < HANKEL_TERMS; k++) {
        if (k % step == first) coefficients[count++] = term;
        term *= (4.0 * order * order - (2 * k + 1) * (2 * k + 1)) / (8 * (k + 1));
    }
    return aten_polynomial(b, t, coefficients, count);
}

static ir_value over_root(ir_builder *b, ir_value y, ir_value x, double factor) {
    return divide(b, y, ir_map1(b, MAP_SQRT, scaled(b, x, factor)));
}

static ir_value split_at(ir_builder *b, ir_value x, double limit, ir_value near, ir_value far) {
    return ir_where(b, ir_map_with(b, MAP_GT, x, limit), far, near);
}

/* Order 1 of the first kind is an odd function. */
static ir_value with_parity(ir_builder *b, ir_value y, ir_value x, int order) {
    return order == 0 ? y : times(b, y, ir_map_from(b, MAP_COPYSIGN, 1, x));
}

ir_value aten_scaled_bessel_i(ir_builder *b, ir_value x, int order) {
    ir_value size = magnitude(b, x);
    ir_value near = times(b, power_series(b, size, order, MODIFIED, false), exp_neg(b, size));
    ir_value far = over_root(b, hankel_series(b, ir_map_from(b, MAP_DIV, -1, size), order, 0, 1), size, 2 * PI);
    return with_parity(b, split_at(b, size, I_LIMIT, near, far), x, order);
}

/* e^x K is the integral of exp(-x (cosh t - 1)) cosh(order t) over t > 0. Between K's two limits, the trapezoidal rule
 * with this step is exact to rounding. */
static ir_value scaled_k_integral(ir_builder *b, ir_value x, double order) {
    const double step = 0.16;
    ir_value sum = ir_float(b, x->dtype, step / 2);
    for (int k = 1; k < INTEGRAL_TERMS; k++) {
        double t = k * step, half = sinh(t / 2);
        sum = plus(b, sum, scaled(b, exp_neg(b, scaled(b, x, 2 * half * half)), step * cosh(order * t)));
    }
    return sum;
}

static ir_value scaled_k_beyond_series(ir_builder *b, ir_value x, double order) {
    ir_value far = over_root(b, hankel_series(b, reciprocal(b, x), order, 0, 1), x, 2 / PI);
    return split_at(b, x, K_LIMIT, scaled_k_integral(b, x, order), far);
}

static ir_value scaled_bessel_k(ir_builder *b, ir_value x, int order) {
    ir_value near = scaled(b, logarithmic_series(b, x, order, MODIFIED), order == 0 ? 1 : -1);
    return split_at(b, x, K_SERIES_LIMIT, times(b, near, ir_map1(b, MAP_EXP, x)), scaled_k_beyond_series(b, x, order));
}

/* J for large x. Y is the same wave, lagging by a quarter of a turn. */
static ir_value wave(ir_builder *b, ir_value x, double order, double lag) {
    ir_value t = ir_map_from(b, MAP_DIV, -1, squared(b, x));
    ir_value phase = shifted(b, x, -(order * PI / 2 + PI / 4 + lag));
    ir_value even = times(b, hankel_series(b, t, order, 0, 2), ir_map1(b, MAP_COS, phase));
    ir_value odd = times(b, divide(b, hankel_series(b, t, order, 1, 2), x), ir_map1(b, MAP_SIN, phase));
    return over_root(b, minus(b, even, odd), x, PI / 2);
}

/* In each of these the variant is the order. */

static void lower_scaled_i(aten_call *c) {
    aten_return_real(c, aten_scaled_bessel_i(c->b, aten_read_precise(c, "self"), c->variant));
}

static void lower_i(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_precise(c, "self");
    aten_return_real(c, times(b, aten_scaled_bessel_i(b, x, c->variant), ir_map1(b, MAP_EXP, magnitude(b, x))));
}

static void lower_scaled_k(aten_call *c) {
    aten_return_real(c, scaled_bessel_k(c->b, aten_read_precise(c, "x"), c->variant));
}

static void lower_k(aten_call *c) {
    ir_value x = aten_read_precise(c, "self");
    aten_return_real(c, times(c->b, scaled_bessel_k(c->b, x, c->variant), exp_neg(c->b, x)));
}

static void lower_j(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_precise(c, "self"), size = magnitude(b, x);
    ir_value near = power_series(b, size, c->variant, ORDINARY, false);
    aten_return_real(c,
                     with_parity(b, split_at(b, size, J_Y_LIMIT, near, wave(b, size, c->variant, 0)), x, c->variant));
}

static void lower_y(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_precise(c, "self");
    ir_value near = scaled(b, logarithmic_series(b, x, c->variant, ORDINARY), -2 / PI);
    aten_return_real(c, split_at(b, x, J_Y_LIMIT, near, wave(b, x, c->variant, PI / 2)));
}

static void lower_spherical_j0(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_real(c, "x");
    ir_value y = replaced(b, divide(b, ir_map1(b, MAP_SIN, x), x), ir_map_with(b, MAP_EQ, x, 0), 1);
    aten_return_real(c, replaced(b, y, is_infinite(b, x), 0));
}

/* One of the two solutions of y'' = x y, as a series in x^3. With `first_power` 0 it is the solution that starts
 * with 1. With 1 it is the solution that starts with x, divided by x. */
static ir_value airy_series(ir_builder *b, ir_value cube, int first_power) {
    double coefficients[SERIES_TERMS] = {1};
    for (int k = 1; k < SERIES_TERMS; k++) {
        coefficients[k] = coefficients[k - 1] / ((3 * k + first_power) * (3 * k + first_power - 1));
    }
    return aten_polynomial(b, cube, coefficients, SERIES_TERMS);
}

/* Away from zero, Ai is made of Bessel functions of order 1/3, at 2/3 |x|^(3/2). */
static void lower_airy_ai(aten_call *c) {
    const double value_at_0 = 0.35502805388781723926, slope_at_0 = -0.25881940379280679840;
    ir_builder *b = c->b;
    ir_value x = aten_read_precise(c, "x"), cube = times(b, squared(b, x), x),
             root = ir_map1(b, MAP_SQRT, magnitude(b, x));
    ir_value z = scaled(b, times(b, magnitude(b, x), root), 2.0 / 3);
    ir_value near = plus(b, scaled(b, airy_series(b, cube, 0), value_at_0),
                         times(b, airy_series(b, cube, 1), scaled(b, x, slope_at_0)));
    ir_value falling = scaled(b, times(b, scaled_k_beyond_series(b, z, 1.0 / 3), exp_neg(b, z)), 1 / (PI * sqrt(3)));
    ir_value waving = scaled(b, wave(b, z, 1.0 / 3, -PI / 6), 1 / sqrt(3));
    ir_value y =
        ir_where(b, ir_map_with(b, MAP_GT, x, 0), split_at(b, z, K_SERIES_LIMIT, near, times(b, root, falling)),
                 split_at(b, z, J_Y_LIMIT, near, times(b, root, waving)));
    aten_return_real(c, y);
}

static const aten_row rows[] = {
    {"i0 special_i0 special_modified_bessel_i0", "Tensor self", lower_i, 0, ATEN_POINTWISE},
    {"special_i1 special_modified_bessel_i1", "Tensor self", lower_i, 1, ATEN_POINTWISE},
    {"special_i0e", "Tensor self", lower_scaled_i, 0, ATEN_POINTWISE},
    {"special_i1e", "Tensor self", lower_scaled_i, 1, ATEN_POINTWISE},
    {"special_modified_bessel_k0", "Tensor self", lower_k, 0, ATEN_POINTWISE},
    {"special_modified_bessel_k1", "Tensor self", lower_k, 1, ATEN_POINTWISE},
    {"special_scaled_modified_bessel_k0", "Tensor x", lower_scaled_k, 0, ATEN_POINTWISE},
    {"special_scaled_modified_bessel_k1", "Tensor x", lower_scaled_k, 1, ATEN_POINTWISE},
    {"special_bessel_j0", "Tensor self", lower_j, 0, ATEN_POINTWISE},
    {"special_bessel_j1", "Tensor self", lower_j, 1, ATEN_POINTWISE},
    {"special_bessel_y0", "Tensor self", lower_y, 0, ATEN_POINTWISE},
    {"special_bessel_y1", "Tensor self", lower_y, 1, ATEN_POINTWISE},
    {"special_airy_ai", "Tensor x", lower_airy_ai, 0, ATEN_POINTWISE},
    {"special_spherical_bessel_j0", "Tensor x", lower_spherical_j0, 0, ATEN_POINTWISE},
};

const aten_family aten_bessel_family = {"bessel", rows, COUNT_OF(rows)};
