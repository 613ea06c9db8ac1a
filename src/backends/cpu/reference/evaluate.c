/* Floats are computed in double and then rounded. For + - * / and sqrt that gives the bits of float32 arithmetic, since
 * a double has more than twice its digits. For the other functions it is more accurate than float32 arithmetic. */
#include "backends/cpu/reference/evaluate.h"

#include <math.h>

#include "backends/cpu/reference/special.h"

typedef struct operand_blocks {
    const scalar *x, *y;
    scalar *out;
    int64_t count;
    keel_dtype dtype; /* of x and y */
} operand_blocks;

/* ---- Floats ---- */

static double negate(double x) { return -x; }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double gelu(double x) { return 0.5 * x * erfc(-x * 0.70710678118654752440); }

static double add(double x, double y) { return x + y; }
static double subtract(double x, double y) { return x - y; }
static double multiply(double x, double y) { return x * y; }
static double divide(double x, double y) { return x / y; }

static double floored_remainder(double x, double y) {
    double rest = fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* As in Python, this goes through the exact remainder, because x / y may round up to a whole number. */
static double floored_quotient(double x, double y, keel_dtype dtype) {
    if (y == 0) return x / y;
    double rest = fmod(x, y);
    double quotient = round_step(round_step(x - rest, dtype) / y, dtype);
    if (rest != 0 && (rest < 0) != (y < 0)) quotient = round_step(quotient - 1, dtype);
    if (quotient == 0) return copysign(0, x / y);
    double whole = floor(quotient);
    return quotient - whole > 0.5 ? whole + 1 : whole;
}

typedef double (*unary_function)(double x);

static unary_function library_function(map_opcode opcode) {
    switch (opcode) {
    case MAP_FLOOR: return floor;
    case MAP_CEIL: return ceil;
    case MAP_TRUNC: return trunc;
    case MAP_ROUND: return nearbyint;
    case MAP_SQRT: return sqrt;
    case MAP_EXP: return exp;
    case MAP_EXP2: return exp2;
    case MAP_EXPM1: return expm1;
    case MAP_LOG: return log;
    case MAP_LOG2: return log2;
    case MAP_LOG10: return log10;
    case MAP_LOG1P: return log1p;
    case MAP_SIN: return sin;
    case MAP_COS: return cos;
    case MAP_TAN: return tan;
    case MAP_ASIN: return asin;
    case MAP_ACOS: return acos;
    case MAP_ATAN: return atan;
    case MAP_SINH: return sinh;
    case MAP_COSH: return cosh;
    case MAP_TANH: return tanh;
    case MAP_ASINH: return asinh;
    case MAP_ACOSH: return acosh;
    case MAP_ATANH: return atanh;
    case MAP_SIGMOID: return sigmoid;
    case MAP_GELU: return gelu;
    case MAP_ERF: return erf;
    case MAP_ERFC: return erfc;
    case MAP_ERFINV: return special_erfinv;
    case MAP_LGAMMA: return special_lgamma;
    case MAP_DIGAMMA: return special_digamma;
    default: return NULL;
    }
}

static KEEL_INLINE void each_float(operand_blocks b, unary_function function) {
    for (int64_t i = 0; i < b.count; i++) b.out[i].f = function(b.x[i].f);
}

static KEEL_INLINE void each_float_pair(operand_blocks b, double (*function)(double x, double y)) {
    for (int64_t i = 0; i < b.count; i++) b.out[i].f = function(b.x[i].f, b.y[i].f);
}

static void evaluate_floats(map_opcode opcode, operand_blocks b) {
    switch (opcode) {
    case MAP_NEG: each_float(b, negate); break;
    case MAP_ABS: each_float(b, fabs); break;
    case MAP_ADD: each_float_pair(b, add); break;
    case MAP_SUB: each_float_pair(b, subtract); break;
    case MAP_MUL: each_float_pair(b, multiply); break;
    case MAP_DIV: each_float_pair(b, divide); break;
    case MAP_FMOD: each_float_pair(b, fmod); break;
    case MAP_REMAINDER: each_float_pair(b, floored_remainder); break;
    case MAP_POW: each_float_pair(b, pow); break;
    case MAP_MAX: each_float_pair(b, float_maximum); break;
    case MAP_MIN: each_float_pair(b, float_minimum); break;
    case MAP_ATAN2: each_float_pair(b, atan2); break;
    case MAP_IGAMMA: each_float_pair(b, special_igamma); break;
    case MAP_IGAMMAC: each_float_pair(b, special_igammac); break;
    case MAP_HYPOT: each_float_pair(b, hypot); break;
    case MAP_COPYSIGN: each_float_pair(b, copysign); break;
    case MAP_DIV_TRUNC:
        for (int64_t i = 0; i < b.count; i++) b.out[i].f = trunc(round_step(b.x[i].f / b.y[i].f, b.dtype));
        break;
    case MAP_DIV_FLOOR:
        for (int64_t i = 0; i < b.count; i++) b.out[i].f = floored_quotient(b.x[i].f, b.y[i].f, b.dtype);
        break;
    default: each_float(b, library_function(opcode)); break;
    }
}

double evaluate_float(map_opcode opcode, keel_dtype dtype, double x, double y) {
    scalar result;
    evaluate_floats(opcode, (operand_blocks){&(scalar){.f = x}, &(scalar){.f = y}, &result, 1, dtype});
    return result.f;
}

/* ---- Integers and bool. They are computed in 64 bits, and wrapped to their dtype afterwards. ---- */

static int64_t integer_quotient(int64_t x, int64_t y) { return y == -1 ? wrapping_sub(0, x) : x / y; }
static int64_t integer_remainder(int64_t x, int64_t y) { return y == -1 ? 0 : x % y; }

static bool truncation_rounds_up(int64_t x, int64_t y) { return integer_remainder(x, y) != 0 && (x < 0) != (y < 0); }

static int64_t integer_floored_quotient(int64_t x, int64_t y) {
    return integer_quotient(x, y) - truncation_rounds_up(x, y);
}

static int64_t integer_floored_remainder(int64_t x, int64_t y) {
    return integer_remainder(x, y) + (truncation_rounds_up(x, y) ? y : 0);
}

/* The exponent is taken as unsigned. */
static int64_t wrapping_power(int64_t base, int64_t exponent) {
    int64_t power = 1;
    for (uint64_t bits = (uint64_t)exponent; bits > 0; bits /= 2) {
        if (bits % 2) power = wrapping_mul(power, base);
        base = wrapping_mul(base, base);
    }
    return power;
}

static int64_t integer_power(int64_t base, int64_t exponent) {
    if (base == -1) return exponent % 2 ? -1 : 1;
    return exponent < 0 ? base == 1 : wrapping_power(base, exponent);
}

static int64_t integer_abs(int64_t x) { return x < 0 ? wrapping_sub(0, x) : x; }

/* The lowest value of a dtype is its own absolute value, so PyTorch's result can be negative. */
static int64_t integer_gcd(int64_t x, int64_t y, keel_dtype dtype) {
    scalar sizes[2] = {{.i = integer_abs(x)}, {.i = integer_abs(y)}};
    block_round(sizes, dtype, 2);
    int64_t divisor = sizes[0].i;
    int64_t dividend = sizes[1].i;
    while (divisor != 0) {
        int64_t rest = integer_remainder(dividend, divisor);
        dividend = divisor;
        divisor = rest;
    }
    return dividend;
}

static int64_t bitwise_and(int64_t x, int64_t y) { return x & y; }
static int64_t bitwise_or(int64_t x, int64_t y) { return x | y; }
static int64_t bitwise_xor(int64_t x, int64_t y) { return x ^ y; }

/* A negative amount shifts everything out, as one past the width does. */
static int64_t shift_left(int64_t x, int64_t y) { return (uint64_t)y < 64 ? (int64_t)((uint64_t)x << y) : 0; }
static int64_t shift_right(int64_t x, int64_t y) { return x >> ((uint64_t)y < 64 ? y : 63); }

static KEEL_INLINE void each_integer_pair(operand_blocks b, int64_t (*function)(int64_t x, int64_t y)) {
    for (int64_t i = 0; i < b.count; i++) b.out[i].i = function(b.x[i].i, b.y[i].i);
}

static KEEL_INLINE bool each_division(operand_blocks b, int64_t (*function)(int64_t x, int64_t y)) {
    for (int64_t i = 0; i < b.count; i++) {
        if (b.y[i].i == 0) return false;
        b.out[i].i = function(b.x[i].i, b.y[i].i);
    }
    return true;
}

static bool evaluate_integers(map_opcode opcode, operand_blocks b) {
    switch (opcode) {
    case MAP_DIV_TRUNC: return each_division(b, integer_quotient);
    case MAP_DIV_FLOOR: return each_division(b, integer_floored_quotient);
    case MAP_FMOD: return each_division(b, integer_remainder);
    case MAP_REMAINDER: return each_division(b, integer_floored_remainder);
    case MAP_ADD: each_integer_pair(b, wrapping_add); break;
    case MAP_SUB: each_integer_pair(b, wrapping_sub); break;
    case MAP_MUL: each_integer_pair(b, wrapping_mul); break;
    case MAP_POW: each_integer_pair(b, integer_power); break;
    case MAP_MAX: each_integer_pair(b, max_i64); break;
    case MAP_MIN: each_integer_pair(b, min_i64); break;
    case MAP_AND: each_integer_pair(b, bitwise_and); break;
    case MAP_OR: each_integer_pair(b, bitwise_or); break;
    case MAP_XOR: each_integer_pair(b, bitwise_xor); break;
    case MAP_SHIFT_LEFT: each_integer_pair(b, shift_left); break;
    case MAP_SHIFT_RIGHT: each_integer_pair(b, shift_right); break;
    case MAP_GCD:
        for (int64_t i = 0; i < b.count; i++) b.out[i].i = integer_gcd(b.x[i].i, b.y[i].i, b.dtype);
        break;
    case MAP_NOT:
        for (int64_t i = 0; i < b.count; i++) b.out[i].i = b.x[i].i ^ (b.dtype == KEEL_BOOL ? 1 : -1);
        break;
    case MAP_NEG:
        for (int64_t i = 0; i < b.count; i++) b.out[i].i = wrapping_sub(0, b.x[i].i);
        break;
    case MAP_ABS:
        for (int64_t i = 0; i < b.count; i++) b.out[i].i = integer_abs(b.x[i].i);
        break;
    default: break;
    }
    return true;
}

/* ---- uint64, the one dtype that 64 signed bits do not hold ---- */

static int64_t unsigned_quotient(int64_t x, int64_t y) { return (int64_t)((uint64_t)x / (uint64_t)y); }
static int64_t unsigned_remainder(int64_t x, int64_t y) { return (int64_t)((uint64_t)x % (uint64_t)y); }
static int64_t unsigned_maximum(int64_t x, int64_t y) { return (uint64_t)x > (uint64_t)y ? x : y; }
static int64_t unsigned_minimum(int64_t x, int64_t y) { return (uint64_t)x < (uint64_t)y ? x : y; }
static int64_t unsigned_shift_right(int64_t x, int64_t y) { return (uint64_t)y < 64 ? (int64_t)((uint64_t)x >> y) : 0; }
static int64_t unsigned_gcd(int64_t x, int64_t y) { return y == 0 ? x : unsigned_gcd(y, unsigned_remainder(x, y)); }

static bool evaluate_uint64(map_opcode opcode, operand_blocks b) {
    switch (opcode) {
    case MAP_DIV_TRUNC:
    case MAP_DIV_FLOOR: return each_division(b, unsigned_quotient);
    case MAP_FMOD:
    case MAP_REMAINDER: return each_division(b, unsigned_remainder);
    case MAP_POW: each_integer_pair(b, wrapping_power); break;
    case MAP_MAX: each_integer_pair(b, unsigned_maximum); break;
    case MAP_MIN: each_integer_pair(b, unsigned_minimum); break;
    case MAP_SHIFT_RIGHT: each_integer_pair(b, unsigned_shift_right); break;
    case MAP_GCD: each_integer_pair(b, unsigned_gcd); break;
    case MAP_ABS:
        for (int64_t i = 0; i < b.count; i++) b.out[i] = b.x[i];
        break;
    default: return evaluate_integers(opcode, b);
    }
    return true;
}

/* ---- Any dtype ---- */

static KEEL_INLINE void compare_as(map_opcode opcode, operand_blocks b, bool is_float) {
    bool if_less = opcode == MAP_LT || opcode == MAP_LE;
    bool if_greater = opcode == MAP_GT || opcode == MAP_GE;
    bool if_equal = opcode != MAP_LT && opcode != MAP_GT;
    bool invert = opcode == MAP_NE;
    int64_t mask = dtype_order_mask(b.dtype);
    for (int64_t i = 0; i < b.count; i++) {
        bool less = is_float ? b.x[i].f < b.y[i].f : (b.x[i].i ^ mask) < (b.y[i].i ^ mask);
        bool greater = is_float ? b.x[i].f > b.y[i].f : (b.x[i].i ^ mask) > (b.y[i].i ^ mask);
        bool equal = is_float ? b.x[i].f == b.y[i].f : b.x[i].i == b.y[i].i;
        b.out[i].i = ((less & if_less) | (greater & if_greater) | (equal & if_equal)) ^ invert;
    }
}

/* Leaves the last rounding to the caller. */
static void cast(operand_blocks b, keel_dtype to) {
    if (dtype_is_float(b.dtype) == dtype_is_float(to)) {
        for (int64_t i = 0; i < b.count; i++) b.out[i] = b.x[i];
    } else if (dtype_is_float(b.dtype) || b.dtype == KEEL_UINT64) {
        for (int64_t i = 0; i < b.count; i++) b.out[i] = scalar_cast(b.x[i], b.dtype, to);
    } else if (to == KEEL_FLOAT64) {
        for (int64_t i = 0; i < b.count; i++) b.out[i].f = (double)b.x[i].i;
    } else {
        for (int64_t i = 0; i < b.count; i++) b.out[i].f = (float)b.x[i].i;
    }
}

bool evaluate_instruction(map_program program, int at, const scalar *const *operands, scalar *out, int64_t count) {
    const map_instruction *instruction = &program.code[at];
    map_opcode opcode = instruction->opcode;
    if (opcode == MAP_CONST) {
        block_fill(out, instruction->value, count);
        return true;
    }
    if (opcode == MAP_WHERE) {
        for (int64_t i = 0; i < count; i++) out[i] = operands[0][i].i ? operands[1][i] : operands[2][i];
        return true;
    }

    operand_blocks b = {.x = operands[0],
                        .y = operands[map_opcodes[opcode].operands - 1],
                        .out = out,
                        .count = count,
                        .dtype = program.code[instruction->operands[0]].dtype};
    bool is_float = dtype_is_float(b.dtype);
    if (opcode == MAP_CAST) {
        cast(b, instruction->dtype);
    } else if (map_opcodes[opcode].gives_bool && is_float) {
        compare_as(opcode, b, true);
    } else if (map_opcodes[opcode].gives_bool) {
        compare_as(opcode, b, false);
    } else if (is_float) {
        evaluate_floats(opcode, b);
    } else if (!(b.dtype == KEEL_UINT64 ? evaluate_uint64(opcode, b) : evaluate_integers(opcode, b))) {
        return false;
    }
    block_round(out, instruction->dtype, count);
    return true;
}

keel_status evaluate_error(keel_error *err) { return error_set(err, KEEL_ERROR_VALUE, "integer division by zero"); }
