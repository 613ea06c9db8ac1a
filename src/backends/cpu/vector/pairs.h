/* Shuffles that interleave and deinterleave pairs of floats, such as the parts of complex numbers. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_PAIRS_H
#define KEEL_BACKENDS_CPU_VECTOR_PAIRS_H

#include "backends/cpu/simd/simd.h"

/* Every second float of two vectors, from the one at `member`, which is 0 or 1. */
static KEEL_INLINE vf32 vf32_members(vf32 low, vf32 high, int member) {
    vi32 doubled = vi32_add(vi32_shift_left(vi32_lane_numbers(), 1), vi32_splat(member));
    vi32 lanes = vi32_and(doubled, vi32_splat(VF32_LANES - 1));
    return vf32_select(vmask_first(VF32_LANES / 2), vf32_permute(low, lanes), vf32_permute(high, lanes));
}

static KEEL_INLINE void vf32_unzip(vf32 *pair) {
    vf32 firsts = vf32_members(pair[0], pair[1], 0);
    pair[1] = vf32_members(pair[0], pair[1], 1);
    pair[0] = firsts;
}

static KEEL_INLINE void vf32_zip(vf32 *pair) {
    vi32 low = vi32_shift_right(vi32_lane_numbers(), 1), high = vi32_add(low, vi32_splat(VF32_LANES / 2));
    vmask is_first = vi32_eq(vi32_and(vi32_lane_numbers(), vi32_splat(1)), vi32_splat(0));
    vf32 front = vf32_select(is_first, vf32_permute(pair[0], low), vf32_permute(pair[1], low));
    pair[1] = vf32_select(is_first, vf32_permute(pair[0], high), vf32_permute(pair[1], high));
    pair[0] = front;
}

#endif
