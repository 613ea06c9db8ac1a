/* Elementary functions of one tensor. */
#include <float.h>

#include "aten/ops/formula.h"

static void lower_unary(aten_call *c) { aten_return(c, ir_map1(c->b, (map_opcode)c->variant, aten_read(c, "self"))); }

static void lower_real(aten_call *c) {
    aten_return(
        c, ir_map1(c->b, (map_opcode)c->variant, aten_operand(c, "self", aten_floating(c, aten_dtype_of(c, "self")))));
}

static void lower_rounding(aten_call *c) {
    ir_value x = aten_read(c, "self");
    aten_return(c, dtype_is_float(x->dtype) ? ir_map1(c->b, (map_opcode)c->variant, x) : x);
}

static void lower_round_decimals(aten_call *c) {
    ir_builder *b = c->b;
    double decimals = aten_float(c, "decimals");
    if (decimals == 0) {
        lower_rounding(c);
        return;
    }
    double power = pow(10, fabs(decimals));
    ir_value moved = ir_map_with(b, decimals > 0 ? MAP_MUL : MAP_DIV, aten_read_floating(c, "self"), power);
    aten_return_real(c, ir_map_with(b, decimals > 0 ? MAP_DIV : MAP_MUL, ir_map1(b, MAP_ROUND, moved), power));
}

static void lower_frac(aten_call *c) {
    ir_value x = aten_read(c, "self");
    aten_return(c, minus(c->b, x, ir_map1(c->b, MAP_TRUNC, x)));
}

/* NaN gives 0, as in PyTorch. */
static void lower_sign(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    if (ir_is_complex(x)) {
        ir_value size = magnitude(b, x), real = divide(b, ir_real_part(b, x), size);
        ir_value direction = ir_complex(b, real, divide(b, ir_imaginary_part(b, x), size));
        aten_return(c, replaced(b, direction, ir_map_with(b, MAP_EQ, size, 0), 0));
        return;
    }
    ir_value positive = ir_cast(b, ir_map_with(b, MAP_GT, x, 0), x->dtype);
    aten_return(c, replaced(b, positive, ir_map_with(b, MAP_LT, x, 0), -1));
}

static void lower_square(aten_call *c) {
    keel_dtype dtype = aten_dtype_of(c, "self");
    aten_return(c, squared(c->b, aten_operand(c, "self", dtype == KEEL_BOOL ? KEEL_INT64 : dtype)));
}

static void lower_reciprocal(aten_call *c) { aten_return_real(c, reciprocal(c->b, aten_read_real(c, "self"))); }
static void lower_rsqrt(aten_call *c) {
    aten_return_real(c, reciprocal(c->b, ir_map1(c->b, MAP_SQRT, aten_read_real(c, "self"))));
}
static void lower_deg2rad(aten_call *c) { aten_return_real(c, scaled(c->b, aten_read_real(c, "self"), PI / 180)); }
static void lower_rad2deg(aten_call *c) { aten_return_real(c, scaled(c->b, aten_read_real(c, "self"), 180 / PI)); }

static void lower_angle(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read_real(c, "self");
    if (ir_is_complex(x)) {
        ir_value real = ir_real_part(b, x);
        aten_return(c, ir_map2(b, MAP_ATAN2, ir_imaginary_part(b, x), real));
        return;
    }
    ir_value angle = scaled(b, ir_cast(b, ir_map_with(b, MAP_LT, x, 0), x->dtype), PI);
    aten_return_real(c, ir_where(b, is_nan(b, x), x, angle));
}

static double largest_finite(keel_dtype dtype) {
    switch (dtype) {
    case KEEL_FLOAT16: return 0x1.ffcp15;
    case KEEL_BFLOAT16: return 0x1.fep127;
    case KEEL_FLOAT32: return FLT_MAX;
    default: return DBL_MAX;
    }
}

static ir_value made_finite(aten_call *c, ir_value x) {
    ir_builder *b = c->b;
    if (!dtype_is_float(x->dtype)) return x;
    double largest = largest_finite(x->dtype);
    ir_value y = replaced(b, x, is_nan(b, x), aten_float(c, "nan"));
    y = replaced(b, y, ir_map_with(b, MAP_EQ, x, INFINITY), aten_float_or(c, "posinf", largest));
    return replaced(b, y, ir_map_with(b, MAP_EQ, x, -INFINITY), aten_float_or(c, "neginf", -largest));
}

static void lower_nan_to_num(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self"), real = made_finite(c, ir_real_part(b, x));
    aten_return(c, ir_is_complex(x) ? ir_complex(b, real, made_finite(c, ir_imaginary_part(b, x))) : real);
}

/* Takes the fields of a float64 apart. Small values are scaled first, so that none is subnormal. */
static void lower_frexp(aten_call *c) {
    enum { FRACTION_BITS = 52, EXPONENT_MASK = 0x7ff, EXPONENT_OF_HALF = 1022, LIFT = 64 };
    ir_builder *b = c->b;
    ir_value x = ir_cast(b, aten_read_floating(c, "self"), KEEL_FLOAT64);
    ir_value is_small = ir_map_with(b, MAP_LT, magnitude(b, x), 1);
    ir_value bits = ir_bitcast(b, ir_where(b, is_small, scaled(b, x, ldexp(1, LIFT)), x), KEEL_INT64, x->shape);
    ir_value field = ir_map_with(b, MAP_AND, ir_map_with(b, MAP_SHIFT_RIGHT, bits, FRACTION_BITS), EXPONENT_MASK);
    ir_value exponent = shifted(b, field, -EXPONENT_OF_HALF);
    bits = minus(b, bits, ir_map_with(b, MAP_SHIFT_LEFT, exponent, FRACTION_BITS));
    exponent = ir_where(b, is_small, shifted(b, exponent, -LIFT), exponent);

    ir_value is_ordinary = both(b, is_finite(b, x), ir_map_with(b, MAP_NE, x, 0));
    aten_return_real(c, ir_where(b, is_ordinary, ir_bitcast(b, bits, KEEL_FLOAT64, x->shape), x));
    aten_return_as(c, ir_where(b, is_ordinary, exponent, ir_int(b, KEEL_INT64, 0)), KEEL_INT32);
}

