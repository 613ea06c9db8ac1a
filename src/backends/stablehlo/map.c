/* IR_MAP, one whole tensor for each instruction. XLA fuses them again. */
#include <math.h>

#include "backends/stablehlo/writer.h"

typedef struct direct_form {
    const char *name;
    bool is_wide; /* computed in float64, since XLA's float32 formula is too rough */
} direct_form;

static const direct_form direct_forms[MAP_OPCODE_COUNT] = {
    [MAP_SUB] = {"subtract"},
    [MAP_FMOD] = {"remainder"},
    [MAP_POW] = {"power"},
    [MAP_AND] = {"and"},
    [MAP_OR] = {"or"},
    [MAP_XOR] = {"xor"},
    [MAP_NOT] = {"not"},
    [MAP_SHIFT_LEFT] = {"shift_left"},
    [MAP_NEG] = {"negate"},
    [MAP_FLOOR] = {"floor"},
    [MAP_CEIL] = {"ceil"},
    [MAP_ROUND] = {"round_nearest_even"},
    [MAP_SQRT] = {"sqrt"},
    [MAP_EXP] = {"exponential"},
    [MAP_EXPM1] = {"exponential_minus_one"},
    [MAP_LOG] = {"log"},
    [MAP_LOG1P] = {"log_plus_one"},
    [MAP_SIN] = {"sine"},
    [MAP_COS] = {"cosine"},
    [MAP_TAN] = {"tan"},
    [MAP_TANH] = {"tanh"},
    [MAP_SIGMOID] = {"logistic"},
    [MAP_ATAN2] = {"atan2"},
    [MAP_ERF] = {"chlo.erf"},
    [MAP_ATAN] = {"chlo.atan"},
    [MAP_ASIN] = {"chlo.asin", true},
    [MAP_ACOS] = {"chlo.acos", true},
    [MAP_SINH] = {"chlo.sinh", true},
    [MAP_COSH] = {"chlo.cosh", true},
    [MAP_ASINH] = {"chlo.asinh", true},
    [MAP_ACOSH] = {"chlo.acosh", true},
    [MAP_ATANH] = {"chlo.atanh", true},
    [MAP_ERFC] = {"chlo.erfc", true},
    [MAP_ERFINV] = {"chlo.erf_inv", true},
    [MAP_LGAMMA] = {"chlo.lgamma", true},
};

static bool supports_instruction(map_program program, const map_instruction *instruction) {
    const map_instruction *second = &program.code[instruction->operands[1]];
    switch (instruction->opcode) {
    case MAP_GCD:
    case MAP_IGAMMA:
    case MAP_IGAMMAC:
    case MAP_DIGAMMA: return false; /* XLA's gives NaN at 0, where PyTorch's gives an infinity */
    case MAP_LOG2:
    case MAP_LOG10:
    case MAP_HYPOT: return instruction->dtype != KEEL_FLOAT64;
    case MAP_SHIFT_LEFT:
    case MAP_SHIFT_RIGHT: return instruction->dtype != KEEL_BOOL;
    case MAP_POW: /* XLA reads only six bits of an integer exponent */
        return dtype_is_float(instruction->dtype) || (second->opcode == MAP_CONST && (uint64_t)second->value.i < 64);
    default: return true;
    }
}

bool hlo_supports_map(const ir_node *node) {
    for (int i = 0; i < node->program.count; i++) {
        if (!supports_instruction(node->program, &node->program.code[i])) return false;
    }
    return true;
}

static hlo with_number(hlo_writer *w, const char *name, hlo x, double y) {
    return hlo_binary(w, name, x, hlo_number(w, x, y));
}

static hlo compare_with(hlo_writer *w, const char *direction, hlo x, double y) {
    return hlo_compare(w, direction, x, hlo_number(w, x, y));
}

static hlo cast(hlo_writer *w, hlo x, keel_dtype to);

/* As truncate_float in dtype.c. */
static hlo float_to_uint64(hlo_writer *w, hlo x) {
    hlo low = hlo_convert(w, cast(w, x, KEEL_INT64), KEEL_UINT64);
    hlo rest = hlo_convert(w, cast(w, with_number(w, "subtract", x, 0x1p63), KEEL_INT64), KEEL_UINT64);
    hlo high = with_number(w, "xor", rest, 0x1p63);
    return hlo_select(w, compare_with(w, "GE", x, 0x1p63), high, low);
}

/* As scalar_cast, where XLA would saturate. */
static hlo cast(hlo_writer *w, hlo x, keel_dtype to) {
    if (to == KEEL_BOOL) return compare_with(w, "NE", x, 0);
    if (dtype_is_half(to) || dtype_is_half(x.dtype)) x = hlo_convert(w, x, KEEL_FLOAT32);
    if (!dtype_is_float(x.dtype) || dtype_is_float(to)) return hlo_convert(w, x, to);
    if (to == KEEL_UINT64) return float_to_uint64(w, x);
    keel_dtype wide = dtype_truncated_through(to);
    hlo fits = compare_with(w, "LT", hlo_unary(w, "abs", x), wide == KEEL_INT64 ? 0x1p63 : 0x1p31);
    hlo lowest = hlo_broadcast(w, hlo_scalar(w, wide, dtype_lowest(wide)), x.shape);
    return hlo_convert(w, hlo_select(w, fits, hlo_convert(w, x, wide), lowest), to);
}

