/* Elementwise functions of two or more tensors. */
#include <string.h>

#include "aten/ops/formula.h"
#include "aten/ops/position.h"
#include "base/number.h"

static void return_binary(aten_call *c, map_opcode opcode, keel_dtype dtype) {
    aten_return(c, ir_map2(c->b, opcode, aten_operand(c, "self", dtype), aten_operand(c, "other", dtype)));
}

static void lower_binary(aten_call *c) { return_binary(c, (map_opcode)c->variant, aten_promote(c, "self", "other")); }

static void lower_real_binary(aten_call *c) {
    return_binary(c, (map_opcode)c->variant, aten_floating(c, aten_promote(c, "self", "other")));
}

static bool is_one(aten_call *c, aten_name arg) {
    return !aten_is_tensor(c, arg) && !aten_is_deferred(c, arg) && aten_equals(c, arg, 1);
}

/* left + alpha * right, or the difference. Alpha takes no part in promotion. */
static void return_scaled_sum(aten_call *c, map_opcode opcode, aten_name left, aten_name right) {
    ir_builder *b = c->b;
    if (opcode == MAP_SUB) {
        aten_refuse_bool(c, left);
        aten_refuse_bool(c, right);
    }
    keel_dtype dtype = aten_promote(c, "self", "other");
    if (is_one(c, "alpha")) {
        aten_return(c, ir_map2(b, opcode, aten_operand(c, left, dtype), aten_operand(c, right, dtype)));
        return;
    }
    bool alpha_fits = dtype_is_inexact(dtype) || !dtype_is_float(aten_dtype_of(c, "alpha"));
    if (!aten_require(c, alpha_fits, "alpha cannot be a float for %s tensors", keel_dtype_name(dtype))) return;
    ir_value product = times(b, aten_widened(c, right, dtype), widened(b, aten_fitting_operand(c, "alpha", dtype)));
    aten_return_as(c, ir_map2(b, opcode, aten_widened(c, left, dtype), product), dtype);
}

static void lower_add_sub(aten_call *c) { return_scaled_sum(c, (map_opcode)c->variant, "self", "other"); }
static void lower_rsub(aten_call *c) { return_scaled_sum(c, MAP_SUB, "other", "self"); }

static bool is_single(aten_call *c, aten_name arg) {
    return !aten_is_tensor(c, arg) || shape_count(&aten_tensor_arg(c, arg)->layout.shape) == 1;
}

/* PyTorch does not round a multiplier or divisor of one element to a half type, in which it might overflow. */
static void return_product(aten_call *c, map_opcode opcode, keel_dtype dtype) {
    if (dtype_is_half(dtype) && is_single(c, "other")) {
        aten_return_as(c, ir_map2(c->b, opcode, aten_widened(c, "self", dtype), aten_operand(c, "other", KEEL_FLOAT32)),
                       dtype);
    } else {
        return_binary(c, opcode, dtype);
    }
}

static void lower_product(aten_call *c) { return_product(c, (map_opcode)c->variant, aten_promote(c, "self", "other")); }
static void lower_div(aten_call *c) { return_product(c, MAP_DIV, aten_floating(c, aten_promote(c, "self", "other"))); }

static void lower_div_mode(aten_call *c) {
    const char *mode = aten_string(c, "rounding_mode");
    keel_dtype dtype = aten_promote(c, "self", "other");
    if (!aten_has(c, "rounding_mode")) {
        lower_div(c);
    } else if (strcmp(mode, "floor") == 0) {
        return_product(c, MAP_DIV_FLOOR, dtype);
    } else if (strcmp(mode, "trunc") != 0) {
        aten_invalid(c, "the rounding mode must be 'trunc' or 'floor', but is '%s'", mode);
    } else {
        return_product(c, MAP_DIV_TRUNC, dtype);
    }
}

/* PyTorch computes some exponents without pow, which changes the results for -inf and -0. This gives NULL for any other
 * exponent. */
