/* Python's arithmetic as IR, for numbers that only a run knows. It means what expression_evaluate does, and fails the
 * run where that returns false. Errors are the builder's. */
#ifndef KEEL_ATEN_OPS_DEFERRED_ARITHMETIC_H
#define KEEL_ATEN_OPS_DEFERRED_ARITHMETIC_H

#include "aten/expression.h"
#include "ir/builder.h"

#define UNDEFINED_RESULT "the result is undefined, or does not fit in 64 bits"

/* The operands have rank 0, and are bool, int64 or float64. `y` is NULL for an operation on one number. Powers, shifts
 * and EXPRESSION_TO_FLOAT are not supported. */
ir_value deferred_apply(ir_builder *b, const expression *operation, ir_value x, ir_value y);

#endif
