/* The rules of pass_recognize. */
#ifndef KEEL_PASSES_RECOGNIZE_H
#define KEEL_PASSES_RECOGNIZE_H

#include "passes/match.h"

extern const pattern_rule attention_rule, rotary_rule, position_comparison_rule, complex_product_rule;

/* Whether a node puts two tensors of float32 or float64 side by side, as the parts of complex numbers lie. */
static inline bool is_joined_pairs(ir_value node) {
    return node->op == IR_CONCAT && node->input_count == 2 && node->attrs.along->axis == ir_rank(node) - 1 &&
           (node->dtype == KEEL_FLOAT32 || node->dtype == KEEL_FLOAT64) && ir_count(node) > 0 &&
           ir_dim(node, -1) == 2 && ir_dim(node->inputs[0], -1) == 1;
}

#endif
