/* The vector loops of reductions and pools: they combine the rows or the columns of one small tile. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_FOLDS_H
#define KEEL_BACKENDS_CPU_VECTOR_FOLDS_H

#include "backends/cpu/simd/isa_table.h"
#include "ir/ir.h"

/* A tile is never empty. A row's elements are adjacent, and the stride counts elements. */
typedef struct fold_tile {
    const void *data;
    int64_t rows, columns, row_stride;
} fold_tile;

/* The most rows that `locate_in_columns` takes. */
#define MOST_LOCATED_ROWS 255

/* These loops touch only the tile's own elements, and one result for each row or column, which must lie apart from
 * it. */
typedef struct fold_loops {
    void (*each_row)(void *results, const fold_tile *x, uint64_t flip);
    void (*each_column)(void *results, const fold_tile *x, uint64_t flip);

    /* These find where an extreme is. They search each row or column whose position is still negative for the first
     * element that is NaN or equals its `wanted`. If there is one, they store its index plus `first`. */
    void (*locate_in_rows)(int64_t *positions, const fold_tile *x, const void *wanted, int64_t first);
    void (*locate_in_columns)(int64_t *positions, const fold_tile *x, const void *wanted, int64_t first);
} fold_loops;

typedef enum fold_kind {
    FOLD_SUM_FLOAT32,
    FOLD_SUM_FLOAT64,
    FOLD_SUM_INT64,
    FOLD_PRODUCT_FLOAT64,
    FOLD_PRODUCT_INT64,
    FOLD_SUM_OF_SQUARES, /* reads float32. This and the next three convert as they read, and may be absent */
    FOLD_SUM_OF_FLOAT16,
    FOLD_SUM_OF_BFLOAT16,
    FOLD_PRODUCT_OF_FLOAT32, /* in float64 */
    FOLD_MAX_FLOAT32,
    FOLD_MAX_FLOAT64,
    FOLD_MAX_INT64,
    FOLD_MAX_INT32,
    FOLD_MAX_INT16,
    FOLD_MAX_UINT8,
    FOLD_KIND_COUNT
} fold_kind;

typedef struct fold_library {
    fold_loops kinds[FOLD_KIND_COUNT];
} fold_library;

ISA_DECLARE(fold_library, fold_table);

/* One combiner on one dtype. A minimum, or a maximum of integers of the other sign, is the maximum of the elements with
 * some bits flipped. */
typedef struct fold {
    const fold_loops *loops;
    uint64_t flip;    /* the bits to flip, repeated for each element */
    keel_dtype dtype; /* of the tile and of the results: the one asked for, or a wider one */
    int64_t element_size;
} fold;

/* For IR_SUM, IR_PRODUCT, IR_MAX or IR_MIN. */
fold fold_for(ir_combiner combiner, keel_dtype dtype, isa_level isa);

static inline void fold_each_row(const fold *f, void *results, fold_tile x) {
    f->loops->each_row(results, &x, f->flip);
}

static inline void fold_each_column(const fold *f, void *results, fold_tile x) {
    f->loops->each_column(results, &x, f->flip);
}

#endif
