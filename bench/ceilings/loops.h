/* The fastest loops that this processor can run, as yardsticks. Safe from any thread. */
#ifndef KEEL_BENCH_CEILINGS_LOOPS_H
#define KEEL_BENCH_CEILINGS_LOOPS_H

#include "backends/cpu/simd/isa_table.h"

/* Each returns a value that depends on all of its work, so that the compiler keeps it. */
typedef struct ceiling_loops {
    float (*multiply_add)(int64_t flops);
    float (*read)(const float *values, int64_t count);
} ceiling_loops;

ISA_DECLARE(ceiling_loops, ceiling_table);

#endif
