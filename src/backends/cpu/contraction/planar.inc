/* The loops of a planar convolution, for a type `element`. */
#include "backends/cpu/contraction/element_vector.inc"
#include "backends/cpu/contraction/planar.h"

/* The smaller of the two operands, weights or pixels, stays in registers while the other is loaded one vector at a
 * time. */
static KEEL_INLINE void add_step(vector sums[], const element *pixels, const element *const weights[], int64_t weight,
                                 int rows, int vectors) {
    vector held[PLANAR_MAX_ROWS];
    bool holds_weights = rows < vectors;
    int held_count = holds_weights ? rows : vectors, passing_count = holds_weights ? vectors : rows;
    KEEL_UNROLL
    for (int h = 0; h < held_count; h++) held[h] = holds_weights ? splat(weights[h][weight]) : load(pixels + h * LANES);
    KEEL_UNROLL
    for (int p = 0; p < passing_count; p++) {
        vector passing = holds_weights ? load(pixels + p * LANES) : splat(weights[p][weight]);
        KEEL_UNROLL
        for (int h = 0; h < held_count; h++) {
            vector *sum = &sums[holds_weights ? h * vectors + p : p * vectors + h];
            *sum = multiply_add(held[h], passing, *sum);
        }
    }
}

static KEEL_INLINE void multiply_rows(const planar_product *p, int64_t begin, int64_t end, int rows) {
    const int vectors = planar_tile_vectors(rows);
    const element *weights[PLANAR_MAX_ROWS];
    KEEL_UNROLL
    for (int i = 0; i < rows; i++) weights[i] = (const element *)p->weights + i * p->weight_pitch;
    const planar_step *first = p->steps + begin, *last = p->steps + end;
    for (int64_t x = 0; x < p->length; x += vectors * LANES) {
        vector sums[PLANAR_MAX_ROWS * PLANAR_MAX_VECTORS];
        KEEL_UNROLL
        for (int i = 0; i < rows * vectors; i++) sums[i] = (vector){0};
        for (int i = 0; i < rows; i++) {
            uintptr_t row = p->output + (size_t)i * p->output_pitch + (size_t)x * sizeof(element);
            KEEL_UNROLL
            for (size_t byte = 0; byte < vectors * sizeof(vector); byte += CACHE_LINE_BYTES)
                prefetch_l2(hint_address(row + byte));
        }
        const element *band = (const element *)p->band + x;
        for (const planar_step *s = first; s < last; s++)
            add_step(sums, band + s->band, weights, s->weight, rows, vectors);
        KEEL_UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            element *to = (element *)p->sums + i / vectors * p->sum_pitch + x + i % vectors * LANES;
            store(to, begin == 0 ? sums[i] : sums[i] + load(to));
        }
    }
}

static void multiply(const planar_product *p) {
    for (int64_t begin = 0; begin == 0 || begin < p->step_count; begin += SUM_DEPTH) {
        int64_t end = min_i64(begin + SUM_DEPTH, p->step_count);
        switch (p->rows) {
        case 1: multiply_rows(p, begin, end, 1); break;
        case 2: multiply_rows(p, begin, end, 2); break;
        case 3: multiply_rows(p, begin, end, 3); break;
        default: multiply_rows(p, begin, end, 4); break;
        }
    }
}

static void copy(void *to, int64_t to_step, const void *from, int64_t from_step, int64_t count, int64_t ahead) {
    if (to_step == 1 && from_step == 1 && count >= LANES) {
        for (int64_t i = 0; i < count - LANES; i += LANES) {
            prefetch_l2(hint_address((uintptr_t)((const element *)from + i) + (uintptr_t)ahead));
            store((element *)to + i, load((const element *)from + i));
        }
        store((element *)to + count - LANES, load((const element *)from + count - LANES));
        return;
    }
    for (int64_t i = 0; i < count; i++) ((element *)to)[i * to_step] = ((const element *)from)[i * from_step];
}
