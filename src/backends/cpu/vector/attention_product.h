/* The small matrix products of attention.isa.c, which includes this. Their right side and their result are padded to
 * whole vectors. Their left side is read an element at a time, so it may have any strides and needs no packing. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ATTENTION_PRODUCT_H
#define KEEL_BACKENDS_CPU_VECTOR_ATTENTION_PRODUCT_H

#include "backends/cpu/simd/simd.h"

#define TILE_VECTORS (VF32_REGISTERS / 8)
#define TILE_ROWS 8

/* Rows of a tensor that will be needed soon. A zeroed struct has none. */
typedef struct upcoming_rows {
    const char *next;
    int64_t count, stride, size; /* the last two in bytes */
} upcoming_rows;

#define UPCOMING_TENSORS 2

/* result[rows, vectors] = left[rows, depth] * right[depth, vectors], plus each old row times its `carry`, if any. */
typedef struct small_product {
    int64_t rows, depth, vectors;
    const float *left;
    int64_t left_row_stride, left_depth_stride;
    const float *right;
    int64_t right_stride;
    float *result;
    int64_t result_stride;
    const float *carry;

    /* A row of each is prefetched for every row of the result, so that memory is busy while the product is. */
    upcoming_rows *upcoming;
} small_product;

static void prefetch_upcoming(upcoming_rows *upcoming, int64_t rows) {
    for (upcoming_rows *u = upcoming; u < upcoming + UPCOMING_TENSORS; u++) {
        int64_t count = min_i64(rows, u->count);
        for (int64_t row = 0; row < count; row++) {
            for (int64_t i = 0; i < u->size; i += CACHE_LINE_BYTES) prefetch_l2(u->next + row * u->stride + i);
        }
        u->count -= count;
        if (u->count > 0) u->next += count * u->stride;
    }
}

static KEEL_INLINE void product_tile(const small_product *p, int64_t row, int64_t column, int rows, int vectors) {
    int64_t row_stride = p->left_row_stride, depth_stride = p->left_depth_stride, right_stride = p->right_stride;
    int64_t result_stride = p->result_stride;
    const float *left = p->left + row * row_stride, *right = p->right + column;
    float *result = p->result + row * result_stride + column;

    vf32 sums[TILE_ROWS][TILE_VECTORS];
    KEEL_UNROLL
    for (int r = 0; r < rows; r++) {
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = vf32_zero();
    }
    for (int64_t k = 0; k < p->depth; k++) {
        vf32 loaded[TILE_VECTORS];
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) loaded[v] = vf32_load(right + k * right_stride + v * VF32_LANES);
        KEEL_UNROLL
        for (int r = 0; r < rows; r++) {
            vf32 factor = vf32_splat(left[k * depth_stride + r * row_stride]);
            KEEL_UNROLL
            for (int v = 0; v < vectors; v++) sums[r][v] = vf32_fma(factor, loaded[v], sums[r][v]);
        }
    }
    const float *carry = p->carry;
    KEEL_UNROLL
    for (int r = 0; r < rows; r++) {
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) {
            float *at = result + r * result_stride + v * VF32_LANES;
            vf32_store(at, carry ? vf32_fma(vf32_load(at), vf32_splat(carry[row + r]), sums[r][v]) : sums[r][v]);
        }
    }
}

static KEEL_INLINE void product_strip(const small_product *p, int64_t column, int vectors) {
    /* As many rows as leave registers for the operands. */
    const int most_rows = vectors == TILE_VECTORS ? 6 : TILE_ROWS;
    int64_t row = 0;
    for (; row + most_rows <= p->rows; row += most_rows) {
        prefetch_upcoming(p->upcoming, most_rows + 1);
        product_tile(p, row, column, most_rows, vectors);
    }
    for (; row + 4 <= p->rows; row += 4) product_tile(p, row, column, 4, vectors);
    for (; row + 2 <= p->rows; row += 2) product_tile(p, row, column, 2, vectors);
    if (row < p->rows) product_tile(p, row, column, 1, vectors);
}

static void small_multiply(const small_product *p) {
    for (int64_t done = 0; done < p->vectors;) {
        /* Strips of equal width, since a narrow one spends more of its time on loads. */
        int64_t left = p->vectors - done;
        int64_t vectors = left == TILE_VECTORS + 1 ? (left + 1) / 2 : min_i64(left, TILE_VECTORS);
        switch (vectors) {
        case 1: product_strip(p, done * VF32_LANES, 1); break;
#if TILE_VECTORS == 4
        case 2: product_strip(p, done * VF32_LANES, 2); break;
        case 3: product_strip(p, done * VF32_LANES, 3); break;
#endif
        default: product_strip(p, done * VF32_LANES, TILE_VECTORS); break;
        }
        done += vectors;
    }
}

#endif
