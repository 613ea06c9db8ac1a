/* Vectors of `element`, for a kernel that is written once for several types. The `*.isa.c` file defines that type. */
#include "backends/cpu/simd/wide.h"

typedef element vector __attribute__((vector_size(sizeof(vf32))));

#define LANES ((int64_t)(sizeof(vector) / sizeof(element)))

static KEEL_INLINE vector splat(element x) { return x - (vector){0}; }

static KEEL_INLINE vector load(const void *from) {
    vector x;
    memcpy(&x, from, sizeof x);
    return x;
}

static KEEL_INLINE void store(void *to, vector x) { memcpy(to, &x, sizeof x); }

/* These touch only the first `count` elements. The other lanes load as zeros. */
static KEEL_INLINE vector load_first(const void *from, int64_t count) {
    if (count == LANES) return load(from);
    vector x = {0};
    for (int64_t i = 0; i < count; i++) x[i] = ((const element *)from)[i];
    return x;
}

static KEEL_INLINE void store_first(void *to, vector x, int64_t count) {
    if (count == LANES) store(to, x);
    for (int64_t i = 0; count < LANES && i < count; i++) ((element *)to)[i] = x[i];
}

static KEEL_INLINE vector multiply_add(vector a, vector b, vector c) {
    return _Generic(c[0], float
                    : (vector)vf32_fma((vf32)a, (vf32)b, (vf32)c), double
                    : (vector)vf64_fma((vf64)a, (vf64)b, (vf64)c), default
                    : a *b + c);
}
