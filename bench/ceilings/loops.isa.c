#include "loops.h"

#include "backends/cpu/simd/simd.h"

/* Enough independent sums to hide the latency of two multiply-add units. */
#define SUMS 12

/* One stream does not keep the memory system busy on every processor. */
#define STREAMS 4
#define LINE_FLOATS (CACHE_LINE_BYTES / (int64_t)sizeof(float))
#define PREFETCH_BYTES (16 * sizeof(vf32))

static KEEL_INLINE float total(const vf32 sums[], int count) {
    float result = 0;
    KEEL_UNROLL
    for (int i = 0; i < count; i++) result += vf32_reduce_sum(sums[i]);
    return result;
}

static float multiply_add(int64_t flops) {
    vf32 sums[SUMS], factor = vf32_splat(1 / (float)flops);
    KEEL_UNROLL
    for (int i = 0; i < SUMS; i++) sums[i] = vf32_splat((float)i);
    for (int64_t done = 0; done < flops; done += 2 * SUMS * VF32_LANES) {
        KEEL_UNROLL
        for (int i = 0; i < SUMS; i++) sums[i] = vf32_fma(factor, factor, sums[i]);
    }
    return total(sums, SUMS);
}

static float read_all(const float *values, int64_t count) {
    vf32 sums[STREAMS] = {0};
    int64_t length = count / STREAMS / LINE_FLOATS * LINE_FLOATS;
    for (int64_t i = 0; i < length; i += LINE_FLOATS) {
        KEEL_UNROLL
        for (int s = 0; s < STREAMS; s++) {
            const float *line = values + s * length + i;
            prefetch_l1(hint_address((uintptr_t)line + PREFETCH_BYTES));
            KEEL_UNROLL
            for (int j = 0; j < LINE_FLOATS; j += VF32_LANES) sums[s] = vf32_add(sums[s], vf32_load(line + j));
        }
    }
    return total(sums, STREAMS);
}

const ceiling_loops ISA_NAME(ceiling_table) = {multiply_add, read_all};
