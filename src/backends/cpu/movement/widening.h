/* Loads and stores of a dtype that is known only when a kernel runs, for `*.isa.c` files. A lane holds a float, or the
 * bits of an int32 for uint8 and int32 data. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_WIDENING_H
#define KEEL_BACKENDS_CPU_MOVEMENT_WIDENING_H

#include "backends/cpu/simd/simd.h"

static KEEL_INLINE vf32 load_lanes(keel_dtype dtype, const void *data, int64_t index, int64_t n) {
    if (dtype == KEEL_UINT8) return vf32_from_bits(load_bytes_part(dtype, (const uint8_t *)data + index, n));
    return load_part_as(dtype == KEEL_INT32 ? KEEL_FLOAT32 : dtype, data, index, n);
}

static KEEL_INLINE void store_lanes(keel_dtype dtype, void *data, int64_t index, vf32 x, int64_t n) {
    if (dtype == KEEL_FLOAT32 || dtype == KEEL_INT32) {
        store_part((float *)data + index, x, n);
    } else if (dtype == KEEL_UINT8) {
        store_bytes_part((uint8_t *)data + index, vf32_bits(x), n);
    } else if (n == VF32_LANES && dtype == KEEL_FLOAT16) {
        vf32_store_f16((uint16_t *)data + index, x);
    } else if (n == VF32_LANES) {
        vf32_store_bf16((uint16_t *)data + index, x);
    } else if (dtype == KEEL_FLOAT16) {
        vf32_store_f16_first((uint16_t *)data + index, x, n);
    } else {
        vf32_store_bf16_first((uint16_t *)data + index, x, n);
    }
}

/* These are load_lanes and store_lanes without inlining, for the rarer cases of an unrolled loop. */
static __attribute__((noinline, unused)) vf32 load_any(keel_dtype dtype, const void *data, int64_t index, int64_t n) {
    return load_lanes(dtype, data, index, n);
}

static __attribute__((noinline)) void store_any(keel_dtype dtype, void *data, int64_t index, vf32 x, int64_t n) {
    store_lanes(dtype, data, index, x, n);
}

static KEEL_INLINE void store_floats(keel_dtype dtype, void *data, int64_t index, vf32 x) {
    if (dtype == KEEL_FLOAT32) {
        vf32_store((float *)data + index, x);
    } else {
        store_any(dtype, data, index, x, VF32_LANES);
    }
}

#endif
