/* The two products of attention.isa.c, which includes this, for the few rows of a step of decoding. They are bound by
 * reading the KV cache, so they widen it in registers, use each vector for several rows, and prefetch the next keys and
 * values together, since memory serves two streams faster than one. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ATTENTION_FEW_ROWS_H
#define KEEL_BACKENDS_CPU_VECTOR_ATTENTION_FEW_ROWS_H

#include "backends/cpu/vector/attention_block.h"

/* A tile keeps up to FEW_TILE_ROWS * FEW_TILE_WIDTH sums in registers. Its width counts keys, or vectors of a value. */
#define FEW_TILE_ROWS 3
#define FEW_TILE_WIDTH 4

/* Keys or values, of a whole number of vectors each. */
typedef struct cached_rows {
    const void *data;
    keel_dtype dtype;
    int64_t stride, count, size;
} cached_rows;

/* Prefetches one more row of the next keys and of the next values. Each of the two products prefetches half of the
 * rows. */
static KEEL_INLINE void prefetch_next_rows(upcoming_rows *upcoming) {
    KEEL_UNROLL
    for (upcoming_rows *u = upcoming; u < upcoming + UPCOMING_TENSORS; u++) {
        if (u->count == 0) continue;
        for (int64_t i = 0; i < u->size; i += CACHE_LINE_BYTES) prefetch_l1(u->next + i);
        if (--u->count > 0) u->next += u->stride;
    }
}

static KEEL_INLINE vf32 sum_each(vf32 vectors[VF32_LANES]) {
    vf32_transpose(vectors);
    KEEL_UNROLL
    for (int k = 0; k < VF32_LANES / 2; k++) vectors[k] = vf32_add(vectors[k], vectors[k + VF32_LANES / 2]);
    KEEL_UNROLL
    for (int k = 1; k < VF32_LANES / 2; k++) vectors[0] = vf32_add(vectors[0], vectors[k]);
    return vectors[0];
}

/* Multiplies queries by keys lane by lane, and leaves the lanes to be summed. Past the last key, it repeats that
 * key. */
static KEEL_INLINE void score_tile(const float *queries, const cached_rows *keys, int64_t key, keel_dtype dtype,
                                   int rows, vf32 *products) {
    int64_t size = keys->size, starts[FEW_TILE_WIDTH];
    vf32 sums[FEW_TILE_ROWS][FEW_TILE_WIDTH];
    KEEL_UNROLL
    for (int k = 0; k < FEW_TILE_WIDTH; k++) {
        starts[k] = min_i64(key + k, keys->count - 1) * keys->stride;
        KEEL_UNROLL
        for (int r = 0; r < rows; r++) sums[r][k] = vf32_zero();
    }
    for (int64_t i = 0; i < size; i += VF32_LANES) {
        KEEL_UNROLL
        for (int k = 0; k < FEW_TILE_WIDTH; k++) {
            vf32 part = vf32_load_as(dtype, keys->data, starts[k] + i);
            KEEL_UNROLL
            for (int r = 0; r < rows; r++) sums[r][k] = vf32_fma(part, vf32_load(queries + r * size + i), sums[r][k]);
        }
    }
    KEEL_UNROLL
    for (int r = 0; r < rows; r++) {
        KEEL_UNROLL
        for (int k = 0; k < FEW_TILE_WIDTH; k++) products[r * VF32_LANES + k] = sums[r][k];
    }
}

static KEEL_INLINE void score_rows(query_block *b, const cached_rows *keys, int64_t row, keel_dtype dtype, int rows) {
    for (int64_t key = 0; key < keys->count; key += VF32_LANES) {
        vf32 products[FEW_TILE_ROWS * VF32_LANES];
        for (int64_t k = key; k < key + VF32_LANES; k += FEW_TILE_WIDTH) {
            for (int i = 0; i < FEW_TILE_WIDTH / 2; i++) prefetch_next_rows(b->upcoming);
            score_tile(b->queries + row * keys->size, keys, k, dtype, rows, products + (k - key));
        }
        for (int r = 0; r < rows; r++) {
            vf32_store(b->scores + (row + r) * ATTENTION_KEYS + key, sum_each(products + r * VF32_LANES));
        }
    }
}

