/* Finds what models write out in smaller steps. The rules for RMS norm are here, and the others in files of their own.
 */
#include "passes/recognize.h"

#include "passes/passes.h"
#include "passes/patterns.h"

enum { X, WEIGHT, ONE, SUM, COUNT, EPSILON };

static bool is_rms_norm(const pattern_match *m) {
    ir_value x = m->values[X];
    const ir_axis_attrs *along = m->values[SUM]->attrs.along;
    return x->dtype == KEEL_FLOAT32 && ir_count(x) > 0 && match_number(m, ONE, 0) == 1 &&
           match_number(m, COUNT, 0) == (double)ir_dim(x, -1) && along->combiner == IR_SUM &&
           along->axes == 1U << (ir_rank(x) - 1);
}

static ir_value build_rms_norm(ir_builder *b, const pattern_match *m) {
    ir_value x = m->values[X], half = operand(x, MAP_CAST, 0);
    ir_norm_attrs attrs = {.epsilon = match_number(m, EPSILON, 0), .first_axis = ir_rank(x) - 1};
    return ir_norm(b, rewritten(m->rewriter, half && dtype_is_half(half->dtype) ? half : x), NULL, NULL, attrs);
}

#define MEAN_SQUARE DIV(AS(SUM, REDUCE(MUL(TENSOR(X), TENSOR(X)))), NUMBER(COUNT))

static const pattern_rule rms_norm_rule = {
    PATTERN(ANY_ORDER(MUL(TENSOR(X), BROADCAST(DIV(NUMBER(ONE), SQRT(ADD(MEAN_SQUARE, NUMBER(EPSILON)))))))),
    is_rms_norm,
    build_rms_norm,
};

/* Whether the rule above has made X a norm that has no weight yet, and WEIGHT varies along the last axis alone. */
static bool is_norm_times_weight(const pattern_match *m) {
    ir_value x = m->values[X], norm = match_rewritten(m, X), weight = without_broadcast(m->values[WEIGHT]);
    return x->op == IR_MAP && norm->op == IR_NORM && !norm->inputs[1] && ir_count(weight) == ir_dim(x, -1) &&
           ir_dim(weight, -1) == ir_dim(x, -1);
}

static ir_value build_weighted_norm(ir_builder *b, const pattern_match *m) {
    ir_value norm = match_rewritten(m, X);
    return ir_norm(b, norm->inputs[0], match_rewritten(m, WEIGHT), NULL, *norm->attrs.norm);
}

static const pattern_rule norm_weight_rule = {
    PATTERN(ANY_ORDER(MUL(READ_ONCE(TENSOR(X)), TENSOR(WEIGHT)))),
    is_norm_times_weight,
    build_weighted_norm,
};

static ir_value recognize_node(rewriter *r, ir_value node, void *context) {
    static const pattern_rule *const rules[] = {&norm_weight_rule,         &rms_norm_rule,
                                                &attention_rule,           &rotary_rule,
                                                &position_comparison_rule, &complex_product_rule};
    (void)context;
    /* Most nodes are views or weights, and every rule's root has two inputs. */
    return node->input_count < 2 ? rewriter_copy(r, node) : apply_rules(rules, COUNT_OF(rules), r, node);
}

static bool suggests_a_pattern(ir_value node) {
    return node->op == IR_SOFTMAX || node->op == IR_REDUCE || node->op == IR_ATTENTION || is_joined_pairs(node);
}

keel_status pass_recognize(ir_graph *graph, keel_error *err) {
    return graph_has(graph, suggests_a_pattern) ? rewrite_graph(graph, recognize_node, NULL, err) : KEEL_OK;
}