static hlo truncate_float(hlo_writer *w, hlo x) {
    hlo is_negative = compare_with(w, "LT", x, 0);
    hlo up = hlo_unary(w, "ceil", x);
    return hlo_select(w, is_negative, up, hlo_unary(w, "floor", x));
}

static hlo copy_sign(hlo_writer *w, hlo x, hlo y) {
    hlo bits = hlo_bitcast(w, y, y.dtype == KEEL_FLOAT64 ? KEEL_INT64 : KEEL_INT32, y.shape);
    hlo is_negative = compare_with(w, "LT", bits, 0), size = hlo_unary(w, "abs", x);
    return hlo_select(w, is_negative, hlo_unary(w, "negate", size), size);
}

/* On a GPU, XLA's float32 division is not correctly rounded: x / x can be less than 1. Its float64 division is, and
 * rounding that again changes nothing. Both operands are doubled, or LLVM would narrow the division again. Operands
 * that were widened from a half type do not need this, since the error vanishes in their rounding. */
static hlo divide(hlo_writer *w, hlo x, hlo y, keel_dtype dtype) {
    if (dtype != KEEL_FLOAT32 || !w->target.is_gpu) return hlo_binary(w, "divide", x, y);
    x = with_number(w, "multiply", hlo_convert(w, x, KEEL_FLOAT64), 2);
    y = with_number(w, "multiply", hlo_convert(w, y, KEEL_FLOAT64), 2);
    return hlo_convert(w, hlo_binary(w, "divide", x, y), dtype);
}

/* XLA turns a division by a constant into a multiplication, whose last bit decides on which side of a whole number the
 * quotient falls. The barrier hides the constant. */
static hlo exact_quotient(hlo_writer *w, hlo x, hlo y, keel_dtype dtype) {
    return divide(w, x, dtype_is_float(x.dtype) ? hlo_unary(w, "optimization_barrier", y) : y, dtype);
}

/* Whether truncation rounded the quotient up, given the remainder that it left. */
static hlo was_rounded_up(hlo_writer *w, hlo rest, hlo y) {
    hlo is_negative = compare_with(w, "LT", rest, 0);
    hlo signs_differ = hlo_compare(w, "NE", is_negative, compare_with(w, "LT", y, 0));
    return hlo_binary(w, "and", signs_differ, compare_with(w, "NE", rest, 0));
}

static hlo floored_remainder(hlo_writer *w, hlo x, hlo y) {
    hlo rest = hlo_binary(w, "remainder", x, y), needs_step = was_rounded_up(w, rest, y);
    return hlo_select(w, needs_step, hlo_binary(w, "add", rest, y), rest);
}

static hlo round_to(hlo_writer *w, hlo x, keel_dtype dtype) {
    return hlo_convert(w, hlo_convert(w, x, dtype), x.dtype);
}

/* The steps of the reference kernel, each rounded to `dtype`. */
static hlo floored_quotient(hlo_writer *w, hlo x, hlo y, keel_dtype dtype) {
    hlo rest = hlo_binary(w, "remainder", x, y), plain = exact_quotient(w, x, y, dtype);
    hlo step = hlo_convert(w, was_rounded_up(w, rest, y), x.dtype);
    if (!dtype_is_float(dtype)) return hlo_binary(w, "subtract", plain, step);
    hlo quotient =
        round_to(w, exact_quotient(w, round_to(w, hlo_binary(w, "subtract", x, rest), dtype), y, dtype), dtype);
    quotient = round_to(w, hlo_binary(w, "subtract", quotient, step), dtype);
    hlo whole = hlo_unary(w, "floor", quotient);
    hlo is_nearer_next = compare_with(w, "GT", hlo_binary(w, "subtract", quotient, whole), 0.5);
    whole = hlo_binary(w, "add", whole, hlo_convert(w, is_nearer_next, x.dtype));
    hlo is_zero = compare_with(w, "EQ", quotient, 0);
    whole = hlo_select(w, is_zero, copy_sign(w, quotient, plain), whole);
    return hlo_select(w, compare_with(w, "EQ", y, 0), plain, whole);
}

static hlo gelu(hlo_writer *w, hlo x) {
    hlo erf = hlo_unary(w, "chlo.erf", with_number(w, "multiply", x, 0.70710678118654752440));
    hlo half = with_number(w, "multiply", x, 0.5);
    return hlo_binary(w, "multiply", half, with_number(w, "add", erf, 1));
}