static KEEL_INLINE void total_tile(query_block *b, const cached_rows *values, int64_t row, int64_t column,
                                   bool is_first, keel_dtype dtype, int rows, int vectors) {
    const float *weights = b->scores + row * ATTENTION_KEYS;
    int64_t keys_per_prefetch = 2 * values->size / (vectors * VF32_LANES), next_prefetch = 0;
    vf32 sums[FEW_TILE_ROWS][FEW_TILE_WIDTH];
    KEEL_UNROLL
    for (int r = 0; r < rows; r++) {
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = vf32_zero();
    }
    for (int64_t key = 0; key < values->count; key++) {
        if (key == next_prefetch) {
            prefetch_next_rows(b->upcoming);
            next_prefetch += keys_per_prefetch;
        }
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) {
            vf32 part = vf32_load_as(dtype, values->data, key * values->stride + column + v * VF32_LANES);
            KEEL_UNROLL
            for (int r = 0; r < rows; r++) {
                sums[r][v] = vf32_fma(vf32_splat(weights[r * ATTENTION_KEYS + key]), part, sums[r][v]);
            }
        }
    }
    KEEL_UNROLL
    for (int r = 0; r < rows; r++) {
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) {
            float *at = b->totals + (row + r) * values->size + column + v * VF32_LANES;
            vf32_store(at, is_first ? sums[r][v] : vf32_fma(vf32_load(at), vf32_splat(b->carry[row + r]), sums[r][v]));
        }
    }
}

static KEEL_INLINE void total_rows(query_block *b, const cached_rows *values, int64_t row, bool is_first,
                                   keel_dtype dtype, int rows) {
    const int64_t width = FEW_TILE_WIDTH * VF32_LANES;
    int64_t column = 0;
    for (; column + width <= values->size; column += width) {
        total_tile(b, values, row, column, is_first, dtype, rows, FEW_TILE_WIDTH);
    }
    for (; column < values->size; column += VF32_LANES) total_tile(b, values, row, column, is_first, dtype, rows, 1);
}

typedef enum few_product { FEW_SCORES, FEW_FIRST_TOTALS, FEW_LATER_TOTALS } few_product;

static KEEL_INLINE void multiply_rows(query_block *b, few_product which, const cached_rows *cached, int64_t row,
                                      keel_dtype dtype, int rows) {
    if (which == FEW_SCORES) {
        score_rows(b, cached, row, dtype, rows);
    } else {
        total_rows(b, cached, row, which == FEW_FIRST_TOTALS, dtype, rows);
    }
}

static KEEL_INLINE void multiply_few_as(query_block *b, few_product which, const cached_rows *cached,
                                        keel_dtype dtype) {
    partition tiles = partition_by_size(b->rows, FEW_TILE_ROWS);
    for (int64_t tile = 0; tile < tiles.count; tile++) {
        int64_t row = partition_start(&tiles, tile);
        switch (partition_size(&tiles, tile)) {
        case 1: multiply_rows(b, which, cached, row, dtype, 1); break;
        case 2: multiply_rows(b, which, cached, row, dtype, 2); break;
        default: multiply_rows(b, which, cached, row, dtype, FEW_TILE_ROWS); break;
        }
    }
}

/* Sets the block's scores, as [row, key], from keys. Or, once they are weights, adds values to its totals. */
static void multiply_few(query_block *b, few_product which, cached_rows cached) {
    switch (cached.dtype) {
    case KEEL_FLOAT16: multiply_few_as(b, which, &cached, KEEL_FLOAT16); break;
    case KEEL_BFLOAT16: multiply_few_as(b, which, &cached, KEEL_BFLOAT16); break;
    default: multiply_few_as(b, which, &cached, KEEL_FLOAT32); break;
    }
}

#endif