#define UNARY "Tensor self"

static const aten_row rows[] = {
    {"neg negative", UNARY, lower_unary, MAP_NEG, COMPLEX_POINTWISE},
    {"abs absolute", UNARY, lower_unary, MAP_ABS, COMPLEX_POINTWISE},
    {"bitwise_not", UNARY, lower_unary, MAP_NOT, ATEN_POINTWISE},
    {"sign", UNARY, lower_sign, 0, ATEN_POINTWISE},
    {"sgn", UNARY, lower_sign, 0, COMPLEX_POINTWISE},
    {"angle", UNARY, lower_angle, 0, COMPLEX_POINTWISE},
    {"floor", UNARY, lower_rounding, MAP_FLOOR, ATEN_POINTWISE},
    {"ceil", UNARY, lower_rounding, MAP_CEIL, ATEN_POINTWISE},
    {"trunc fix", UNARY, lower_rounding, MAP_TRUNC, ATEN_POINTWISE},
    {"round", UNARY, lower_rounding, MAP_ROUND, ATEN_POINTWISE},
    {"round.decimals", UNARY ", *, int decimals", lower_round_decimals, MAP_ROUND, ATEN_POINTWISE},
    {"special_round", UNARY ", *, int decimals=0", lower_round_decimals, MAP_ROUND, ATEN_POINTWISE},
    {"frac", UNARY, lower_frac, 0, ATEN_POINTWISE},
    {"frexp.Tensor", UNARY, lower_frexp, 0, ATEN_POINTWISE},
    {"nan_to_num", UNARY ", float? nan=None, float? posinf=None, float? neginf=None", lower_nan_to_num, 0,
     COMPLEX_POINTWISE},

    {"square", UNARY, lower_square, 0, COMPLEX_POINTWISE},
    {"reciprocal", UNARY, lower_reciprocal, 0, COMPLEX_POINTWISE},
    {"sqrt", UNARY, lower_real, MAP_SQRT, COMPLEX_POINTWISE},
    {"rsqrt", UNARY, lower_rsqrt, 0, COMPLEX_POINTWISE},
    {"exp", UNARY, lower_real, MAP_EXP, COMPLEX_POINTWISE},
    {"exp2 special_exp2", UNARY, lower_real, MAP_EXP2, COMPLEX_POINTWISE},
    {"expm1 special_expm1", UNARY, lower_real, MAP_EXPM1, COMPLEX_POINTWISE},
    {"log", UNARY, lower_real, MAP_LOG, COMPLEX_POINTWISE},
    {"log2", UNARY, lower_real, MAP_LOG2, COMPLEX_POINTWISE},
    {"log10", UNARY, lower_real, MAP_LOG10, COMPLEX_POINTWISE},
    {"log1p special_log1p", UNARY, lower_real, MAP_LOG1P, COMPLEX_POINTWISE},
    {"sigmoid special_expit", UNARY, lower_real, MAP_SIGMOID, COMPLEX_POINTWISE},

    {"sin", UNARY, lower_real, MAP_SIN, COMPLEX_POINTWISE},
    {"cos", UNARY, lower_real, MAP_COS, COMPLEX_POINTWISE},
    {"tan", UNARY, lower_real, MAP_TAN, COMPLEX_POINTWISE},
    {"asin arcsin", UNARY, lower_real, MAP_ASIN, COMPLEX_POINTWISE},
    {"acos arccos", UNARY, lower_real, MAP_ACOS, COMPLEX_POINTWISE},
    {"atan arctan", UNARY, lower_real, MAP_ATAN, COMPLEX_POINTWISE},
    {"sinh", UNARY, lower_real, MAP_SINH, COMPLEX_POINTWISE},
    {"cosh", UNARY, lower_real, MAP_COSH, COMPLEX_POINTWISE},
    {"tanh", UNARY, lower_real, MAP_TANH, COMPLEX_POINTWISE},
    {"asinh arcsinh", UNARY, lower_real, MAP_ASINH, COMPLEX_POINTWISE},
    {"acosh arccosh", UNARY, lower_real, MAP_ACOSH, COMPLEX_POINTWISE},
    {"atanh arctanh", UNARY, lower_real, MAP_ATANH, COMPLEX_POINTWISE},
    {"deg2rad", UNARY, lower_deg2rad, 0, ATEN_POINTWISE},
    {"rad2deg", UNARY, lower_rad2deg, 0, ATEN_POINTWISE},

    {"erf special_erf", UNARY, lower_real, MAP_ERF, ATEN_POINTWISE},
    {"erfc special_erfc", UNARY, lower_real, MAP_ERFC, ATEN_POINTWISE},
    {"erfinv special_erfinv", UNARY, lower_real, MAP_ERFINV, ATEN_POINTWISE},
    {"lgamma special_gammaln", UNARY, lower_real, MAP_LGAMMA, ATEN_POINTWISE},
    {"digamma special_digamma special_psi", UNARY, lower_real, MAP_DIGAMMA, ATEN_POINTWISE},
};

const aten_family aten_unary_family = {"unary", rows, COUNT_OF(rows)};
