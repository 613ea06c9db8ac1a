/* The functions of torch.special that are not opcodes, apart from Bessel functions and orthogonal polynomials. */
#include "aten/ops/special.h"

/* Each dimension of mvlgamma adds a few nodes. */
#define MAX_GAMMA_DIMENSION 1024

static ir_value logarithm(ir_builder *b, ir_value x) { return ir_map1(b, MAP_LOG, x); }
static ir_value is_zero(ir_builder *b, ir_value x) { return ir_map_with(b, MAP_EQ, x, 0); }
static ir_value is_whole(ir_builder *b, ir_value x) { return ir_map2(b, MAP_EQ, x, ir_map1(b, MAP_FLOOR, x)); }

static void lower_sinc(aten_call *c) { aten_return_real(c, aten_sinc(c->b, aten_read_real(c, "self"))); }

/* PyTorch rounds each step to the result's dtype. */
static void lower_logit(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_operand(c, "self", aten_floating(c, aten_dtype_of(c, "self")));
    double margin = aten_float_or(c, "eps", -1);
    if (margin >= 0) {
        ir_value low = ir_float(b, x->dtype, margin);
        x = ir_where(b, ir_map2(b, MAP_LT, x, low), low, ir_map2(b, MAP_MIN, x, ir_map_from(b, MAP_SUB, 1, low)));
    }
    aten_return(c, logarithm(b, divide(b, x, ir_map_from(b, MAP_SUB, 1, x))));
}

/* The variant is the opcode of the logarithm: MAP_LOG or MAP_LOG1P. */
static void lower_xlogy(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_floating(c, aten_promote(c, "self", "other"));
    ir_value x = aten_widened(c, "self", dtype), y = aten_widened(c, "other", dtype);
    ir_value product = times(b, x, ir_map1(b, (map_opcode)c->variant, y));
    aten_return_as(c, replaced(b, product, both(b, is_zero(b, x), ir_map2(b, MAP_EQ, y, y)), 0), dtype);
}

static void lower_entr(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_real(c, "self");
    ir_value entropy = replaced(b, ir_map1(b, MAP_NEG, times(b, x, logarithm(b, x))), is_zero(b, x), 0);
    aten_return_real(c, replaced(b, entropy, ir_map_with(b, MAP_LT, x, 0), -INFINITY));
}

/* ---- The normal distribution ---- */

/* exp(x^2) erfc(x). Past 25, where erfc is about to underflow, the asymptotic series is exact to float64. */
static ir_value erfcx(ir_builder *b, ir_value x) {
    static const double double_factorials[] = {1, 1, 3, 15, 105, 945, 10395, 135135};
    ir_value square = squared(b, x);
    ir_value near = times(b, ir_map1(b, MAP_EXP, square), ir_map1(b, MAP_ERFC, x));
    ir_value series =
        aten_polynomial(b, ir_map_from(b, MAP_DIV, -0.5, square), double_factorials, COUNT_OF(double_factorials));
    return ir_where(b, ir_map_with(b, MAP_GT, x, 25), divide(b, scaled(b, series, 1 / sqrt(PI)), x), near);
}

static ir_value log_ndtr(ir_builder *b, ir_value x) {
    ir_value t = scaled(b, x, SQRT_HALF);
    ir_value tail = minus(b, logarithm(b, scaled(b, erfcx(b, ir_map1(b, MAP_NEG, t)), 0.5)), squared(b, t));
    ir_value body = ir_map1(b, MAP_LOG1P, scaled(b, ir_map1(b, MAP_ERFC, t), -0.5));
    return ir_where(b, ir_map_with(b, MAP_LT, x, -1), tail, body);
}

static void lower_erfcx(aten_call *c) { aten_return_real(c, erfcx(c->b, aten_read_precise(c, "self"))); }
static void lower_log_ndtr(aten_call *c) { aten_return_real(c, log_ndtr(c->b, aten_read_precise(c, "self"))); }

static void lower_ndtr(aten_call *c) {
    ir_builder *b = c->b;
    ir_value t = scaled(b, aten_read_real(c, "self"), -SQRT_HALF);
    aten_return_real(c, scaled(b, ir_map1(b, MAP_ERFC, t), 0.5));
}

/* erfinv(2p - 1) loses the digits of a small p. So the lower tail starts from the asymptote, and takes Newton steps on
 * log_ndtr. */
