/* IR_RANDOM, with one of Philox's blocks in each 64-bit lane. It draws the same numbers as the reference kernel. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_RANDOM_H
#define KEEL_BACKENDS_CPU_VECTOR_RANDOM_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/work.h"

/* The elements in a unit of work. */
#define RANDOM_UNIT 256

typedef struct random_params {
    work work;
    keel_dtype dtype;
    int64_t count, stream, key_stride;
} random_params;

ISA_DECLARE(range_task, random_task);

#endif
