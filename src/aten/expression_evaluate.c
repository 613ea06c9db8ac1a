/* The values of expressions. */
#include <math.h>
#include <stdio.h>

#include "aten/expression.h"
#include "base/dtype.h"
#include "base/number.h"

static expression_value of_int(int64_t i) { return (expression_value){.i = i}; }
static expression_value of_float(double f) { return (expression_value){.is_float = true, .f = f}; }
static double as_float(expression_value v) { return v.is_float ? v.f : (double)v.i; }

static expression_value read_input(const expression *e, const keel_tensor *inputs) {
    const keel_tensor *input = &inputs[e->input.index];
    if (e->input.axis != EXPRESSION_NO_AXIS) return of_int(input->shape[e->input.axis]);
    scalar number = scalar_load(input->data, input->dtype);
    return dtype_is_float(input->dtype) ? of_float(number.f) : of_int(number.i);
}

static bool negate(expression_value *x) {
    if (!x->is_float) return checked_sub(0, x->i, &x->i);
    x->f = -x->f;
    return true;
}

/* Replaces `x` by the result. */
static bool apply_unary(const expression *e, expression_value *x) {
    if (e->op == EXPRESSION_NOT) {
        *x = of_int(!expression_is_true(*x));
        return true;
    }
    if (e->op == EXPRESSION_NEGATE) return negate(x);
    if (e->op == EXPRESSION_ABS) return as_float(*x) >= 0 || negate(x);
    if (e->op == EXPRESSION_TO_INT && !x->is_float) return true;

    double result = e->function ? e->function(as_float(*x)) : as_float(*x);
    if (e->op == EXPRESSION_TO_FLOAT) {
        *x = of_float(result);
        return !isnan(result);
    }
    if (!(result >= -0x1p63 && result < 0x1p63)) return false;
    *x = of_int((int64_t)result);
    return true;
}

static bool is_less(expression_value x, expression_value y) {
    return x.is_float || y.is_float ? as_float(x) < as_float(y) : x.i < y.i;
}

static bool compare(expression_op op, expression_value x, expression_value y) {
    bool is_equal = x.is_float || y.is_float ? as_float(x) == as_float(y) : x.i == y.i;
    switch (op) {
    case EXPRESSION_EQUAL: return is_equal;
    case EXPRESSION_NOT_EQUAL: return !is_equal;
    case EXPRESSION_LESS: return is_less(x, y);
    case EXPRESSION_GREATER: return is_less(y, x);
    case EXPRESSION_LESS_EQUAL: return is_equal || is_less(x, y);
    default: return is_equal || is_less(y, x);
    }
}

/* For an exponent that is not negative. */
static bool power(int64_t base, int64_t exponent, int64_t *out) {
    *out = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2 == 1 && !checked_mul(*out, base, out)) return false;
        if (exponent > 1 && !checked_mul(base, base, &base)) return false;
    }
    return true;
}

static bool divide_ints(expression_op op, int64_t x, int64_t y, int64_t *out) {
    if (y == 0) return false;
    if (y == -1) return checked_sub(0, op == EXPRESSION_MODULO ? 0 : x, out);
    bool rounds_down = x % y != 0 && (x < 0) != (y < 0);
    *out = op == EXPRESSION_MODULO ? x % y + (rounds_down ? y : 0) : x / y - rounds_down;
    return true;
}

static bool apply_to_ints(expression_op op, int64_t x, int64_t y, int64_t *out) {
    switch (op) {
    case EXPRESSION_ADD: return checked_add(x, y, out);
    case EXPRESSION_SUBTRACT: return checked_sub(x, y, out);
    case EXPRESSION_MULTIPLY: return checked_mul(x, y, out);
    case EXPRESSION_FLOOR_DIVIDE:
    case EXPRESSION_MODULO: return divide_ints(op, x, y, out);
    case EXPRESSION_POWER: return power(x, y, out);
    case EXPRESSION_SHIFT_LEFT: return y >= 0 && power(2, y, out) && checked_mul(x, *out, out);
    case EXPRESSION_SHIFT_RIGHT: *out = y >= 0 ? x >> min_i64(y, 63) : 0; return y >= 0;
    case EXPRESSION_BIT_OR: *out = x | y; return true;
    case EXPRESSION_BIT_XOR: *out = x ^ y; return true;
    case EXPRESSION_BIT_AND: *out = x & y; return true;
    default: return false;
    }
}