static void lower_ndtri(aten_call *c) {
    enum { NEWTON_STEPS = 3 };
    ir_builder *b = c->b;
    ir_value p = aten_read_precise(c, "self"), log_p = logarithm(b, p);
    ir_value tail = minus(b, scaled(b, log_p, -2), logarithm(b, scaled(b, log_p, -4 * PI)));
    tail = ir_map1(b, MAP_NEG, ir_map1(b, MAP_SQRT, tail));
    for (int step = 0; step < NEWTON_STEPS; step++) {
        ir_value inverse_slope = scaled(b, erfcx(b, scaled(b, tail, -SQRT_HALF)), sqrt(PI / 2));
        tail = minus(b, tail, times(b, minus(b, log_ndtr(b, tail), log_p), inverse_slope));
    }
    ir_value body = scaled(b, ir_map1(b, MAP_ERFINV, shifted(b, scaled(b, p, 2), -1)), 1 / SQRT_HALF);
    ir_value is_small = both(b, ir_map_with(b, MAP_NE, p, 0), ir_map_with(b, MAP_LT, p, 1e-4));
    aten_return_real(c, ir_where(b, is_small, tail, body));
}

/* ---- Gamma and zeta ---- */

static void lower_mvlgamma(aten_call *c) {
    ir_builder *b = c->b;
    int64_t p = aten_int(c, "p");
    if (p > MAX_GAMMA_DIMENSION) aten_unsupported(c, "p is over %d", MAX_GAMMA_DIMENSION);
    if (!aten_require(c, p >= 1, "p must be at least 1")) return;
    keel_dtype dtype = aten_floating(c, aten_dtype_of(c, "self"));
    ir_value x = aten_operand(c, "self", dtype);
    ir_value sum = widened(b, ir_map1(b, MAP_LGAMMA, x));
    for (int64_t i = 1; i < p; i++) {
        sum = plus(b, sum, widened(b, ir_map1(b, MAP_LGAMMA, shifted(b, x, (double)i / -2))));
    }
    aten_return(c, shifted(b, ir_cast(b, sum, dtype), (double)(p * (p - 1)) / 4 * log(PI)));
}

