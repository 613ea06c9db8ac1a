/* Elementary functions on vectors of doubles, for `*.isa.c` files.
 *
 * As in elementary.h, each bound is in ulp, for any argument and on every instruction set, and NaN, the infinities and
 * signed zeros give what C's functions give. The polynomials are minimax fits, lowest order first. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ELEMENTARY64_H
#define KEEL_BACKENDS_CPU_VECTOR_ELEMENTARY64_H

#include "backends/cpu/simd/wide.h"

#define LOG2_E_64 1.4426950408889634

/* ln 2 in two parts. The first has few bits, so that its product with any exponent is exact. */
#define LN2_HIGH_64 0x1.62e42feep-1
#define LN2_LOW_64 1.9082149292705877e-10

/* The coefficients `gap` apart from the one at `first`, by Horner's rule. */
static KEEL_INLINE vf64 vf64_horner(vf64 x, const double *coefficients, int count, int first, int gap) {
    int last = first + (count - 1 - first) / gap * gap;
    vf64 sum = vf64_splat(coefficients[last]);
    KEEL_UNROLL
    for (int i = last - gap; i >= first; i -= gap) sum = vf64_fma(sum, x, vf64_splat(coefficients[i]));
    return sum;
}

/* For at least three coefficients. The processor can overlap the sums of the even and of the odd ones. */
static KEEL_INLINE vf64 vf64_polynomial(vf64 x, const double *coefficients, int count) {
    vf64 square = x * x;
    vf64 odd = vf64_horner(square, coefficients, count, 1, 2), even = vf64_horner(square, coefficients, count, 2, 2);
    return vf64_fma(vf64_fma(even, x, odd), x, vf64_splat(coefficients[0]));
}

/* ---- Exponentials ---- */

/* (e^r - 1 - r) / r^2, for |r| up to ln(2) / 2. */
static KEEL_INLINE vf64 vf64_exp_curvature(vf64 r) {
    static const double terms[] = {0.5,
                                   0.16666666666666677,
                                   0.041666666666666685,
                                   0.008333333333321428,
                                   0.0013888888888872954,
                                   0.00019841269886633413,
                                   2.480158735040875e-05,
                                   2.7557243700024223e-06,
                                   2.7557250425761936e-07,
                                   2.510921526773326e-08,
                                   2.092228579331466e-09};
    return vf64_polynomial(r, terms, COUNT_OF(terms));
}

/* e^x as 2^n * (1 + excess). */
typedef struct exp_parts64 {
    vf64 n, excess;
} exp_parts64;

/* For |x| up to 1400. */
static KEEL_INLINE exp_parts64 vf64_exp_split(vf64 x) {
    vf64 n = vf64_fma(x, vf64_splat(LOG2_E_64), vf64_splat(VF64_ROUNDING)) - VF64_ROUNDING;
    vf64 r = vf64_fnma(n, vf64_splat(LN2_LOW_64), vf64_fnma(n, vf64_splat(LN2_HIGH_64), x));
    return (exp_parts64){n, vf64_fma(r * r, vf64_exp_curvature(r), r)};
}

/* 1.5 ulp. Results of 0, which masks make common, do not come from an underflow: that is slow on Intel. */
static KEEL_INLINE vf64 vf64_exp(vf64 x) {
    vi64 vanishes = x < -746.0;
    exp_parts64 parts = vf64_exp_split((vf64)(~vanishes & (vi64)vf64_at_most(x, vf64_splat(710))));
    return (vf64)(~vanishes & (vi64)vf64_scale(parts.excess + 1.0, parts.n));
}

/* 1.5 ulp, and exact for whole x. */
static KEEL_INLINE vf64 vf64_exp2(vf64 x) {
    x = vf64_clamp(x, -1076, 1025);
    vf64 n = (x + VF64_ROUNDING) - VF64_ROUNDING, r = (x - n) * (LN2_HIGH_64 + LN2_LOW_64);
    return vf64_scale(vf64_fma(r * r, vf64_exp_curvature(r), r) + 1.0, n);
}

/* e^x - 1 for |x| up to 700, but for the sign of a zero. */
static KEEL_INLINE vf64 vf64_expm1_moderate(vf64 x) {
    exp_parts64 parts = vf64_exp_split(x);
    vf64 power = vf64_power_of_two(parts.n);
    return vf64_fma(power, parts.excess, power - 1.0);
}

/* 2.5 ulp. */
static KEEL_INLINE vf64 vf64_expm1(vf64 x) {
    exp_parts64 parts = vf64_exp_split(vf64_clamp(x, -40, 710));
    /* Halved, because 2^1024 overflows before the result does. */
    vf64 half_power = vf64_power_of_two(parts.n - 1.0), half = vf64_fma(half_power, parts.excess, half_power - 0.5);
    return vf64_copysign(vf64_select(parts.n == 0.0, parts.excess, half + half), x);
}

/* 3 ulp. */
static KEEL_INLINE vf64 vf64_tanh(vf64 x) {
    vf64 expm1 = vf64_expm1_moderate(2.0 * vf64_at_most(vf64_abs(x), vf64_splat(20)));
    return vf64_copysign(expm1 / (expm1 + 2.0), x);
}