static double float_modulo(double x, double y) {
    double remainder = fmod(x, y);
    return remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

static bool apply_to_floats(expression_op op, double x, double y, double *out) {
    bool divides = op == EXPRESSION_DIVIDE || op == EXPRESSION_FLOOR_DIVIDE || op == EXPRESSION_MODULO;
    if (divides && y == 0) return false;
    switch (op) {
    case EXPRESSION_ADD: *out = x + y; return true;
    case EXPRESSION_SUBTRACT: *out = x - y; return true;
    case EXPRESSION_MULTIPLY: *out = x * y; return true;
    case EXPRESSION_DIVIDE: *out = x / y; return true;
    case EXPRESSION_FLOOR_DIVIDE: *out = nearbyint((x - float_modulo(x, y)) / y); return true;
    case EXPRESSION_MODULO: *out = float_modulo(x, y); return true;
    case EXPRESSION_POWER: *out = pow(x, y); return isfinite(*out);
    default: return false;
    }
}

/* To a multiple of 10 ** `zeros`, with ties to even. */
static bool round_int(int64_t x, int64_t zeros, int64_t *out) {
    int64_t unit, count = 0, rest = 0;
    *out = 0;
    if (!power(10, zeros, &unit)) return zeros > 19 || (x >= -5000000000000000000 && x <= 5000000000000000000);
    divide_ints(EXPRESSION_FLOOR_DIVIDE, x, unit, &count);
    divide_ints(EXPRESSION_MODULO, x, unit, &rest);
    return checked_mul(count + (2 * rest > unit || (2 * rest == unit && count % 2 != 0)), unit, out);
}

/* Python rounds the exact value, so round(2.675, 2) is 2.67. printf does too, and only its digits are kept, since the
 * decimal point follows the locale. */
static double round_float(double x, int64_t places) {
    if (!isfinite(x) || places > 330 || (places >= 0 && fabs(x) >= 0x1p52)) return x;
    if (places < -308) return copysign(0, x);
    if (places < 0) return copysign(x - remainder(x, pow(10, (double)-places)), x);
    char digits[400];
    snprintf(digits, sizeof digits, "%.*f", (int)places, x);
    size_t length = 0;
    for (const char *c = digits; *c; c++) {
        if (*c >= '0' && *c <= '9') digits[length++] = *c;
    }
    length += (size_t)snprintf(digits + length, sizeof digits - length, "e-%d", (int)places);
    double rounded = 0;
    number_parse(digits, length, &rounded);
    return copysign(rounded, x);
}

static bool round_to_places(expression_value *x, expression_value places) {
    if (places.is_float) return false;
    if (x->is_float) x->f = round_float(x->f, places.i);
    return x->is_float || places.i >= 0 || round_int(x->i, -max_i64(places.i, -100), &x->i);
}

/* Replaces `x` by the result. */
static bool apply_binary(expression_op op, expression_value *x, expression_value y) {
    if (op == EXPRESSION_ROUND) return round_to_places(x, y);
    if (expression_syntax_of(op).precedence == BINDS_AS_COMPARISON) {
        *x = of_int(compare(op, *x, y));
        return true;
    }
    if (op == EXPRESSION_MAX || op == EXPRESSION_MIN) {
        if (op == EXPRESSION_MAX ? is_less(*x, y) : is_less(y, *x)) *x = y;
        return true;
    }
    bool needs_floats = x->is_float || y.is_float || op == EXPRESSION_DIVIDE || (op == EXPRESSION_POWER && y.i < 0);
    if (!needs_floats) return apply_to_ints(op, x->i, y.i, &x->i);
    *x = of_float(as_float(*x));
    return apply_to_floats(op, x->f, as_float(y), &x->f);
}

bool expression_evaluate(const expression *e, const keel_tensor *inputs, expression_value *out) {
    if (e->op == EXPRESSION_CONSTANT || e->op == EXPRESSION_INPUT) {
        *out = e->op == EXPRESSION_CONSTANT ? e->constant : read_input(e, inputs);
        return true;
    }
    if (!expression_evaluate(e->operands[0], inputs, out)) return false;

    /* These short-circuit as in Python, because the operand that they skip may have no value. */
    bool is_true = expression_is_true(*out);
    if (e->op == EXPRESSION_IF) return expression_evaluate(e->operands[is_true ? 1 : 2], inputs, out);
    if (e->op == EXPRESSION_OR) return is_true || expression_evaluate(e->operands[1], inputs, out);
    if (e->op == EXPRESSION_AND) return !is_true || expression_evaluate(e->operands[1], inputs, out);

    if (!e->operands[1]) return apply_unary(e, out);
    expression_value second;
    return expression_evaluate(e->operands[1], inputs, &second) && apply_binary(e->op, out, second);
}
