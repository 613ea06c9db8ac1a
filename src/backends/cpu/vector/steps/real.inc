/* The steps of one precision of real.h. The file that includes this lists the rest of its steps in OWN_STEPS. */
#include "backends/cpu/vector/steps/loops.h"

/* Within 1.25 ulp. A power of two keeps the squares in range. */
static KEEL_INLINE vreal hypotenuse(vreal a, vreal b) {
    real limit = BY_PRECISION(0x1p50f, 0x1p400), factor = BY_PRECISION(0x1p90f, 0x1p600);
    vreal size = vreal_abs(a) + vreal_abs(b), infinity = vreal_splat(INFINITY);
    vbits is_large = size > limit, is_small = size < 1 / limit;
    vreal up = vreal_splat(factor), down = vreal_splat(1 / factor), one = vreal_splat(1);
    vreal scale = vreal_select(is_large, down, vreal_select(is_small, up, one));
    vreal back = vreal_select(is_large, up, vreal_select(is_small, down, one));
    vreal x = a * scale, y = b * scale, root = vreal_sqrt(vreal_fma(x, x, y * y)) * back;
    return vreal_select((vreal_abs(a) == infinity) | (vreal_abs(b) == infinity), infinity, root);
}

static KEEL_INLINE vreal parts_swapped(vreal x) { return (vreal)vf32_swap_lanes((vf32)x, REAL_BITS / 32); }

static KEEL_INLINE vreal product_of_pairs(vreal a, vreal b) {
    static const real parities[] = {0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1};
    vbits is_real = vreal_load(parities) == 0;
    vreal swapped = parts_swapped(a), re = vreal_select(is_real, a, swapped), im = vreal_select(is_real, swapped, a);
    return re * b + vreal_negate_where(is_real, im * parts_swapped(b));
}

/* X(opcode, the step's name, operands, expression) */
#define ARITHMETIC(X)                             \
    X(MAP_ADD, step_add, 2, a + b)                \
    X(MAP_SUB, step_sub, 2, a - b)                \
    X(MAP_MUL, step_mul, 2, a *b)                 \
    X(MAP_DIV, step_div, 2, a / b)                \
    X(MAP_MAX, step_max, 2, vreal_max(a, b))      \
    X(MAP_MIN, step_min, 2, vreal_min(a, b))      \
    X(MAP_NEG, step_neg, 1, -a)                   \
    X(MAP_ABS, step_abs, 1, vreal_abs(a))         \
    X(MAP_FLOOR, step_floor, 1, vreal_floor(a))   \
    X(MAP_CEIL, step_ceil, 1, vreal_ceil(a))      \
    X(MAP_TRUNC, step_trunc, 1, vreal_trunc(a))   \
    X(MAP_ROUND, step_round, 1, vreal_round(a))   \
    X(MAP_SQRT, step_sqrt, 1, vreal_sqrt(a))      \
    X(MAP_HYPOT, step_hypot, 2, hypotenuse(a, b)) \
    X(MAP_COPYSIGN, step_copysign, 2, vreal_copysign(a, b))

/* Without a fused multiply-add, vectors of doubles gain too little on the C library. */
#if VF32_HAS_FMA || REAL_BITS == 32
#define ELEMENTARY(X)                                 \
    X(MAP_EXP, step_exp, 1, vreal_exp(a))             \
    X(MAP_EXP2, step_exp2, 1, vreal_exp2(a))          \
    X(MAP_EXPM1, step_expm1, 1, vreal_expm1(a))       \
    X(MAP_LOG, step_log, 1, vreal_log(a))             \
    X(MAP_LOG2, step_log2, 1, vreal_log2(a))          \
    X(MAP_LOG1P, step_log1p, 1, vreal_log1p(a))       \
    X(MAP_TANH, step_tanh, 1, vreal_tanh(a))          \
    X(MAP_SIGMOID, step_sigmoid, 1, vreal_sigmoid(a)) \
    X(MAP_ERF, step_erf, 1, vreal_erf(a))
#else
#define ELEMENTARY(X)
#endif

