/* Copies between two layouts of one shape, cut into planes that are small enough for the caches. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_COPY_H
#define KEEL_BACKENDS_CPU_VECTOR_COPY_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/vector/loop.h"

/* Strides count elements. The destination's columns are closer together than its rows. */
typedef struct plane_strides {
    int64_t to_row, to_column, from_row, from_column;
    int64_t element_size;
} plane_strides;

typedef void (*plane_copy)(void *to, const void *from, int64_t rows, int64_t columns, const plane_strides *strides);

/* The most channels that `interleave` and `deinterleave` take. */
#define FEW_CHANNELS 4

typedef struct plane_library {
    plane_copy runs;     /* both column strides are 1 */
    plane_copy elements; /* any strides */

    /* These are for elements of 4 bytes, where `to_column` and `from_row` are 1. */
    plane_copy transpose;
    plane_copy interleave;   /* a few columns, and no gaps in the destination */
    plane_copy deinterleave; /* a few rows, and no gaps in the source */
} plane_library;

ISA_DECLARE(plane_library, planes);

typedef struct copy_plan {
    plane_copy copy;
    plane_strides strides;
    int64_t rows, columns;           /* in all */
    int64_t row_chunk, column_chunk; /* in one plane */
    int64_t plane_count;
    loop_nest planes; /* the last two axes step over the rows and the columns */
} copy_plan;

/* The layouts are not empty, and `to` does not overlap itself. */
void copy_plan_make(const tensor_layout *to, const tensor_layout *from, keel_dtype dtype, isa_level isa,
                    copy_plan *out);

/* Copies the planes in [begin, end). */
void copy_planes(const copy_plan *plan, void *to, const void *from, int64_t begin, int64_t end);

#endif
