/* Rules of pass_recognize. Each gives the new value of an old node, or NULL if it does not apply. */
#ifndef KEEL_PASSES_RECOGNIZE_H
#define KEEL_PASSES_RECOGNIZE_H

#include "passes/patterns.h"
#include "passes/rewriter.h"

ir_value recognize_rotary_embedding(rewriter *r, ir_value node);
ir_value recognize_position_comparison(rewriter *r, ir_value node);
ir_value recognize_complex_product(rewriter *r, ir_value node);

/* Whether a node puts two tensors of float32 or float64 side by side, as the parts of complex numbers lie. */
static inline bool is_joined_pairs(ir_value node) {
    return node->op == IR_CONCAT && node->input_count == 2 && node->attrs.along->axis == ir_rank(node) - 1 &&
           (node->dtype == KEEL_FLOAT32 || node->dtype == KEEL_FLOAT64) && ir_count(node) > 0 &&
           ir_dim(node, -1) == 2 && ir_dim(node->inputs[0], -1) == 1;
}

#endif
