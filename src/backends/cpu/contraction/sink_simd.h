/* The epilogue on sums that are still in registers, for `*.isa.c` files. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_SINK_SIMD_H
#define KEEL_BACKENDS_CPU_CONTRACTION_SINK_SIMD_H

#include "backends/cpu/contraction/epilogue.h"
#include "backends/cpu/simd/simd.h"

/* Unlike the *_first functions, these are as fast as a plain access for a whole vector on every instruction set. */
static KEEL_INLINE vf32 load_lanes(const float *p, int64_t lanes) {
    return lanes == VF32_LANES ? vf32_load(p) : vf32_load_first(p, lanes);
}

static KEEL_INLINE void store_lanes(float *p, vf32 x, int64_t lanes) {
    if (lanes == VF32_LANES) {
        vf32_store(p, x);
    } else {
        vf32_store_first(p, x, lanes);
    }
}

/* Finishes one vector of columns, and stores the first `stored` of its `rows`. `rows` should be a constant. This leaves
 * sink_activate to the caller. */
static KEEL_INLINE void sink_store(const sink *s, int64_t column, int64_t lanes, vf32 sums[], int rows,
                                   int64_t stored) {
    if (s->scale || s->bias) {
        /* Adding -0 changes nothing, where adding 0 would change a sum of -0. */
        vf32 scale = s->scale ? load_lanes(s->scale + column, lanes) : vf32_splat(1.0f);
        vf32 bias = s->bias ? load_lanes(s->bias + column, lanes) : vf32_splat(-0.0f);
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) sums[i] = vf32_fma(sums[i], scale, bias);
    }
    if (s->addend) {
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) {
            if (i < stored) sums[i] = vf32_add(sums[i], load_lanes(s->addend + i * s->stride + column, lanes));
        }
    }
    if (s->program && s->program->clamps) {
        vf32 low = vf32_splat(s->program->low), high = vf32_splat(s->program->high);
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) sums[i] = vf32_clamp(sums[i], low, high);
    }
    float *out = s->out + column;
    int64_t stride = s->stride;
    KEEL_UNROLL
    for (int i = 0; i < rows; i++) {
        if (i < stored) store_lanes(out + i * stride, sums[i], lanes);
    }
}

#endif
