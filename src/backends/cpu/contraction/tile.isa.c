#include "backends/cpu/contraction/tile.h"

#include "backends/cpu/contraction/sink_simd.h"

/* The registers hold the sums, one row of the panel and one left element. */
#define MAX_VECTORS (VF32_REGISTERS / 8)
#define FITTING_ROWS(vectors) ((VF32_REGISTERS - 1) / (vectors)-1)
#define MAX_ROWS(vectors) (FITTING_ROWS(vectors) < TILE_MAX_ROWS ? FITTING_ROWS(vectors) : TILE_MAX_ROWS)

typedef vf32 tile_sums[TILE_MAX_VECTORS][TILE_MAX_ROWS];

static KEEL_INLINE void add_segment(tile_sums sums, const tile *t, const tile_segment *segment, const float *panel,
                                    uintptr_t *upcoming, int rows, int vectors) {
    const float *left[TILE_MAX_ROWS];
    KEEL_UNROLL
    for (int i = 0; i < rows; i++) left[i] = segment->rows[i] + t->end;

    uintptr_t step = t->prefetch.step;
    int64_t k = t->begin - t->end;
    do {
        vf32 right[TILE_MAX_VECTORS];
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) right[v] = vf32_load(panel + v * VF32_LANES);
        panel += vectors * VF32_LANES;
        prefetch_l2((const void *)*upcoming);
        if (vectors * sizeof(vf32) > CACHE_LINE_BYTES) prefetch_l2((const void *)(*upcoming + CACHE_LINE_BYTES));
        *upcoming += step;
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) {
            vf32 x = vf32_splat(left[i][k]);
            KEEL_UNROLL
            for (int v = 0; v < vectors; v++) sums[v][i] = vf32_fma(x, right[v], sums[v][i]);
        }
    } while (++k != 0);
}

static KEEL_INLINE void prefetch_rows(const float *first, int64_t stride, int rows, int vectors) {
    KEEL_UNROLL
    for (int i = 0; i < rows; i++) {
        KEEL_UNROLL
        for (size_t byte = 0; byte < vectors * sizeof(vf32); byte += CACHE_LINE_BYTES) {
            prefetch_l1((const char *)(first + i * stride) + byte);
        }
    }
}

static KEEL_INLINE void multiply_shape(const tile *t, int rows, int vectors) {
    if (vectors > MAX_VECTORS || rows > MAX_ROWS(vectors)) return;
    prefetch_rows(t->sink.out, t->sink.stride, rows, vectors);
    if (t->sink.addend && t->sink.addend != t->sink.out) prefetch_rows(t->sink.addend, t->sink.stride, rows, vectors);

    tile_sums sums;
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) {
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) sums[v][i] = vf32_zero();
    }
    const float *panel = t->panel;
    uintptr_t upcoming = t->prefetch.address;
    for (int64_t s = 0; s < t->segment_count; s++) {
        if (t->segments[s].rows[0]) add_segment(sums, t, &t->segments[s], panel, &upcoming, rows, vectors);
        panel += (t->end - t->begin) * vectors * VF32_LANES;
    }

    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) {
        int64_t column = (int64_t)v * VF32_LANES;
        sink_store(&t->sink, column, v == vectors - 1 ? t->columns - column : VF32_LANES, sums[v], rows, rows);
    }
}

static KEEL_INLINE void multiply_width(const tile *t, int vectors) {
    switch (t->rows) {
    case 1: multiply_shape(t, 1, vectors); break;
    case 2: multiply_shape(t, 2, vectors); break;
    case 3: multiply_shape(t, 3, vectors); break;
    case 4: multiply_shape(t, 4, vectors); break;
    case 5: multiply_shape(t, 5, vectors); break;
    case 6: multiply_shape(t, 6, vectors); break;
    case 7: multiply_shape(t, 7, vectors); break;
    default: multiply_shape(t, 8, vectors); break;
    }
}

static void multiply(const tile *t) {
    switch ((t->columns - 1) / VF32_LANES) {
    case 0: multiply_width(t, 1); break;
    case 1: multiply_width(t, 2); break;
    case 2: multiply_width(t, 3); break;
    default: multiply_width(t, 4); break;
    }
}

const tile_kernels ISA_NAME(tile_table) = {
    .lanes = VF32_LANES,
    .max_vectors = MAX_VECTORS,
    .max_rows = {0, MAX_ROWS(1), MAX_ROWS(2), MAX_ROWS(3), MAX_ROWS(4)},
    .multiply = multiply,
};
