/* What the losses and their gradients share. Errors are sticky, as in call.h. */
#ifndef KEEL_ATEN_OPS_LOSS_H
#define KEEL_ATEN_OPS_LOSS_H

#include "aten/call.h"

enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

int64_t loss_read_reduction(aten_call *c);

static inline int loss_class_axis(ir_value x) { return ir_rank(x) > 1 ? 1 : 0; }

/* Each has x's shape without the class axis, but for the total. Ignored samples are given class 0, so that they can be
 * looked up, and weight 0. */
typedef struct labelling {
    ir_value classes, counted, weights, total_weight;
} labelling;

/* Reads the arguments `target`, `weight` and `ignore_index`, for the scores x. */
labelling loss_read_labels(aten_call *c, ir_value x);

#endif
