/* The GEMM tiles for float64, int32 and int64. They are *bare*: their epilogue adds the addend and does nothing else.
 * Integers wrap. In a gemm_problem for them, the strides of the left operand and of the target count 32-bit words, and
 * the right operand counts its own elements. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_BARE_TILES_H
#define KEEL_BACKENDS_CPU_CONTRACTION_BARE_TILES_H

#include "backends/cpu/contraction/tile.h"

typedef struct bare_tiles {
    tile_kernels blocked;
    tile_kernels streaming; /* for one row or one column, and a right operand that is not packed */
} bare_tiles;

ISA_DECLARE(bare_tiles, float64_tiles);
ISA_DECLARE(bare_tiles, int32_tiles);
ISA_DECLARE(bare_tiles, int64_tiles);

/* Returns NULL for a dtype that has no bare tiles. */
static inline const bare_tiles *bare_tiles_for(keel_dtype dtype, isa_level isa) {
    switch (dtype) {
    case KEEL_FLOAT64: return ISA_SELECT(float64_tiles, isa);
    case KEEL_INT32: return ISA_SELECT(int32_tiles, isa);
    case KEEL_INT64: return ISA_SELECT(int64_tiles, isa);
    default: return NULL;
    }
}

#endif