static ir_value special_power(ir_builder *b, ir_value x, double exponent, keel_dtype dtype) {
    if (exponent == 0) return filled(b, x->dtype, x->shape, 1);
    if (exponent == 1) return x;
    if (exponent == 2) return squared(b, x);
    if (exponent == 3) return times(b, squared(b, x), x);
    if (exponent == -1) return reciprocal(b, x);
    if (dtype == KEEL_FLOAT16) return NULL;
    if (exponent == -2) return reciprocal(b, squared(b, x));
    if (exponent == 0.5) return ir_map1(b, MAP_SQRT, x);
    if (exponent == -0.5) return reciprocal(b, ir_map1(b, MAP_SQRT, x));
    return NULL;
}

/* The variant is the result's dtype, or KEEL_NO_DTYPE to promote. */
static void lower_pow(aten_call *c) {
    keel_dtype dtype = c->variant == KEEL_NO_DTYPE ? aten_promote(c, "self", "exponent") : (keel_dtype)c->variant;
    if (dtype_is_complex(aten_promote(c, "self", "exponent"))) dtype = dtype_complex(dtype);
    ir_value power = NULL;
    if (aten_is_deferred(c, "exponent") && aten_dtype_of(c, "exponent") == KEEL_INT64) {
        ir_value is_natural = ir_map_with(c->b, MAP_GE, aten_read(c, "exponent"), 0);
        if (!dtype_is_inexact(dtype)) ir_assert(c->b, is_natural, "integers have no negative powers");
    } else if (!aten_is_tensor(c, "exponent") && !aten_value_is_complex(aten_arg(c, "exponent"))) {
        double exponent = aten_float(c, "exponent");
        if (!aten_require(c, dtype_is_inexact(dtype) || exponent >= 0, "integers have no negative powers")) return;
        power = special_power(c->b, aten_widened(c, "self", dtype), exponent, dtype);
    }
    if (!power)
        power = ir_map2(c->b, MAP_POW, aten_operand(c, "self", dtype), aten_fitting_operand(c, "exponent", dtype));
    aten_return_as(c, power, dtype);
}

/* clamp and masked_fill also refuse a number that overflows a floating dtype. */
static ir_value finite_operand(aten_call *c, aten_name arg, keel_dtype dtype) {
    ir_value operand = aten_fitting_operand(c, arg, dtype);
    if (aten_is_deferred(c, arg) && dtype_is_float(dtype)) {
        ir_builder *b = c->b;
        ir_value was_finite = is_finite(b, aten_operand(c, arg, KEEL_FLOAT64));
        ir_assert(b, ir_map2(b, MAP_EQ, is_finite(b, operand), was_finite),
                  "a number does not fit in the tensor's dtype");
        return operand;
    }
    scalar held;
    if (aten_is_tensor(c, arg) || aten_value_is_complex(aten_arg(c, arg)) || !dtype_is_float(dtype) ||
        !ir_as_scalar(operand, &held))
        return operand;
    double number = aten_float(c, arg);
    aten_require(c, isfinite(held.f) || !isfinite(number), "%s does not fit in %s", number_format(number).text,
                 keel_dtype_name(dtype));
    return operand;
}

static void lower_clamp(aten_call *c) {
    bool has_min = aten_has(c, "min?"), has_max = aten_has(c, "max?");
    if (!aten_require(c, has_min || has_max, "min and max cannot both be None")) return;
    keel_dtype dtype = aten_promote3(c, "self", "min?", "max?");
    ir_value x = aten_operand(c, "self", dtype);
    if (has_min) x = ir_map2(c->b, MAP_MAX, x, finite_operand(c, "min?", dtype));
    if (has_max) x = ir_map2(c->b, MAP_MIN, x, finite_operand(c, "max?", dtype));
    aten_return(c, x);
}

static void lower_extreme_number(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_promote(c, "self", "other");
    ir_value x = aten_operand(c, "self", dtype), y = aten_operand(c, "other", dtype);
    ir_value extreme = ir_map2(b, (map_opcode)c->variant, x, y);
    aten_return(c, ir_where(b, is_nan(b, x), y, ir_where(b, is_nan(b, y), x, extreme)));
}

static void lower_lerp(aten_call *c) {
    aten_require(c, aten_dtype_of(c, "self") == aten_dtype_of(c, "end"), "'end' must have the dtype of 'self'");
    keel_dtype dtype = aten_promote3(c, "self", "end", "weight");
    ir_value weight = aten_operand(c, "weight", dtype_compute(dtype));
    aten_return_as(c, aten_lerp(c->b, aten_widened(c, "self", dtype), aten_widened(c, "end", dtype), weight), dtype);
}

