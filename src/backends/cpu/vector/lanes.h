/* Small helpers over the vector vocabulary that several `*.isa.c` files share. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_LANES_H
#define KEEL_BACKENDS_CPU_VECTOR_LANES_H

#include "backends/cpu/simd/simd.h"

/* Kernels that keep a strip of columns in registers take this many vectors at a time. */
#define STRIP_VECTORS 4
#define STRIP_WIDTH ((int64_t)STRIP_VECTORS * VF32_LANES)

/* x in the first n lanes, and `fill` in the others. */
static KEEL_INLINE vf32 keep_part(vf32 x, int64_t n, float fill) {
    return n == VF32_LANES ? x : vf32_select(vmask_first(n), x, vf32_splat(fill));
}

/* One element of a dtype that float32 holds exactly. */
static KEEL_INLINE float load_element(keel_dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
    case KEEL_BOOL: return ((const uint8_t *)data)[index] != 0 ? 1.0f : 0.0f;
    case KEEL_UINT8: return ((const uint8_t *)data)[index];
    case KEEL_UINT16: return ((const uint16_t *)data)[index];
    case KEEL_INT8: return ((const int8_t *)data)[index];
    case KEEL_INT16: return ((const int16_t *)data)[index];
    case KEEL_FLOAT16: return float16_to_float(((const uint16_t *)data)[index]);
    case KEEL_BFLOAT16: return bfloat16_to_float(((const uint16_t *)data)[index]);
    default: return ((const float *)data)[index];
    }
}

/* Widens `count` adjacent floats or halves, and writes nothing beyond them. */
static KEEL_INLINE void widen_run(float *to, keel_dtype dtype, const void *data, int64_t index, int64_t count) {
    int64_t i = 0;
    for (; i + VF32_LANES <= count; i += VF32_LANES) vf32_store(to + i, vf32_load_as(dtype, data, index + i));
    if (i < count) vf32_store_first(to + i, vf32_load_first_as(dtype, data, index + i, count - i), count - i);
}

/* As widen_run, but fills the last vector with zeros. */
static KEEL_INLINE void widen_run_padded(float *to, keel_dtype dtype, const void *data, int64_t index, int64_t count) {
    int64_t i = 0;
    for (; i + VF32_LANES <= count; i += VF32_LANES) vf32_store(to + i, vf32_load_as(dtype, data, index + i));
    if (i < count) vf32_store(to + i, vf32_load_first_as(dtype, data, index + i, count - i));
}

/* Long sums are accurate because each lane adds only about this many terms in float32, before moving on to a double. */
#define FLOAT_SUM_TERMS 64
#define FLOAT_SUM_RUN ((int64_t)FLOAT_SUM_TERMS * VF32_LANES)

/* Adds each lane to its own total. */
static KEEL_INLINE void add_to_doubles(double *totals, vf32 x) {
    float lanes[VF32_LANES];
    vf32_store(lanes, x);
    for (int i = 0; i < VF32_LANES; i++) totals[i] += lanes[i];
}

/* Rounds a double for each lane. */
static KEEL_INLINE vf32 load_doubles(const double *totals) {
    float lanes[VF32_LANES];
    for (int i = 0; i < VF32_LANES; i++) lanes[i] = (float)totals[i];
    return vf32_load(lanes);
}

#endif