/* The sum of (q + k)^-s over k >= 0, for s > 1 and q > 0: ten terms, then the Euler-Maclaurin formula. */
static ir_value positive_zeta(ir_builder *b, ir_value s, ir_value q) {
    enum { DIRECT_TERMS = 10 };
    static const double bernoulli[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
    ir_value exponent = ir_map1(b, MAP_NEG, s);
    ir_value sum = ir_map2(b, MAP_POW, q, exponent);
    for (int k = 1; k < DIRECT_TERMS; k++) sum = plus(b, sum, ir_map2(b, MAP_POW, shifted(b, q, k), exponent));

    ir_value w = shifted(b, q, DIRECT_TERMS), next = ir_map2(b, MAP_POW, w, exponent);
    ir_value corrections = ir_float(b, KEEL_FLOAT64, 0.5), factor = scaled(b, divide(b, s, w), 0.5);
    for (int j = 1; j <= (int)COUNT_OF(bernoulli); j++) {
        corrections = plus(b, corrections, scaled(b, factor, bernoulli[j - 1]));
        ir_value rise = times(b, shifted(b, s, 2 * j - 1), shifted(b, s, 2 * j));
        factor = times(b, factor, divide(b, rise, scaled(b, squared(b, w), (2 * j + 1) * (2 * j + 2))));
    }
    ir_value integral = divide(b, ir_map2(b, MAP_POW, w, shifted(b, exponent, 1)), shifted(b, s, -1));
    return plus(b, plus(b, sum, integral), replaced(b, times(b, next, corrections), is_zero(b, next), 0));
}

/* For a negative q, the terms with a negative base are a difference of two such sums, mirrored. */
static ir_value zeta(ir_builder *b, ir_value s, ir_value q) {
    ir_value is_mirrored = ir_map_with(b, MAP_LE, q, 0);
    ir_value first_positive = ir_where(b, is_mirrored, minus(b, q, ir_map1(b, MAP_FLOOR, q)), q);
    ir_value sum = positive_zeta(b, s, first_positive);
    ir_value mirrored = minus(b, positive_zeta(b, s, minus(b, ir_map1(b, MAP_CEIL, q), q)),
                              positive_zeta(b, s, ir_map_from(b, MAP_SUB, 1, q)));
    mirrored = plus(b, sum, times(b, ir_map_from(b, MAP_POW, -1, s), mirrored));
    sum = ir_where(b, is_mirrored, replaced(b, mirrored, is_whole(b, q), INFINITY), sum);
    /* Where an infinite argument makes every term vanish, PyTorch gives NaN. */
    sum = replaced(b, sum, both(b, is_zero(b, sum), is_infinite(b, plus(b, s, q))), NAN);
    return replaced(b, replaced(b, sum, ir_map_with(b, MAP_EQ, s, 1), INFINITY), ir_map_with(b, MAP_LT, s, 1), NAN);
}

static void lower_zeta(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_floating(c, aten_promote(c, "self", "other"));
    ir_value s = ir_cast(b, aten_operand(c, "self", dtype), KEEL_FLOAT64),
             q = ir_cast(b, aten_operand(c, "other", dtype), KEEL_FLOAT64);
    aten_return_as(c, zeta(b, s, q), dtype);
}

/* Below 1/2 this uses the reflection formula. The sine has the input's precision, as in PyTorch, which keeps the poles
 * finite. */
static ir_value trigamma(ir_builder *b, ir_value x) {
    ir_value precise = ir_cast(b, x, KEEL_FLOAT64);
    ir_value is_reflected = ir_map_with(b, MAP_LT, x, 0.5);
    ir_value q = ir_where(b, is_reflected, ir_map_from(b, MAP_SUB, 1, precise), precise);
    ir_value sum = ir_cast(b, positive_zeta(b, ir_float(b, KEEL_FLOAT64, 2), q), x->dtype);
    ir_value pole = ir_map_from(b, MAP_DIV, PI * PI, squared(b, ir_map1(b, MAP_SIN, scaled(b, x, PI))));
    return ir_where(b, is_reflected, minus(b, pole, sum), sum);
}

static void lower_polygamma(aten_call *c) {
    ir_builder *b = c->b;
    int64_t n = aten_int(c, "n");
    if (!aten_require(c, n >= 0, "n cannot be negative")) return;
    keel_dtype dtype = aten_floating(c, aten_dtype_of(c, "self"));
    ir_value x = aten_widened(c, "self", dtype);
    if (n <= 1) {
        aten_return_as(c, n == 0 ? ir_map1(b, MAP_DIGAMMA, x) : trigamma(b, x), dtype);
        return;
    }
    ir_value sum = zeta(b, ir_float(b, KEEL_FLOAT64, (double)n + 1), ir_cast(b, x, KEEL_FLOAT64));
    aten_return_as(c, scaled(b, sum, (n % 2 ? 1 : -1) * tgamma((double)n + 1)), dtype);
}

/* The variant is the opcode. */
static void lower_igamma(aten_call *c) {
    keel_dtype dtype = aten_promote(c, "self", "other");
    aten_require(c, dtype_is_float(dtype), "expected a floating-point tensor, but got %s", keel_dtype_name(dtype));
    ir_value a = aten_operand(c, "self", dtype);
    aten_return(c, ir_map2(c->b, (map_opcode)c->variant, a, aten_operand(c, "other", dtype)));
}

#define UNARY "Tensor self"
#define BINARY "Tensor self, Tensor other"

static const aten_row rows[] = {
    {"sinc special_sinc", UNARY, lower_sinc, 0, COMPLEX_POINTWISE},
    {"logit special_logit", UNARY ", float? eps=None", lower_logit, 0, ATEN_POINTWISE},
    {"xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other special_xlogy special_xlogy.self_scalar "
     "special_xlogy.other_scalar",
     BINARY, lower_xlogy, MAP_LOG, ATEN_POINTWISE},
    {"special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar", BINARY, lower_xlogy, MAP_LOG1P,
     ATEN_POINTWISE},
    {"special_entr", UNARY, lower_entr, 0, ATEN_POINTWISE},
    {"special_erfcx", UNARY, lower_erfcx, 0, ATEN_POINTWISE},
    {"special_ndtr", UNARY, lower_ndtr, 0, ATEN_POINTWISE},
    {"special_log_ndtr", UNARY, lower_log_ndtr, 0, ATEN_POINTWISE},
    {"special_ndtri", UNARY, lower_ndtri, 0, ATEN_POINTWISE},
    {"mvlgamma special_multigammaln", UNARY ", int p", lower_mvlgamma, 0, ATEN_POINTWISE},
    {"special_zeta special_zeta.self_scalar special_zeta.other_scalar", BINARY, lower_zeta, 0, ATEN_POINTWISE},
    {"igamma special_gammainc", BINARY, lower_igamma, MAP_IGAMMA, ATEN_POINTWISE},
    {"igammac special_gammaincc", BINARY, lower_igamma, MAP_IGAMMAC, ATEN_POINTWISE},
    {"polygamma special_polygamma", "int n, Tensor self", lower_polygamma, 0, ATEN_POINTWISE},
};

const aten_family aten_special_family = {"special", rows, COUNT_OF(rows)};