/* 4 ulp. As in PyTorch, it is 0 below -709.78, where e^-x overflows. */
static KEEL_INLINE vf64 vf64_sigmoid(vf64 x) {
    exp_parts64 parts = vf64_exp_split(vf64_clamp(-x, -40, 710));
    vf64 two = vf64_splat(2), half_power = vf64_power_of_two(parts.n - 1.0);
    return 1.0 / vf64_fma(vf64_fma(parts.excess, two, two), half_power, vf64_splat(1));
}

/* 4 ulp. */
static KEEL_INLINE vf64 vf64_erf(vf64 x) {
    /* -ln(erfc(t)) / t up to 6, fitted more loosely where erfc is small. */
    static const double terms[] = {
        1.1283791670955126,      0.636619772367611,       0.10277260329983266,     -0.01912844695532532,
        -0.00020919533976934508, 0.0016962113997980022,   -0.0005901512228030205,  2.597054224434581e-05,
        6.425167222340752e-05,   -2.9252378420336635e-05, 2.695553010848252e-06,   3.6737997607053725e-06,
        -2.522370376531932e-06,  9.153558956393294e-07,   -2.0637635029517883e-07, 2.1642030875360683e-08,
        3.5295258831499048e-09,  -2.104151684612739e-09,  4.861807076796708e-10,   -6.913074200835124e-11,
        6.277948736158665e-12,   -3.3675463019495976e-13, 8.165615017729888e-15};
    vf64 t = vf64_at_most(vf64_abs(x), vf64_splat(6));
    return vf64_copysign(vf64_expm1_moderate(-t * vf64_polynomial(t, terms, COUNT_OF(terms))), x);
}

/* ---- Logarithms ---- */

/* ln(x) as n * ln(2) + leading + trailing. */
typedef struct log_parts64 {
    vf64 n, leading, trailing;
} log_parts64;

/* A positive normal x as 2^n * (1 + leading), with the second factor between sqrt(1/2) and sqrt(2). */
static KEEL_INLINE log_parts64 vf64_mantissa_split(vf64 x) {
    vu64 lowest = (vu64)vf64_splat(0.7071067811865476), shifted = (vu64)x + ((vu64)vf64_splat(1) - lowest);
    vf64 n = (vf64)(shifted >> 52 | (vu64)vf64_splat(0x1p52)) - (0x1p52 + 1023);
    return (log_parts64){n, (vf64)((shifted & (UINT64_MAX >> 12)) + lowest) - 1.0};
}

/* For a positive finite x. With s = f / (2 + f), ln(1 + f) is 2 atanh(s), and 2 s is f - s f. */
static KEEL_INLINE log_parts64 vf64_log_split(vf64 x) {
    static const double terms[] = {0.6666666666666735,  0.39999999999410624, 0.2857142874320472, 0.22222198494425702,
                                   0.18183568260416955, 0.15313952292810595, 0.14796919741055511};
    vi64 denormal = x < 0x1p-1022;
    log_parts64 parts = vf64_mantissa_split(vf64_select(denormal, x * 0x1p54, x));
    vf64 f = parts.leading, s = f / (f + 2.0), square = s * s;
    parts.n -= (vf64)(denormal & (vi64)vf64_splat(54));
    parts.trailing = s * vf64_fma(square, vf64_polynomial(square, terms, COUNT_OF(terms)), -f);
    return parts;
}

static KEEL_INLINE vf64 vf64_log_join(log_parts64 parts) {
    vf64 small = vf64_fma(parts.n, vf64_splat(LN2_LOW_64), parts.trailing);
    return vf64_fma(parts.n, vf64_splat(LN2_HIGH_64), parts.leading + small);
}

/* Corrects the logarithm `y` where x is not positive and finite. */
static KEEL_INLINE vf64 vf64_log_edges(vf64 x, vf64 y) {
    y = vf64_select(x < vf64_splat(INFINITY), y, x);
    y = vf64_select(x == 0.0, vf64_splat(-INFINITY), y);
    return vf64_select(x < 0.0, vf64_splat(NAN), y);
}

/* 1.5 ulp. */
static KEEL_INLINE vf64 vf64_log(vf64 x) { return vf64_log_edges(x, vf64_log_join(vf64_log_split(x))); }

/* 2.5 ulp, and exact for powers of two. */
static KEEL_INLINE vf64 vf64_log2(vf64 x) {
    log_parts64 parts = vf64_log_split(x);
    return vf64_log_edges(x, vf64_fma(parts.leading + parts.trailing, vf64_splat(LOG2_E_64), parts.n));
}

/* 2 ulp. */
static KEEL_INLINE vf64 vf64_log1p(vf64 x) {
    vf64 sum = x + 1.0;
    log_parts64 parts = vf64_log_split(sum);
    parts.trailing += (x - (sum - 1.0)) / sum;
    return vf64_copysign(vf64_log_edges(sum, vf64_log_join(parts)), x);
}

#endif
