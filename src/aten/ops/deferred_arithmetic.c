#include "aten/ops/deferred_arithmetic.h"

#include "aten/ops/formula.h"

/* Detects overflow by repeating the operation in doubles. A result that wrapped is at least 2^64 from that one, and
 * rounding alone never moves a result so far. */
static ir_value without_overflow(ir_builder *b, map_opcode opcode, ir_value x, ir_value y) {
    ir_value result = ir_map2(b, opcode, x, y);
    if (dtype_is_float(x->dtype)) return result;
    ir_value rough = ir_map2(b, opcode, ir_cast(b, x, KEEL_FLOAT64), ir_cast(b, y, KEEL_FLOAT64));
    ir_value gap = magnitude(b, minus(b, rough, ir_cast(b, result, KEEL_FLOAT64)));
    ir_assert(b, ir_map_with(b, MAP_LT, gap, 0x1p62), UNDEFINED_RESULT);
    return result;
}

static ir_value negated(ir_builder *b, ir_value x) { return without_overflow(b, MAP_MUL, x, ir_int(b, x->dtype, -1)); }

static ir_value divided(ir_builder *b, map_opcode opcode, ir_value x, ir_value y) {
    ir_assert(b, ir_map_with(b, MAP_NE, y, 0), UNDEFINED_RESULT);
    return opcode == MAP_DIV_FLOOR ? without_overflow(b, opcode, x, y) : ir_map2(b, opcode, x, y);
}

static ir_value rounded(ir_builder *b, ir_value x, double (*function)(double)) {
    if (!dtype_is_float(x->dtype)) return x;
    x = ir_map1(b, function == floor ? MAP_FLOOR : function == ceil ? MAP_CEIL : MAP_TRUNC, x);
    ir_assert(b, both(b, ir_map_with(b, MAP_GE, x, -0x1p63), ir_map_with(b, MAP_LT, x, 0x1p63)), UNDEFINED_RESULT);
    return ir_cast(b, x, KEEL_INT64);
}

ir_value deferred_apply(ir_builder *b, const expression *operation, ir_value x, ir_value y) {
    bool needs_floats =
        dtype_is_float(x->dtype) || (y && dtype_is_float(y->dtype)) || operation->op == EXPRESSION_DIVIDE;
    x = ir_cast(b, x, needs_floats ? KEEL_FLOAT64 : KEEL_INT64);
    if (y) y = ir_cast(b, y, x->dtype);
    switch (operation->op) {
    case EXPRESSION_NOT: return ir_map_with(b, MAP_EQ, x, 0);
    case EXPRESSION_NEGATE: return negated(b, x);
    case EXPRESSION_ABS: return ir_where(b, ir_map_with(b, MAP_LT, x, 0), negated(b, x), magnitude(b, x));
    case EXPRESSION_TO_INT: return rounded(b, x, operation->function);
    case EXPRESSION_EQUAL: return ir_map2(b, MAP_EQ, x, y);
    case EXPRESSION_NOT_EQUAL: return ir_map2(b, MAP_NE, x, y);
    case EXPRESSION_LESS_EQUAL: return ir_map2(b, MAP_LE, x, y);
    case EXPRESSION_GREATER_EQUAL: return ir_map2(b, MAP_GE, x, y);
    case EXPRESSION_LESS: return ir_map2(b, MAP_LT, x, y);
    case EXPRESSION_GREATER: return ir_map2(b, MAP_GT, x, y);
    case EXPRESSION_BIT_OR: return ir_map2(b, MAP_OR, x, y);
    case EXPRESSION_BIT_XOR: return ir_map2(b, MAP_XOR, x, y);
    case EXPRESSION_BIT_AND: return ir_map2(b, MAP_AND, x, y);
    case EXPRESSION_ADD: return without_overflow(b, MAP_ADD, x, y);
    case EXPRESSION_SUBTRACT: return without_overflow(b, MAP_SUB, x, y);
    case EXPRESSION_MULTIPLY: return without_overflow(b, MAP_MUL, x, y);
    case EXPRESSION_DIVIDE: return divided(b, MAP_DIV, x, y);
    case EXPRESSION_FLOOR_DIVIDE: return divided(b, MAP_DIV_FLOOR, x, y);
    case EXPRESSION_MODULO: return divided(b, MAP_REMAINDER, x, y);
    case EXPRESSION_MAX: return ir_where(b, ir_map2(b, MAP_GT, y, x), y, x);
    case EXPRESSION_MIN: return ir_where(b, ir_map2(b, MAP_LT, y, x), y, x);
    default: return ir_fail(b, KEEL_ERROR_INTERNAL, "this operation needs numbers that are known");
    }
}