static void lower_addc(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_promote3(c, "self", "tensor1", "tensor2");
    bool divides_integers = c->variant == MAP_DIV && !dtype_is_inexact(aten_promote(c, "tensor1", "tensor2"));
    aten_require(c, !divides_integers, "'tensor1' and 'tensor2' cannot both be integers");
    ir_value term = aten_widened(c, "tensor1", dtype);
    if (!is_one(c, "value")) term = times(b, term, aten_operand(c, "value", term->dtype));
    term = ir_map2(b, (map_opcode)c->variant, term, aten_widened(c, "tensor2", dtype));
    aten_return_as(c, plus(b, aten_widened(c, "self", dtype), term), dtype);
}

/* Dynamo turns `addcmul_` and its relatives into this operator. Unlike a true fused multiply-add, it rounds twice, as
 * eager does. */
static void lower_multiply_add(aten_call *c) {
    keel_dtype dtype = aten_promote3(c, "a", "b", "c");
    ir_value product = times(c->b, aten_widened(c, "a", dtype), aten_widened(c, "b", dtype));
    aten_return_as(c, plus(c->b, product, aten_widened(c, "c", dtype)), dtype);
}

static void lower_where(aten_call *c) {
    keel_dtype condition_dtype = aten_dtype_of(c, "condition");
    aten_require(c, condition_dtype == KEEL_BOOL || condition_dtype == KEEL_UINT8, "the condition must be bool");
    keel_dtype dtype = aten_promote(c, "self", "other");
    ir_value x = aten_fitting_operand(c, "self", dtype), y = aten_fitting_operand(c, "other", dtype);
    ir_value condition = aten_operand(c, "condition", KEEL_BOOL), updated = position_replace_row(c->b, condition, x, y);
    aten_return(c, updated ? updated : ir_where(c->b, condition, x, y));
}

static void lower_masked_fill(aten_call *c) {
    ir_value x = aten_read(c, "self");
    aten_return(c, ir_where(c->b, aten_read(c, "mask"), finite_operand(c, "value", x->dtype), x));
}

static void lower_heaviside(aten_call *c) {
    ir_builder *b = c->b;
    ir_value x = aten_read(c, "self");
    ir_value step = ir_cast(b, ir_map_with(b, MAP_GT, x, 0), x->dtype);
    aten_return(c, ir_where(b, ir_map_with(b, MAP_EQ, x, 0), aten_read(c, "values"), step));
}

static void lower_lcm(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_promote(c, "self", "other");
    /* As in C, narrow integers are multiplied as int32, so the absolute value is taken before the product wraps. */
    keel_dtype compute = keel_dtype_size(dtype) < sizeof(int32_t) ? KEEL_INT32 : dtype;
    ir_value x = ir_cast(b, aten_operand(c, "self", dtype), compute),
             y = ir_cast(b, aten_operand(c, "other", dtype), compute);
    ir_value divisor = ir_map2(b, MAP_GCD, x, y);
    divisor = replaced(b, divisor, ir_map_with(b, MAP_EQ, divisor, 0), 1);
    aten_return_as(c, magnitude(b, times(b, ir_map2(b, MAP_DIV_TRUNC, x, divisor), y)), dtype);
}

static void lower_ldexp(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_floating(c, aten_promote(c, "self", "other"));
    if (dtype_is_inexact(aten_dtype_of(c, "other")) || !dtype_is_float(aten_dtype_of(c, "self"))) {
        ir_value power = ir_map1(b, MAP_EXP2, aten_operand(c, "other", aten_floating(c, aten_dtype_of(c, "other"))));
        aten_return(c, times(b, aten_operand(c, "self", dtype), ir_cast(b, power, dtype)));
        return;
    }
    /* An integer exponent is exact even where its power of two would overflow, so apply it in thirds. */
    ir_value exponent = clamped(b, aten_operand(c, "other", KEEL_FLOAT64), -3000, 3000);
    ir_value third = ir_map_with(b, MAP_DIV_TRUNC, exponent, 3);
    ir_value factor = ir_map1(b, MAP_EXP2, third);
    ir_value rest = ir_map1(b, MAP_EXP2, minus(b, exponent, scaled(b, third, 2)));
    aten_return_as(c, times(b, times(b, times(b, aten_operand(c, "self", KEEL_FLOAT64), factor), factor), rest), dtype);
}

