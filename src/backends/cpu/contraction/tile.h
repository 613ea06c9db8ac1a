/* The innermost loop of every product: a few rows times one panel of columns, summed in registers.
 *
 * Whatever its types, a step of a tile takes one 32-bit word from each left row and one for each column of the panel. A
 * word is a float, half a double, one or two integers, or four bytes. So the driver finds words, which it addresses as
 * floats, and only a tile's descriptor knows what they hold. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_TILE_H
#define KEEL_BACKENDS_CPU_CONTRACTION_TILE_H

#include "backends/cpu/contraction/epilogue.h"
#include "backends/cpu/contraction/matrix.h"
#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/work.h"

#define TILE_MAX_ROWS 8
#define TILE_MAX_VECTORS 4

/* The most terms that a product adds up in one float. A deeper one is summed in parts. */
#define SUM_DEPTH 768

/* A stretch of each left row that is contiguous in memory. A matmul has one, and a convolution one for each tap.
 * If rows[0] is NULL, it is all padding. */
typedef struct tile_segment {
    const float *rows[TILE_MAX_ROWS];
} tile_segment;

/* Memory that is wanted soon. In each round of its loop whose first step has none of the bits of `pause` in its number,
 * a tile asks for the TILE_PREFETCH_BYTES at `address`, and moves on by `step` bytes. The address is an integer because
 * it may pass the end of its buffer. */
typedef struct tile_prefetch {
    uintptr_t address, step;
    int64_t pause;
} tile_prefetch;

#define TILE_PREFETCH_BYTES 128
#define TILE_NO_PREFETCH ((tile_prefetch){.pause = -1})

/* Tiles of one height, each below the last, times one panel. */
typedef struct tile_stack {
    int64_t count;
    int rows; /* of each */
    int64_t columns;

    const tile_segment *segments; /* of the first tile */
    int64_t segment_count;
    int64_t begin, end; /* the elements of each segment that are used; at least one */
    int64_t row_pitch;  /* each later tile's segments are rows * row_pitch floats further on */

    /* One row for each element used, of `columns` floats and then padding up to a whole vector. */
    const float *panel;
    tile_prefetch prefetch;
    sink sink;
    bool resumes;        /* the sink's output holds the sums of earlier passes, which come before its epilogue */
    const void *context; /* for the tile's type, from its `read_panel` */
} tile_stack;

/* The part of a panel that one pass takes, or for `stream` a run of whole panels. */
typedef struct panel_piece {
    matrix values;
    int64_t first_step, steps;
    int64_t group, columns, output_column;
    const void *context; /* the product's own, for the tile's type */
} panel_piece;

typedef struct tile_kernels {
    int lanes;
    int max_vectors;
    int max_rows[TILE_MAX_VECTORS + 1]; /* for a panel of so many vectors */
    int quad_steps;                     /* how many steps four rows of a packed panel make */
    int64_t pass_steps;                 /* the most that one pass sums, or 0 if one pass must take them all */
    int bare_words;                     /* in each sum of a type from bare_tiles.h; 0 for the others */

    /* Points `t` to the piece as tiles read it, which it makes in `spare` unless the piece has that form. */
    void (*read_panel)(const panel_piece *piece, float *spare, tile_stack *t);

    /* Computes the tiles and runs their epilogue. Returns the address that prefetching has reached. */
    uintptr_t (*multiply)(const tile_stack *t);

    /* Set instead of those two by a type for so few rows that it reads the packed panels in place. */
    void (*stream)(const panel_piece *panels, const float *left, int64_t rows, int64_t left_stride, const sink *to);
} tile_kernels;

/* For float32 sums of float32 rows. The other types are in bare_tiles.h and quantized/tiles.h. */
ISA_DECLARE(tile_kernels, tile_table);

/* The width of the panels that a matrix is cut into. Only the last may be narrower. */
static inline int64_t tile_panel_width(const tile_kernels *kernels, int64_t columns) {
    int64_t vectors = ceil_div(columns, kernels->lanes);
    if (vectors <= kernels->max_vectors) return vectors * kernels->lanes;

    /* One vector less than the most makes taller tiles, which read a panel more slowly, so it is the better where it
     * fits. A last panel of a single vector is the worst. */
    int widest = kernels->max_vectors;
    bool is_narrower = vectors % (widest - 1) == 0 || vectors % widest == 1;
    return (int64_t)(widest - is_narrower) * kernels->lanes;
}

static inline int tile_max_rows(const tile_kernels *kernels, int64_t panel_width) {
    return kernels->max_rows[panel_width / kernels->lanes];
}

/* Multiplies the rows of a matrix, cut into tiles by `tile_rows`, by a panel. `t` needs no count, rows or segments. */
static inline void tile_multiply_rows(const tile_kernels *kernels, const tile_stack *t, const float *left,
                                      const partition *tile_rows) {
    tile_segment segment;
    tile_stack stack = *t;
    stack.segments = &segment;
    stack.segment_count = 1;
    for (int64_t index = 0; index < tile_rows->count; index += stack.count) {
        int64_t first = partition_start(tile_rows, index);
        stack.count = index < tile_rows->larger ? tile_rows->larger : tile_rows->count - index;
        stack.rows = (int)partition_size(tile_rows, index);
        for (int i = 0; i < stack.rows; i++) segment.rows[i] = left + (first + i) * t->row_pitch;
        stack.sink = sink_at(&t->sink, first, 0);
        stack.prefetch.address = kernels->multiply(&stack);
    }
}

/* For the first of `count` tiles, of `steps` steps each, that fetch `bytes` between them at an even rate. Asking for a
 * line again would take bandwidth from the panel in use, so they pause between requests. */
static inline tile_prefetch tile_prefetch_evenly(const void *address, int64_t bytes, int64_t steps, int64_t count) {
    const int64_t longest_period = 16;
    int64_t period = 1;
    while (period < longest_period && 2 * period <= steps &&
           2 * period * bytes <= TILE_PREFETCH_BYTES * steps * count) {
        period *= 2;
    }
    int64_t step = min_i64(ceil_div(period * bytes, steps * count), TILE_PREFETCH_BYTES);
    return (tile_prefetch){(uintptr_t)address, (uintptr_t)step, period - 1};
}

#endif
