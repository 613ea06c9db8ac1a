/* The softmax of attention_float64.c. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_ATTENTION_FLOAT64_H
#define KEEL_BACKENDS_CPU_CONTRACTION_ATTENTION_FLOAT64_H

#include "backends/cpu/simd/isa_table.h"

/* Turns scores into their softmax in place, or into zeros if they are all -inf. */
typedef void (*softmax_function)(double *scores, int64_t count);

ISA_DECLARE(softmax_function, softmax_of_doubles);

#endif
