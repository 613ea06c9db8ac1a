/* The matrix product of a mixture of experts. The rows are cut into groups, and each group is multiplied by its own
 * matrix. The rules of ir/builder.h apply. */
#ifndef KEEL_IR_GROUPED_MATMUL_H
#define KEEL_IR_GROUPED_MATMUL_H

#include "ir/builder.h"

/* The inputs of IR_GROUPED_MATMUL after IR_LEFT and IR_RIGHT. Only pass_quantize sets the scales. IR_RIGHT then holds
 * codes. The codes, scales and attributes mean what they do in an IR_DEQUANTIZE of shape [G * N, K]. The rows of x are
 * then rounded, as they are for any weight that Keel has quantised. */
enum { IR_GROUP_ENDS = IR_RIGHT + 1, IR_GROUP_SCALES, IR_GROUPED_INPUTS };

ir_value ir_grouped_matmul(ir_builder *b, ir_value x, ir_value weights, ir_value ends);

keel_status ir_check_grouped_matmul(const ir_node *node, keel_error *err);

#endif
