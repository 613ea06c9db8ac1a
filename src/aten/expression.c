/* Building and printing expressions. */
#include "aten/expression.h"

#include <math.h>

#include "base/number.h"

expression_syntax expression_syntax_of(expression_op op) {
    static const expression_syntax syntax[EXPRESSION_OP_COUNT] = {
        [EXPRESSION_CONSTANT] = {NULL, BINDS_AS_ATOM},
        [EXPRESSION_INPUT] = {NULL, BINDS_AS_ATOM},
        [EXPRESSION_IF] = {"if", BINDS_AS_IF},
        [EXPRESSION_NOT] = {"not ", BINDS_AS_NOT},
        [EXPRESSION_NEGATE] = {"-", BINDS_AS_SIGN},
        [EXPRESSION_ABS] = {"abs", BINDS_AS_ATOM},
        [EXPRESSION_TO_INT] = {NULL, BINDS_AS_ATOM},
        [EXPRESSION_TO_FLOAT] = {NULL, BINDS_AS_ATOM},
        [EXPRESSION_OR] = {"or", BINDS_AS_OR},
        [EXPRESSION_AND] = {"and", BINDS_AS_AND},
        [EXPRESSION_EQUAL] = {"==", BINDS_AS_COMPARISON},
        [EXPRESSION_NOT_EQUAL] = {"!=", BINDS_AS_COMPARISON},
        [EXPRESSION_LESS_EQUAL] = {"<=", BINDS_AS_COMPARISON},
        [EXPRESSION_GREATER_EQUAL] = {">=", BINDS_AS_COMPARISON},
        [EXPRESSION_LESS] = {"<", BINDS_AS_COMPARISON},
        [EXPRESSION_GREATER] = {">", BINDS_AS_COMPARISON},
        [EXPRESSION_BIT_OR] = {"|", BINDS_AS_BIT_OR},
        [EXPRESSION_BIT_XOR] = {"^", BINDS_AS_BIT_XOR},
        [EXPRESSION_BIT_AND] = {"&", BINDS_AS_BIT_AND},
        [EXPRESSION_SHIFT_LEFT] = {"<<", BINDS_AS_SHIFT},
        [EXPRESSION_SHIFT_RIGHT] = {">>", BINDS_AS_SHIFT},
        [EXPRESSION_ADD] = {"+", BINDS_AS_SUM},
        [EXPRESSION_SUBTRACT] = {"-", BINDS_AS_SUM},
        [EXPRESSION_MULTIPLY] = {"*", BINDS_AS_PRODUCT},
        [EXPRESSION_DIVIDE] = {"/", BINDS_AS_PRODUCT},
        [EXPRESSION_FLOOR_DIVIDE] = {"//", BINDS_AS_PRODUCT},
        [EXPRESSION_MODULO] = {"%", BINDS_AS_PRODUCT},
        [EXPRESSION_POWER] = {"**", BINDS_AS_POWER},
        [EXPRESSION_MAX] = {"max", BINDS_AS_ATOM},
        [EXPRESSION_MIN] = {"min", BINDS_AS_ATOM},
        [EXPRESSION_ROUND] = {"round", BINDS_AS_ATOM},
    };
    return syntax[op];
}

static int operand_count(expression_op op) {
    if (op == EXPRESSION_CONSTANT || op == EXPRESSION_INPUT) return 0;
    if (op == EXPRESSION_IF) return 3;
    return op < EXPRESSION_OR ? 1 : 2;
}

const expression *expression_make(expression_builder *b, expression node) {
    node.depth = 1;
    for (int i = 0; i < operand_count(node.op); i++) {
        if (!node.operands[i] || node.operands[i]->depth >= EXPRESSION_MAX_DEPTH) return NULL;
        if (node.operands[i]->depth >= node.depth) node.depth = node.operands[i]->depth + 1;
    }
    const expression *copy = region_copy(b->memory, &node, sizeof node);
    if (!copy) b->out_of_memory = true;
    return copy;
}

const expression *expression_int(expression_builder *b, int64_t value) {
    return expression_make(b, (expression){.op = EXPRESSION_CONSTANT, .constant.i = value});
}

const expression *expression_binary(expression_builder *b, expression_op op, const expression *x, const expression *y) {
    return expression_make(b, (expression){.op = op, .operands = {x, y}});
}

static expression_precedence precedence_of(const expression *e) {
    if (e->op != EXPRESSION_CONSTANT) return expression_syntax_of(e->op).precedence;
    bool has_sign = e->constant.is_float ? signbit(e->constant.f) : e->constant.i < 0;
    return has_sign ? BINDS_AS_SIGN : BINDS_AS_ATOM;
}

static void print_operand(const expression *e, unsigned least_precedence, text *out) {
    bool needs_brackets = precedence_of(e) < least_precedence;
    if (needs_brackets) text_printf(out, "(");
    expression_print(e, out);
    if (needs_brackets) text_printf(out, ")");
}

static void print_call(const expression *e, const char *name, text *out) {
    text_printf(out, "%s(", name);
    for (int i = 0; i < operand_count(e->op); i++) {
        if (i > 0) text_printf(out, ", ");
        expression_print(e->operands[i], out);
    }
    text_printf(out, ")");
}

/* SymPy writes n - 1 as -1 + n. */
static bool is_negative_plus_something(const expression *e) {
    const expression *first = e->operands[0];
    return e->op == EXPRESSION_ADD && first->op == EXPRESSION_CONSTANT && !first->constant.is_float &&
           first->constant.i < 0;
}

void expression_print(const expression *e, text *out) {
    expression_syntax syntax = expression_syntax_of(e->op);
    unsigned same = syntax.precedence, tighter = same + 1;
    if (e->op == EXPRESSION_CONSTANT && e->constant.is_float) {
        text_printf(out, "%s", number_format(e->constant.f).text);
    } else if (e->op == EXPRESSION_CONSTANT) {
        text_printf(out, "%lld", (long long)e->constant.i);
    } else if (e->op == EXPRESSION_INPUT) {
        text_printf(out, "%s", e->name);
    } else if (e->op == EXPRESSION_IF) {
        print_operand(e->operands[1], tighter, out);
        text_printf(out, " if ");
        print_operand(e->operands[0], tighter, out);
        text_printf(out, " else ");
        print_operand(e->operands[2], same, out);
    } else if (same == BINDS_AS_ATOM) {
        print_call(e, syntax.spelling ? syntax.spelling : e->name, out);
    } else if (operand_count(e->op) == 1) {
        text_printf(out, "%s", syntax.spelling);
        print_operand(e->operands[0], same, out);
    } else if (is_negative_plus_something(e)) {
        print_operand(e->operands[1], same, out);
        text_printf(out, " - %llu", 0 - (unsigned long long)e->operands[0]->constant.i);
    } else {
        bool groups_left = same != BINDS_AS_POWER && same != BINDS_AS_COMPARISON;
        print_operand(e->operands[0], groups_left ? same : tighter, out);
        text_printf(out, " %s ", syntax.spelling);
        print_operand(e->operands[1], tighter, out);
    }
}
