/* Products with so few rows or columns that the time goes to reading an operand, which is therefore read in place. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_THIN_H
#define KEEL_BACKENDS_CPU_CONTRACTION_THIN_H

#include "backends/cpu/contraction/matrix.h"
#include "backends/cpu/contraction/tile.h"

#define THIN_MAX_ROWS 4

/* Reading this many streams at once gets more bandwidth from memory than reading one. */
#define THIN_STREAMS 4

/* stream_panels and sweep_rows add up their parts of the depth in floats, which limits the depth that they accept. */
#define THIN_MAX_STREAMED_DEPTH (32 * SUM_DEPTH)

/* A block of at most THIN_MAX_ROWS rows and, unless a kernel says otherwise, one panel's columns. */
typedef struct thin_block {
    const float *left;
    int64_t left_stride;
    matrix right;
    int64_t rows, depth, columns;
    epilogue_target target;
} thin_block;

/* Each computes the block and stores it, and leaves epilogue_activate to the caller. */
typedef struct thin_kernels {
    void (*stream_rows)(const thin_block *b); /* for a column stride of 1 */
    void (*dot_columns)(const thin_block *b); /* for a depth stride of 1 */

    /* This needs a column stride of 1, takes any number of columns, and needs a depth of at most
     * THIN_MAX_STREAMED_DEPTH. It reads along whole rows of a wide matrix, which memory delivers twice as fast as the
     * same rows a panel at a time. */
    void (*sweep_rows)(const thin_block *b);

    /* Multiplies a single row by THIN_STREAMS * length whole packed panels. `b` describes the first panel. */
    void (*stream_panels)(const thin_block *b, int64_t length);
} thin_kernels;

ISA_DECLARE(thin_kernels, thin_table);

#endif
