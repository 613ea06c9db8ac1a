/* What the tiles of every type share, for `*.isa.c` and `*.dot.c` files. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_TILE_SIMD_H
#define KEEL_BACKENDS_CPU_CONTRACTION_TILE_SIMD_H

#include "backends/cpu/contraction/epilogue_simd.h"
#include "backends/cpu/contraction/tile.h"

/* The tallest tile whose sums leave `others` registers free. */
#define TILE_ROWS(vectors, others) \
    ((VF32_REGISTERS - (others)) / (vectors) < TILE_MAX_ROWS ? (VF32_REGISTERS - (others)) / (vectors) : TILE_MAX_ROWS)

/* A float tile keeps registers free for one row of the panel and one left element. */
#define FLOAT_TILE_ROWS(vectors) TILE_ROWS(vectors, (vectors) + 1)

/* Prefetches TILE_PREFETCH_BYTES, and advances the address. */
static KEEL_INLINE void prefetch_next(uintptr_t *address, uintptr_t step) {
    prefetch_l2(hint_address(*address));
    prefetch_l2(hint_address(*address + CACHE_LINE_BYTES));
    *address += step;
}

/* A tile type's `multiply`, inlined for a constant shape. It must do nothing for a shape that does not fit the
 * registers. */
typedef uintptr_t (*shaped_multiply)(const tile_stack *t, int rows, int vectors);

static KEEL_INLINE uintptr_t dispatch_rows(shaped_multiply multiply, const tile_stack *t, int vectors) {
    switch (t->rows) {
    case 1: return multiply(t, 1, vectors);
    case 2: return multiply(t, 2, vectors);
    case 3: return multiply(t, 3, vectors);
    case 4: return multiply(t, 4, vectors);
    case 5: return multiply(t, 5, vectors);
    case 6: return multiply(t, 6, vectors);
    case 7: return multiply(t, 7, vectors);
    default: return multiply(t, 8, vectors);
    }
}

static KEEL_INLINE uintptr_t tile_dispatch_lanes(shaped_multiply multiply, const tile_stack *t, int64_t lanes) {
    switch ((t->columns - 1) / lanes) {
    case 0: return dispatch_rows(multiply, t, 1);
    case 1: return dispatch_rows(multiply, t, 2);
    case 2: return dispatch_rows(multiply, t, 3);
    default: return dispatch_rows(multiply, t, 4);
    }
}

static KEEL_INLINE uintptr_t tile_dispatch(shaped_multiply multiply, const tile_stack *t) {
    return tile_dispatch_lanes(multiply, t, VF32_LANES);
}

#endif
