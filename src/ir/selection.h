/* The primitives that find elements: by their truth, their rank or their value. The rules of ir/builder.h apply. */
#ifndef KEEL_IR_SELECTION_H
#define KEEL_IR_SELECTION_H

#include "ir/builder.h"

/* `mask` has at least one axis, and is cast to bool. */
ir_value ir_nonzero(ir_builder *b, ir_value mask, int64_t count);

/* `ranks` broadcasts against x's other axes. */
ir_value ir_argselect(ir_builder *b, ir_value x, int axis, ir_value ranks);

ir_value ir_dense_rank(ir_builder *b, ir_value x);

/* The position along the last axis of `sorted` at which each of `values` would be inserted: before its equals, or after
 * them. `sorted` has rank 1, or else the leading axes of `values`. */
ir_value ir_search(ir_builder *b, ir_value sorted, ir_value values, bool after_equals);

/* Whether each element differs from the one before it along an axis. The first always does. */
ir_value ir_starts_run(ir_builder *b, ir_value x, int axis);

/* The shape rules of these primitives. */
keel_status ir_check_nonzero(const ir_node *node, keel_error *err);
keel_status ir_check_argselect(const ir_node *node, keel_error *err);
keel_status ir_check_dense_rank(const ir_node *node, keel_error *err);
keel_status ir_check_search(const ir_node *node, keel_error *err);

#endif