/* The variant is MAP_EXP or MAP_EXP2, for the base. */
static void lower_logaddexp(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_promote(c, "self", "other");
    ir_value x = aten_widened(c, "self", dtype), y = aten_widened(c, "other", dtype);
    if (ir_is_complex(x)) {
        ir_value is_first = ir_map_with(b, MAP_EQ, ir_iota(b, 2), 0), first = ir_unsqueeze(b, x, -1);
        ir_value stacked = ir_where(b, is_first, first, ir_unsqueeze(b, y, -1));
        aten_return(c, ir_select(b, ir_scan(b, stacked, IR_LOG_ADD_EXP, -1), -1, 1));
        return;
    }
    ir_value larger = ir_map2(b, MAP_MAX, x, y);
    /* The difference of two equal infinities would be NaN. */
    ir_value gap = replaced(b, minus(b, ir_map2(b, MAP_MIN, x, y), larger), ir_map2(b, MAP_EQ, x, y), 0);
    ir_value excess = ir_map1(b, MAP_LOG1P, ir_map1(b, (map_opcode)c->variant, gap));
    aten_return_as(c, plus(b, larger, scaled(b, excess, c->variant == MAP_EXP2 ? 1 / LOG_2 : 1)), dtype);
}

/* Neighbouring floats of one sign have neighbouring bit patterns. */
static void lower_nextafter(aten_call *c) {
    ir_builder *b = c->b;
    keel_dtype dtype = aten_promote(c, "self", "other");
    keel_dtype integer = dtype_is_half(dtype) ? KEEL_INT16 : dtype == KEEL_FLOAT32 ? KEEL_INT32 : KEEL_INT64;
    ir_value x = aten_operand(c, "self", dtype), y = aten_operand(c, "other", dtype);
    ir_value start = ir_where(b, ir_map_with(b, MAP_EQ, x, 0), ir_map2(b, MAP_COPYSIGN, x, y), x);
    ir_value inwards = ir_where(b, ir_map_with(b, MAP_GT, x, 0), ir_map2(b, MAP_LT, y, x),
                                both(b, ir_map_with(b, MAP_LT, x, 0), ir_map2(b, MAP_GT, y, x)));
    ir_value step = ir_where(b, inwards, ir_int(b, integer, -1), ir_int(b, integer, 1));
    ir_value next = ir_bitcast(b, plus(b, ir_bitcast(b, start, integer, start->shape), step), dtype, start->shape);
    next = ir_where(b, ir_map2(b, MAP_EQ, x, y), y, next);
    aten_return(c, replaced(b, next, either(b, is_nan(b, x), is_nan(b, y)), NAN));
}

#define BINARY "Tensor self, Tensor other"
#define SCALED BINARY ", Scalar alpha=1"
#define POWER "Tensor self, Tensor exponent"
#define ADDC "Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1"

