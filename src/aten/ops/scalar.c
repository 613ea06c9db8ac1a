/* Python's arithmetic on sizes and other numbers, numbers read out of tensors, and run-time assertions. */
#include <inttypes.h>

#include "aten/expression.h"
#include "aten/ops/formula.h"

static expression read_number(aten_call *c, int arg) {
    const aten_value *value = &c->args[arg];
    if (value->kind == ATEN_TENSOR) aten_unsupported(c, "this Python function is supported only on numbers");
    if (value->kind == ATEN_FLOAT) return (expression){.constant = {.is_float = true, .f = value->f}};
    return (expression){.constant = {.i = value->kind == ATEN_TENSOR ? 0 : value->i}};
}

/* Applies one operation to the call's arguments, with the evaluator that checks a model's guards. */
static void return_evaluated(aten_call *c, expression operation, aten_kind integer_kind) {
    expression operands[2];
    for (int arg = 0; arg < (int)min_size(c->op->parameter_count, COUNT_OF(operands)); arg++) {
        operands[arg] = read_number(c, arg);
        operation.operands[arg] = &operands[arg];
    }
    expression_value result;
    if (!expression_evaluate(&operation, NULL, &result)) {
        ir_fail(c->b, KEEL_ERROR_VALUE, "the result is undefined, or does not fit in 64 bits");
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
    bool is_logical = c->args[0].kind == ATEN_BOOL && c->args[1].kind == ATEN_BOOL;
    return_evaluated(c, operation_of(c), is_logical ? ATEN_BOOL : ATEN_INT);
}

static void return_float(aten_call *c, double value) {
    aten_return_value(c, (aten_value){.kind = ATEN_FLOAT, .f = value});
}

static void lower_float(aten_call *c) { return_float(c, aten_float(c, 0)); }

static void lower_positive(aten_call *c) {
    if (c->args[0].kind == ATEN_FLOAT) {
        lower_float(c);
    } else {
        lower_arithmetic(c);
    }
}

/* Unlike Python's max and min, these give a float if either operand is one. */
static void lower_extreme(aten_call *c) {
    if (c->args[0].kind == ATEN_FLOAT || c->args[1].kind == ATEN_FLOAT) {
        double x = aten_float(c, 0), y = aten_float(c, 1);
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
    int chosen = aten_bool(c, 0) ? 1 : 2;
    if (aten_require(c, !aten_is_tensor(c, chosen), "expected a number")) aten_return_value(c, c->args[chosen]);
}

/* ---- Numbers from tensors ---- */

static void lower_item(aten_call *c) { aten_return_item(c, aten_read(c, 0)); }
static void lower_is_nonzero(aten_call *c) { aten_return_item(c, aten_operand(c, 0, KEEL_BOOL)); }

/* ---- Assertions ---- */

static const char *assertion_message(aten_call *c) {
    int arg = aten_named(c, "assert_msg");
    const char *message = arg == ATEN_ABSENT ? "" : aten_string(c, arg);
    return message[0] != '\0' ? message : "an assertion failed";
}

static void lower_assert_scalar(aten_call *c) {
    if (!aten_bool(c, 0)) ir_fail(c->b, KEEL_ERROR_VALUE, "%s", assertion_message(c));
}

static void lower_assert_async(aten_call *c) {
    ir_value condition = aten_operand(c, 0, KEEL_BOOL);
    if (!aten_require(c, ir_count(condition) == 1, "the condition must have one element")) return;
    ir_assert(c->b, condition, assertion_message(c));
}

/* The variant says whether the number is a size, which cannot be negative. */
static void lower_constrain_range(aten_call *c) {
    int64_t value = aten_int(c, 0);
    int64_t low = aten_named_int(c, "min", c->variant ? 0 : INT64_MIN), high = aten_named_int(c, "max", INT64_MAX);
    if (value < low) ir_fail(c->b, KEEL_ERROR_VALUE, "expected at least %" PRId64 ", but got %" PRId64, low, value);
    if (value > high) ir_fail(c->b, KEEL_ERROR_VALUE, "expected at most %" PRId64 ", but got %" PRId64, high, value);
}

#define ONE "Scalar a"
#define TWO "Scalar a, Scalar b"
#define RANGE "Scalar size, *, int? min=None, int? max=None"

static const aten_row rows[] = {
    {"_operator.add", TWO, lower_arithmetic, EXPRESSION_ADD, 0},
    {"_operator.sub", TWO, lower_arithmetic, EXPRESSION_SUBTRACT, 0},
    {"_operator.mul", TWO, lower_arithmetic, EXPRESSION_MULTIPLY, 0},
    {"_operator.truediv", TWO, lower_arithmetic, EXPRESSION_DIVIDE, 0},
    {"_operator.floordiv", TWO, lower_arithmetic, EXPRESSION_FLOOR_DIVIDE, 0},
    {"_operator.mod", TWO, lower_arithmetic, EXPRESSION_MODULO, 0},
    {"_operator.pow", TWO, lower_arithmetic, EXPRESSION_POWER, 0},
    {"_operator.lshift", TWO, lower_arithmetic, EXPRESSION_SHIFT_LEFT, 0},
    {"_operator.rshift", TWO, lower_arithmetic, EXPRESSION_SHIFT_RIGHT, 0},
    {"_operator.neg", ONE, lower_arithmetic, EXPRESSION_NEGATE, 0},
    {"_operator.abs", ONE, lower_arithmetic, EXPRESSION_ABS, 0},
    {"_operator.pos", ONE, lower_positive, EXPRESSION_TO_INT, 0},
    {"_operator.and_", TWO, lower_bitwise, EXPRESSION_BIT_AND, 0},
    {"_operator.or_", TWO, lower_bitwise, EXPRESSION_BIT_OR, 0},
    {"_operator.xor", TWO, lower_bitwise, EXPRESSION_BIT_XOR, 0},
    {"_operator.eq", TWO, lower_predicate, EXPRESSION_EQUAL, 0},
    {"_operator.ne", TWO, lower_predicate, EXPRESSION_NOT_EQUAL, 0},
    {"_operator.lt", TWO, lower_predicate, EXPRESSION_LESS, 0},
    {"_operator.le", TWO, lower_predicate, EXPRESSION_LESS_EQUAL, 0},
    {"_operator.gt", TWO, lower_predicate, EXPRESSION_GREATER, 0},
    {"_operator.ge", TWO, lower_predicate, EXPRESSION_GREATER_EQUAL, 0},
    {"torch.sym_not _operator.not_", ONE, lower_predicate, EXPRESSION_NOT, 0},
    {"torch.sym_max", TWO, lower_extreme, EXPRESSION_MAX, 0},
    {"torch.sym_min", TWO, lower_extreme, EXPRESSION_MIN, 0},
    {"torch.sym_ite", "Scalar b, Scalar t, Scalar f", lower_choice, 0, 0},
    {"torch.sym_int", ONE, lower_arithmetic, EXPRESSION_TO_INT, 0},
    {"torch.sym_float", ONE, lower_float, 0, 0},
    {"torch._sym_sqrt torch.sym_sqrt", ONE, lower_sqrt, 0, 0},
    {"math.trunc", "Scalar x", lower_arithmetic, EXPRESSION_TO_INT, 0},
    {"math.floor", "Scalar x", lower_floor, 0, 0},
    {"math.ceil", "Scalar x", lower_ceil, 0, 0},

    {"item _local_scalar_dense", "Tensor self", lower_item, 0, 0},
    {"is_nonzero", "Tensor self", lower_is_nonzero, 0, 0},

    {"_assert_scalar", "Scalar self, str assert_msg", lower_assert_scalar, 0, 0},
    {"_assert_async", "Tensor self", lower_assert_async, 0, 0},
    {"_assert_async.msg", "Tensor self, str assert_msg", lower_assert_async, 0, 0},
    {"sym_constrain_range", RANGE, lower_constrain_range, false, 0},
    {"sym_constrain_range_for_size", RANGE, lower_constrain_range, true, 0},
};

const aten_family aten_scalar_family = {"scalar", rows, COUNT_OF(rows)};