#if VF32_HAS_FMA
#define FUNCTIONS(X)                                             \
    X(MAP_FMOD, step_fmod, 2, truncated_remainder(a, b))         \
    X(MAP_REMAINDER, step_remainder, 2, floored_remainder(a, b)) \
    X(MAP_DIV_FLOOR, step_div_floor, 2, floored_quotient(a, b))  \
    X(MAP_POW, step_pow, 2, power(a, b))                         \
    X(MAP_LOG10, step_log10, 1, logarithm10(a))                  \
    X(MAP_TAN, step_tan, 1, tangent(a))                          \
    X(MAP_ASIN, step_asin, 1, arcsine(a))                        \
    X(MAP_ACOS, step_acos, 1, arccosine(a))                      \
    X(MAP_ATAN2, step_atan2, 2, arctangent2(a, b))               \
    X(MAP_SINH, step_sinh, 1, hyperbolic_sine(a))                \
    X(MAP_COSH, step_cosh, 1, hyperbolic_cosine(a))              \
    X(MAP_ASINH, step_asinh, 1, area_sine(a))                    \
    X(MAP_ACOSH, step_acosh, 1, area_cosine(a))                  \
    X(MAP_ATANH, step_atanh, 1, area_tangent(a))                 \
    X(MAP_ERFC, step_erfc, 1, complementary_erf(a))              \
    X(MAP_ERFINV, step_erfinv, 1, inverse_erf(a))
#else
#define FUNCTIONS(X)
#endif

#if VF32_HAS_FMA || REAL_BITS == 32
/* X(outer opcode, inner opcode, the step's name, operands, expression) */
#define PAIRS(X)                                                        \
    X(MAP_ADD, MAP_MUL, step_mul_add, 3, a *b + c)                      \
    X(MAP_ADD, MAP_ADD, step_add_add, 3, a + b + c)                     \
    X(MAP_MUL, MAP_ADD, step_add_mul, 3, (a + b) * c)                   \
    X(MAP_MUL, MAP_SUB, step_sub_mul, 3, (a - b) * c)                   \
    X(MAP_MUL, MAP_MUL, step_mul_mul, 3, a *b *c)                       \
    X(MAP_MIN, MAP_MAX, step_max_min, 3, vreal_min(vreal_max(a, b), c)) \
    X(MAP_MUL, MAP_SIGMOID, step_sigmoid_mul, 2, vreal_sigmoid(a) * b)
#else
#define PAIRS(X)
#endif

#define DEFINE(opcode, name, operands, expression) DEFINE_STEP(name, vreal, operands, expression)
#define DEFINE_PAIR(outer, inner, name, operands, expression) DEFINE_STEP(name, vreal, operands, expression)
ARITHMETIC(DEFINE)
ELEMENTARY(DEFINE)
FUNCTIONS(DEFINE)
OWN_STEPS(DEFINE)
PAIRS(DEFINE_PAIR)
DEFINE_STEP(step_complex_product, vreal, 2, product_of_pairs(a, b))
DEFINE_COMPARISON(step_eq, vreal, ==)
DEFINE_COMPARISON(step_ne, vreal, !=)
DEFINE_COMPARISON(step_lt, vreal, <)
DEFINE_COMPARISON(step_le, vreal, <=)

static step_function find(map_opcode opcode) {
#define CASE(its_opcode, name, ...) \
    case its_opcode: return name;
    switch (opcode) {
        ARITHMETIC(CASE)
        ELEMENTARY(CASE)
        FUNCTIONS(CASE)
        OWN_STEPS(CASE)
    case MAP_EQ: return step_eq;
    case MAP_NE: return step_ne;
    case MAP_LT: return step_lt;
    case MAP_LE: return step_le;
    default: return NULL;
    }
}

static step_function find_pair(map_opcode outer, map_opcode inner) {
#define TRY_PAIR(its_outer, its_inner, name, ...) \
    if (outer == (its_outer) && inner == (its_inner)) return name;
    (void)outer, (void)inner;
    PAIRS(TRY_PAIR)
    return NULL;
}