static const aten_row rows[] = {
    {"add.Tensor add.Scalar", SCALED, lower_add_sub, MAP_ADD, COMPLEX_POINTWISE},
    {"sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar", SCALED, lower_add_sub, MAP_SUB, COMPLEX_POINTWISE},
    {"rsub.Tensor rsub.Scalar", SCALED, lower_rsub, 0, COMPLEX_POINTWISE},
    {"mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", BINARY, lower_product, MAP_MUL, COMPLEX_POINTWISE},
    {"div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar", BINARY, lower_div, 0,
     COMPLEX_POINTWISE},
    {"div.Tensor_mode div.Scalar_mode divide.Tensor_mode divide.Scalar_mode", BINARY ", *, str? rounding_mode",
     lower_div_mode, 0, COMPLEX_POINTWISE},
    {"floor_divide floor_divide.Scalar", BINARY, lower_product, MAP_DIV_FLOOR, ATEN_POINTWISE},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", BINARY, lower_binary, MAP_REMAINDER, ATEN_POINTWISE},
    {"fmod.Tensor fmod.Scalar", BINARY, lower_binary, MAP_FMOD, ATEN_POINTWISE},
    {"pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", POWER, lower_pow, KEEL_NO_DTYPE, COMPLEX_POINTWISE},
    {"float_power.Tensor_Tensor float_power.Tensor_Scalar float_power.Scalar", POWER, lower_pow, KEEL_FLOAT64,
     ATEN_POINTWISE | ATEN_OWN_FLOAT_DTYPE | ATEN_TAKES_COMPLEX},
    {"prims.fma.default", "Tensor a, Tensor b, Tensor c", lower_multiply_add, 0, COMPLEX_POINTWISE},
    {"addcmul", ADDC, lower_addc, MAP_MUL, COMPLEX_POINTWISE},
    {"addcdiv", ADDC, lower_addc, MAP_DIV, COMPLEX_POINTWISE},
    {"lerp.Tensor lerp.Scalar", "Tensor self, Tensor end, Tensor weight", lower_lerp, 0, COMPLEX_POINTWISE},

    {"maximum max.other", BINARY, lower_binary, MAP_MAX, ATEN_POINTWISE},
    {"minimum min.other", BINARY, lower_binary, MAP_MIN, ATEN_POINTWISE},
    {"fmax", BINARY, lower_extreme_number, MAP_MAX, ATEN_POINTWISE},
    {"fmin", BINARY, lower_extreme_number, MAP_MIN, ATEN_POINTWISE},
    {"clamp clamp.Tensor clip clip.Tensor", "Tensor self, Tensor? min=None, Tensor? max=None", lower_clamp, 0,
     ATEN_POINTWISE},
    {"clamp_min clamp_min.Tensor", "Tensor self, Tensor min", lower_clamp, 0, ATEN_POINTWISE},
    {"clamp_max clamp_max.Tensor", "Tensor self, Tensor max", lower_clamp, 0, ATEN_POINTWISE},
    {"where.self where.ScalarSelf where.ScalarOther where.Scalar", "Tensor condition, " BINARY, lower_where, 0,
     COMPLEX_POINTWISE},
    {"masked_fill.Scalar masked_fill.Tensor", "Tensor self, Tensor mask, Tensor value", lower_masked_fill, 0,
     ATEN_NUMBERS_ARE_DATA | ATEN_TAKES_COMPLEX},
    {"heaviside", "Tensor self, Tensor values", lower_heaviside, 0, ATEN_POINTWISE},

    {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor __and__.Tensor __and__.Scalar", BINARY,
     lower_binary, MAP_AND, ATEN_POINTWISE},
    {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor __or__.Tensor __or__.Scalar", BINARY, lower_binary,
     MAP_OR, ATEN_POINTWISE},
    {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor __xor__.Tensor __xor__.Scalar", BINARY,
     lower_binary, MAP_XOR, ATEN_POINTWISE},
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor "
     "__lshift__.Tensor __lshift__.Scalar",
     BINARY, lower_binary, MAP_SHIFT_LEFT, ATEN_POINTWISE},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor "
     "__rshift__.Tensor __rshift__.Scalar",
     BINARY, lower_binary, MAP_SHIFT_RIGHT, ATEN_POINTWISE},
    {"gcd", BINARY, lower_binary, MAP_GCD, ATEN_POINTWISE},
    {"lcm", BINARY, lower_lcm, 0, ATEN_POINTWISE},

    {"atan2 arctan2", BINARY, lower_real_binary, MAP_ATAN2, ATEN_POINTWISE},
    {"hypot", BINARY, lower_binary, MAP_HYPOT, ATEN_POINTWISE},
    {"copysign.Tensor copysign.Scalar", BINARY, lower_real_binary, MAP_COPYSIGN, ATEN_POINTWISE},
    {"ldexp.Tensor", BINARY, lower_ldexp, 0, COMPLEX_POINTWISE},
    {"logaddexp", BINARY, lower_logaddexp, MAP_EXP, COMPLEX_POINTWISE},
    {"logaddexp2", BINARY, lower_logaddexp, MAP_EXP2, ATEN_POINTWISE},
    {"nextafter", BINARY, lower_nextafter, 0, ATEN_POINTWISE},
};

const aten_family aten_arithmetic_family = {"arithmetic", rows, COUNT_OF(rows)};
