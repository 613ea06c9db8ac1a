/* The norms that keep running statistics for each channel. The rows are in norm.c. */
#ifndef KEEL_ATEN_OPS_BATCH_NORM_H
#define KEEL_ATEN_OPS_BATCH_NORM_H

#include "aten/call.h"

/* A variant's bits say what an overload takes after (input, weight, bias), and what it gives after its output. */
enum batch_norm_variant {
    BATCH_NORM_TAKES_STATS = 1,    /* running_mean and running_var */
    BATCH_NORM_TAKES_TRAINING = 2, /* without it and the next, it never trains */
    BATCH_NORM_ALWAYS_TRAINS = 4,
    BATCH_NORM_GIVES_MOMENTS = 8,  /* the batch's mean and inverse standard deviation */
    BATCH_NORM_GIVES_RESERVE = 16, /* cuDNN's workspace, which is empty */
    BATCH_NORM_GIVES_STATS = 32    /* the new running statistics, in place of a write */
};

void aten_lower_batch_norm(aten_call *c);
void aten_lower_batch_norm_backward(aten_call *c);
void aten_lower_instance_norm(aten_call *c);

#endif
