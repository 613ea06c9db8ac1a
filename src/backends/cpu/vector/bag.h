/* IR_EMBEDDING_BAG, for tables with contiguous rows. A unit of work is one bag. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_BAG_H
#define KEEL_BACKENDS_CPU_VECTOR_BAG_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/vector/loop.h"

enum { BAG_TABLE, BAG_INDICES, BAG_BOUNDS, BAG_WEIGHTS };

/* Indices, bounds and weights are contiguous. */
typedef struct bag_params {
    work work;
    ir_bag_attrs attrs;
    keel_dtype table_dtype, weight_dtype; /* the second may be KEEL_NO_DTYPE */
    int64_t rows, width, row_stride, index_count;
    const void *reference_params; /* for the reference kernel, which explains a failure */
} bag_params;

ISA_DECLARE(range_task, bag_task);

#endif
