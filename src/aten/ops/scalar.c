/* Python's arithmetic on sizes and other numbers, numbers read out of tensors, and run-time assertions. */
#include <inttypes.h>
#include <stdio.h>

#include "aten/ops/deferred_arithmetic.h"
#include "aten/ops/formula.h"

static expression read_number(const aten_value *value) {
    if (value->kind == ATEN_FLOAT) return (expression){.constant = {.is_float = true, .f = value->f}};
    return (expression){.constant = {.i = value->i}};
}

static bool is_float(const aten_call *c, aten_name arg) { return aten_kind_of(aten_arg(c, arg)) == ATEN_FLOAT; }

static bool has_deferred(const aten_call *c) { return aten_is_deferred(c, "a|x") || aten_is_deferred(c, "b?"); }

static void return_deferred(aten_call *c, const expression *operation, aten_kind integer_kind) {
    ir_value second = aten_read(c, "b?");
    ir_value result = deferred_apply(c->b, operation, aten_read(c, "a|x"), second);
    aten_return_deferred(c, integer_kind == ATEN_BOOL ? ir_cast(c->b, result, KEEL_BOOL) : result);
}

/* Applies one operation to the call's arguments, with the evaluator that checks a model's guards. */
static void return_evaluated(aten_call *c, expression operation, aten_kind integer_kind) {
    expression operands[2];
    for (size_t i = 0; i < min_size(c->op->parameter_count, COUNT_OF(operands)); i++) {
        if (c->args[i].kind == ATEN_TENSOR) aten_unsupported(c, "this Python function is supported only on numbers");
        operands[i] = read_number(&c->args[i]);
        operation.operands[i] = &operands[i];
    }
    if (ir_failed(c->b)) return;
    expression_value result;
    if (has_deferred(c)) {
        return_deferred(c, &operation, integer_kind);
    } else if (!expression_evaluate(&operation, NULL, &result)) {
        ir_fail(c->b, KEEL_ERROR_VALUE, UNDEFINED_RESULT);
    } else if (result.is_float) {
        aten_return_value(c, (aten_value){.kind = ATEN_FLOAT, .f = result.f});
    } else {
        aten_return_value(c, (aten_value){.kind = integer_kind, .i = result.i});
    }
}

static expression operation_of(const aten_call *c) { return (expression){.op = (expression_op)c->variant}; }

static void lower_arithmetic(aten_call *c) { return_evaluated(c, operation_of(c), ATEN_INT); }
static void lower_predicate(aten_call *c) { return_evaluated(c, operation_of(c), ATEN_BOOL); }

static void lower_bitwise(aten_call *c) {
    bool is_logical = aten_kind_of(aten_arg(c, "a")) == ATEN_BOOL && aten_kind_of(aten_arg(c, "b")) == ATEN_BOOL;
    return_evaluated(c, operation_of(c), is_logical ? ATEN_BOOL : ATEN_INT);
}

static void return_float(aten_call *c, double value) {
    aten_return_value(c, (aten_value){.kind = ATEN_FLOAT, .f = value});
}

static void lower_float(aten_call *c) {
    if (aten_is_deferred(c, "a")) {
        aten_return_deferred(c, aten_operand(c, "a", KEEL_FLOAT64));
    } else {
        return_float(c, aten_float(c, "a"));
    }
}

static void lower_positive(aten_call *c) {
    if (is_float(c, "a")) {
        lower_float(c);
    } else {
        lower_arithmetic(c);
    }
}

/* Unlike Python's max and min, these give a float if either operand is one. */
static void lower_extreme(aten_call *c) {
    if ((is_float(c, "a") || is_float(c, "b")) && !has_deferred(c)) {
        double x = aten_float(c, "a"), y = aten_float(c, "b");
        bool is_second = c->variant == EXPRESSION_MAX ? y > x : y < x;
        return_float(c, is_second ? y : x);
    } else {
        lower_arithmetic(c);
    }
}

static void lower_sqrt(aten_call *c) {
    return_evaluated(c, (expression){.op = EXPRESSION_TO_FLOAT, .function = sqrt}, ATEN_INT);
}

static void lower_floor(aten_call *c) {
    return_evaluated(c, (expression){.op = EXPRESSION_TO_INT, .function = floor}, ATEN_INT);
}

static void lower_ceil(aten_call *c) {
    return_evaluated(c, (expression){.op = EXPRESSION_TO_INT, .function = ceil}, ATEN_INT);
}

static void lower_choice(aten_call *c) {
    bool are_alike = !aten_is_tensor(c, "t") && aten_kind_of(aten_arg(c, "t")) == aten_kind_of(aten_arg(c, "f"));
    if (aten_is_deferred(c, "b") && are_alike) {
        aten_return_deferred(c, ir_where(c->b, aten_operand(c, "b", KEEL_BOOL), aten_read(c, "t"), aten_read(c, "f")));
        return;
    }
    aten_name chosen = aten_bool(c, "b") ? "t" : "f";
    if (aten_require(c, !aten_is_tensor(c, chosen), "expected a number")) aten_return_value(c, *aten_arg(c, chosen));
}

