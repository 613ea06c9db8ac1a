/* What the losses and their gradients share. Errors are sticky, as in call.h. */
#ifndef KEEL_ATEN_OPS_LOSS_H
#define KEEL_ATEN_OPS_LOSS_H

#include "aten/call.h"

enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

int64_t loss_read_reduction(aten_call *c);

static inline int loss_class_axis(ir_value x) { return ir_rank(x) > 1 ? 1 : 0; }

/* `total_weight` has rank 0, and the others have the scores' shape without the class axis. An ignored sample has weight
 * 0, and class 0 so that it can still be looked up. */
typedef struct class_labels {
    ir_value classes, counted, weights, total_weight;
} class_labels;

/* Reads the arguments `target`, `weight` and `ignore_index`, for the scores x. */
class_labels loss_read_labels(aten_call *c, ir_value x);

#endif