/* In float64, so that a power of the base gives a whole number. */
static hlo logarithm(hlo_writer *w, hlo x, double base) {
    hlo natural = hlo_unary(w, "log", hlo_convert(w, x, KEEL_FLOAT64));
    return exact_quotient(w, natural, hlo_number(w, natural, log(base)), KEEL_FLOAT64);
}

static hlo hypotenuse(hlo_writer *w, hlo x, hlo y) {
    x = hlo_convert(w, x, KEEL_FLOAT64);
    y = hlo_convert(w, y, KEEL_FLOAT64);
    x = hlo_binary(w, "multiply", x, x);
    y = hlo_binary(w, "multiply", y, y);
    hlo length = hlo_unary(w, "sqrt", hlo_binary(w, "add", x, y));
    length = hlo_select(w, compare_with(w, "EQ", x, INFINITY), x, length);
    return hlo_select(w, compare_with(w, "EQ", y, INFINITY), y, length);
}

/* `x` and `y` have been widened from `dtype`, and the caller rounds the result. */
static hlo compute(hlo_writer *w, map_opcode opcode, hlo x, hlo y, keel_dtype dtype) {
    static const char *const directions[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
    if (opcode >= MAP_EQ && opcode <= MAP_GE) return hlo_compare(w, directions[opcode - MAP_EQ], x, y);
    switch (opcode) {
    case MAP_ADD: return hlo_combine(w, IR_SUM, x, y);
    case MAP_MUL: return hlo_combine(w, IR_PRODUCT, x, y);
    case MAP_MAX: return hlo_combine(w, IR_MAX, x, y);
    case MAP_MIN: return hlo_combine(w, IR_MIN, x, y);
    case MAP_DIV: return divide(w, x, y, dtype);
    case MAP_DIV_TRUNC:
        x = exact_quotient(w, x, y, dtype);
        return dtype_is_float(dtype) ? truncate_float(w, round_to(w, x, dtype)) : x;
    case MAP_DIV_FLOOR: return floored_quotient(w, x, y, dtype);
    case MAP_REMAINDER: return floored_remainder(w, x, y);
    case MAP_SHIFT_RIGHT:
        return hlo_binary(w, dtype_is_unsigned(dtype) ? "shift_right_logical" : "shift_right_arithmetic", x, y);
    case MAP_ABS: return dtype_is_unsigned(dtype) ? x : hlo_unary(w, "abs", x);
    case MAP_TRUNC: return truncate_float(w, x);
    case MAP_EXP2: return hlo_binary(w, "power", hlo_number(w, x, 2), x);
    case MAP_LOG2: return logarithm(w, x, 2);
    case MAP_LOG10: return logarithm(w, x, 10);
    case MAP_GELU: return gelu(w, x);
    case MAP_HYPOT: return hypotenuse(w, x, y);
    case MAP_COPYSIGN: return copy_sign(w, x, y);
    default: break;
    }
    direct_form form = direct_forms[opcode];
    if (map_opcodes[opcode].operands == 2) return hlo_binary(w, form.name, x, y);
    return hlo_unary(w, form.name, form.is_wide ? hlo_convert(w, x, KEEL_FLOAT64) : x);
}

static hlo write_instruction(hlo_writer *w, const ir_node *node, const map_instruction *instruction, const int *ids) {
    hlo operands[3] = {0};
    int count = map_opcodes[instruction->opcode].operands;
    for (int i = 0; i < count; i++) {
        operands[i] =
            (hlo){ids[instruction->operands[i]], node->program.code[instruction->operands[i]].dtype, node->shape};
    }
    switch (instruction->opcode) {
    case MAP_INPUT: return hlo_of(w, node->inputs[instruction->value.i]);
    case MAP_CONST: return hlo_broadcast(w, hlo_scalar(w, instruction->dtype, instruction->value), node->shape);
    case MAP_CAST: return cast(w, operands[0], instruction->dtype);
    case MAP_WHERE: return hlo_select(w, operands[0], operands[1], operands[2]);
    default: break;
    }
    keel_dtype dtype = operands[0].dtype;
    const map_instruction *second = &node->program.code[instruction->operands[1]];
    if (instruction->opcode == MAP_DIV && second->opcode == MAP_CONST) {
        /* As in exact_quotient, but before the broadcast, which can then still be fused. */
        operands[1] =
            hlo_broadcast(w, hlo_unary(w, "optimization_barrier", hlo_scalar(w, dtype, second->value)), node->shape);
    }
    for (int i = 0; i < count; i++) operands[i] = hlo_convert(w, operands[i], dtype_compute(dtype));
    return hlo_convert(w, compute(w, instruction->opcode, operands[0], operands[1], dtype), instruction->dtype);
}

hlo hlo_map(hlo_writer *w, const ir_node *node) {
    int ids[MAP_MAX_INSTRUCTIONS] = {0};
    hlo last = {0};
    for (int i = 0; i < node->program.count; i++) {
        last = write_instruction(w, node, &node->program.code[i], ids);
        ids[i] = last.id;
    }
    return last;
}