/* ---- Numbers from tensors ---- */

static void lower_item(aten_call *c) { aten_return_item(c, aten_read(c, "self")); }
static void lower_is_nonzero(aten_call *c) { aten_return_item(c, aten_operand(c, "self", KEEL_BOOL)); }

/* ---- Assertions ---- */

static const char *assertion_message(aten_call *c) {
    const char *message = aten_string(c, "assert_msg?");
    return message[0] != '\0' ? message : "an assertion failed";
}

static void lower_assert_scalar(aten_call *c) {
    if (aten_is_deferred(c, "self")) {
        ir_assert(c->b, aten_operand(c, "self", KEEL_BOOL), assertion_message(c));
    } else if (!aten_bool(c, "self")) {
        ir_fail(c->b, KEEL_ERROR_VALUE, "%s", assertion_message(c));
    }
}

static void lower_assert_async(aten_call *c) {
    ir_value condition = aten_operand(c, "self", KEEL_BOOL);
    if (!aten_require(c, ir_count(condition) == 1, "the condition must have one element")) return;
    ir_assert(c->b, condition, assertion_message(c));
}

static void assert_bound(aten_call *c, map_opcode comparison, int64_t bound) {
    char message[64];
    snprintf(message, sizeof message, "expected at %s %" PRId64, comparison == MAP_GE ? "least" : "most", bound);
    ir_value holds = ir_map2(c->b, comparison, aten_operand(c, "size", KEEL_INT64), ir_int(c->b, KEEL_INT64, bound));
    ir_assert(c->b, holds, message);
}

/* The variant says whether the number is a size, which cannot be negative. */
static void lower_constrain_range(aten_call *c) {
    int64_t low = aten_int_or(c, "min", c->variant ? 0 : INT64_MIN), high = aten_int_or(c, "max", INT64_MAX);
    if (aten_is_deferred(c, "size")) {
        if (low > INT64_MIN) assert_bound(c, MAP_GE, low);
        if (high < INT64_MAX) assert_bound(c, MAP_LE, high);
        return;
    }
    int64_t value = aten_int(c, "size");
    if (value < low) ir_fail(c->b, KEEL_ERROR_VALUE, "expected at least %" PRId64 ", but got %" PRId64, low, value);
    if (value > high) ir_fail(c->b, KEEL_ERROR_VALUE, "expected at most %" PRId64 ", but got %" PRId64, high, value);
}

/* ---- Questions about dtypes. Export keeps their nodes, though it has already used the answers. ---- */

static void lower_promote_types(aten_call *c) {
    keel_dtype dtype =
        aten_promote_types(c, aten_dtype_or(c, "type1", KEEL_BOOL), aten_dtype_or(c, "type2", KEEL_BOOL));
    aten_return_value(c, (aten_value){.kind = ATEN_DTYPE, .i = dtype});
}

static void lower_result_type(aten_call *c) {
    aten_return_value(c, (aten_value){.kind = ATEN_DTYPE, .i = aten_result_type(c, c->args, 2)});
}

static void lower_can_cast(aten_call *c) {
    bool can_cast = aten_can_cast(aten_dtype_or(c, "from_", KEEL_BOOL), aten_dtype_or(c, "to", KEEL_BOOL));
    aten_return_value(c, (aten_value){.kind = ATEN_BOOL, .i = can_cast});
}

#define ANY_OPERANDS (ATEN_NUMBERS_ARE_DATA | ATEN_TAKES_COMPLEX)
#define ONE "Scalar a"
#define TWO "Scalar a, Scalar b"
#define RANGE "Scalar size, *, int? min=None, int? max=None"

