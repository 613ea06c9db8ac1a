/* The loops that copy one plane of elements between two layouts. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_COPY_H
#define KEEL_BACKENDS_CPU_MOVEMENT_COPY_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/simd/shuffle_lanes.h"
#include "base/macros.h"

/* The most channels that are shuffled. */
#define FEW_CHANNELS 4

/* Strides count elements. The destination's columns are closer together than its rows. */
typedef struct plane_strides {
    int64_t to_row, to_column, from_row, from_column;
    int64_t element_size;

    /* For a few channels: the bytes that vector i of the source gives to vector j of the destination, as [j][i]. */
    const uint8_t (*lanes)[FEW_CHANNELS][16];
} plane_strides;

typedef void (*plane_copy)(void *to, const void *from, int64_t rows, int64_t columns, const plane_strides *strides);

typedef struct plane_library {
    plane_copy runs;     /* both column strides are 1 */
    plane_copy elements; /* any strides */

    /* In these, `to_column` and `from_row` are 1. The last two are NULL if the instruction set cannot shuffle bytes. */
    plane_copy transpose;
    plane_copy interleave;   /* a few columns, and no gaps in the destination */
    plane_copy deinterleave; /* a few rows, and no gaps in the source */
} plane_library;

ISA_DECLARE(plane_library, planes);

#endif