static const aten_row rows[] = {
    {"_operator.add", TWO, lower_arithmetic, EXPRESSION_ADD, ATEN_ON_NUMBERS},
    {"_operator.sub", TWO, lower_arithmetic, EXPRESSION_SUBTRACT, ATEN_ON_NUMBERS},
    {"_operator.mul", TWO, lower_arithmetic, EXPRESSION_MULTIPLY, ATEN_ON_NUMBERS},
    {"_operator.truediv", TWO, lower_arithmetic, EXPRESSION_DIVIDE, ATEN_ON_NUMBERS},
    {"_operator.floordiv", TWO, lower_arithmetic, EXPRESSION_FLOOR_DIVIDE, ATEN_ON_NUMBERS},
    {"_operator.mod", TWO, lower_arithmetic, EXPRESSION_MODULO, ATEN_ON_NUMBERS},
    {"_operator.pow", TWO, lower_arithmetic, EXPRESSION_POWER, 0},
    {"_operator.lshift", TWO, lower_arithmetic, EXPRESSION_SHIFT_LEFT, 0},
    {"_operator.rshift", TWO, lower_arithmetic, EXPRESSION_SHIFT_RIGHT, 0},
    {"_operator.neg", ONE, lower_arithmetic, EXPRESSION_NEGATE, ATEN_ON_NUMBERS},
    {"_operator.abs", ONE, lower_arithmetic, EXPRESSION_ABS, ATEN_ON_NUMBERS},
    {"_operator.pos", ONE, lower_positive, EXPRESSION_TO_INT, ATEN_ON_NUMBERS},
    {"_operator.and_", TWO, lower_bitwise, EXPRESSION_BIT_AND, ATEN_ON_NUMBERS},
    {"_operator.or_", TWO, lower_bitwise, EXPRESSION_BIT_OR, ATEN_ON_NUMBERS},
    {"_operator.xor", TWO, lower_bitwise, EXPRESSION_BIT_XOR, ATEN_ON_NUMBERS},
    {"_operator.eq", TWO, lower_predicate, EXPRESSION_EQUAL, ATEN_ON_NUMBERS},
    {"_operator.ne", TWO, lower_predicate, EXPRESSION_NOT_EQUAL, ATEN_ON_NUMBERS},
    {"_operator.lt", TWO, lower_predicate, EXPRESSION_LESS, ATEN_ON_NUMBERS},
    {"_operator.le", TWO, lower_predicate, EXPRESSION_LESS_EQUAL, ATEN_ON_NUMBERS},
    {"_operator.gt", TWO, lower_predicate, EXPRESSION_GREATER, ATEN_ON_NUMBERS},
    {"_operator.ge", TWO, lower_predicate, EXPRESSION_GREATER_EQUAL, ATEN_ON_NUMBERS},
    {"torch.sym_not _operator.not_", ONE, lower_predicate, EXPRESSION_NOT, ATEN_ON_NUMBERS},
    {"torch.sym_max", TWO, lower_extreme, EXPRESSION_MAX, ATEN_ON_NUMBERS},
    {"torch.sym_min", TWO, lower_extreme, EXPRESSION_MIN, ATEN_ON_NUMBERS},
    {"torch.sym_ite", "Scalar b, Scalar t, Scalar f", lower_choice, 0, ATEN_ON_NUMBERS},
    {"torch.sym_int", ONE, lower_arithmetic, EXPRESSION_TO_INT, ATEN_ON_NUMBERS},
    {"torch.sym_float", ONE, lower_float, 0, ATEN_ON_NUMBERS},
    {"torch._sym_sqrt torch.sym_sqrt", ONE, lower_sqrt, 0, 0},
    {"math.trunc", "Scalar x", lower_arithmetic, EXPRESSION_TO_INT, ATEN_ON_NUMBERS},
    {"math.floor", "Scalar x", lower_floor, 0, ATEN_ON_NUMBERS},
    {"math.ceil", "Scalar x", lower_ceil, 0, ATEN_ON_NUMBERS},

    {"item _local_scalar_dense", "Tensor self", lower_item, 0, ATEN_TAKES_COMPLEX},
    {"is_nonzero", "Tensor self", lower_is_nonzero, 0, ATEN_TAKES_COMPLEX},

    {"promote_types", "ScalarType type1, ScalarType type2", lower_promote_types, 0, ATEN_TAKES_COMPLEX},
    {"can_cast", "ScalarType from_, ScalarType to", lower_can_cast, 0, ATEN_TAKES_COMPLEX},
    {"result_type.Tensor result_type.Scalar", "Tensor tensor, Tensor other", lower_result_type, 0, ANY_OPERANDS},
    {"result_type.Scalar_Tensor", "Scalar scalar, Tensor tensor", lower_result_type, 0, ANY_OPERANDS},
    {"result_type.Scalar_Scalar", "Scalar scalar1, Scalar scalar2", lower_result_type, 0, ANY_OPERANDS},

    {"_assert_scalar", "Scalar self, str assert_msg", lower_assert_scalar, 0, ATEN_NUMBERS_ARE_DATA},
    {"_assert_async", "Tensor self", lower_assert_async, 0, 0},
    {"_assert_async.msg", "Tensor self, str assert_msg", lower_assert_async, 0, 0},
    {"sym_constrain_range", RANGE, lower_constrain_range, false, ATEN_NUMBERS_ARE_DATA},
    {"sym_constrain_range_for_size", RANGE, lower_constrain_range, true, ATEN_NUMBERS_ARE_DATA},
};

const aten_family aten_scalar_family = {"scalar", rows, COUNT_OF(rows)};
