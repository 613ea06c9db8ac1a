/* One set of names for vectors of floats and of doubles, for code that is compiled once for each. Define REAL_BITS as
 * 32 or 64 first. C's operators work on a vreal, and a comparison gives a `vbits` mask of 0s and -1s. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_REAL_H
#define KEEL_BACKENDS_CPU_VECTOR_REAL_H

#include "backends/cpu/vector/elementary.h"
#include "backends/cpu/vector/elementary64.h"

#if REAL_BITS == 32
typedef float real;
typedef vf32 vreal;
typedef int32_t vbits __attribute__((vector_size(sizeof(vf32))));
typedef log_parts vreal_log_parts;
#define REAL_DTYPE KEEL_FLOAT32
#define REAL_LANES VF32_LANES
#define BY_PRECISION(for_floats, for_doubles) for_floats
#else
typedef double real;
typedef vf64 vreal;
typedef vi64 vbits;
typedef log_parts64 vreal_log_parts;
#define REAL_DTYPE KEEL_FLOAT64
#define REAL_LANES VF64_LANES
#define BY_PRECISION(for_floats, for_doubles) for_doubles
#endif

#define vreal_splat BY_PRECISION(vf32_splat, vf64_splat)
#define vreal_load BY_PRECISION(vf32_load, vf64_load)
#define vreal_store BY_PRECISION(vf32_store, vf64_store)
#define vreal_load_first BY_PRECISION(vf32_load_first, vf64_load_first)
#define vreal_store_first BY_PRECISION(vf32_store_first, vf64_store_first)
#define vreal_fma BY_PRECISION(vf32_fma, vf64_fma)
#define vreal_fnma BY_PRECISION(vf32_fnma, vf64_fnma)
#define vreal_abs BY_PRECISION(vf32_abs, vf64_abs)
#define vreal_copysign BY_PRECISION(vf32_copysign, vf64_copysign)
#define vreal_max BY_PRECISION(vf32_max, vf64_max)
#define vreal_min BY_PRECISION(vf32_min, vf64_min)
#define vreal_at_least BY_PRECISION(vf32_at_least, vf64_at_least)
#define vreal_at_most BY_PRECISION(vf32_at_most, vf64_at_most)
#define vreal_sqrt BY_PRECISION(vf32_sqrt, vf64_sqrt)
#define vreal_round BY_PRECISION(vf32_round, vf64_round)
#define vreal_floor BY_PRECISION(vf32_floor, vf64_floor)
#define vreal_ceil BY_PRECISION(vf32_ceil, vf64_ceil)
#define vreal_trunc BY_PRECISION(vf32_trunc, vf64_trunc)
#define vreal_reduce_sum BY_PRECISION(vf32_reduce_sum, vf64_reduce_sum)
#define vreal_reduce_max BY_PRECISION(vf32_reduce_max, vf64_reduce_max)
#define vreal_polynomial BY_PRECISION(polynomial, vf64_polynomial)
#define vreal_exp BY_PRECISION(vf32_exp, vf64_exp)
#define vreal_exp2 BY_PRECISION(vf32_exp2, vf64_exp2)
#define vreal_expm1 BY_PRECISION(vf32_expm1, vf64_expm1)
#define vreal_tanh BY_PRECISION(vf32_tanh, vf64_tanh)
#define vreal_sigmoid BY_PRECISION(vf32_sigmoid, vf64_sigmoid)
#define vreal_erf BY_PRECISION(vf32_erf, vf64_erf)
#define vreal_log BY_PRECISION(vf32_log, vf64_log)
#define vreal_log2 BY_PRECISION(vf32_log2, vf64_log2)
#define vreal_log1p BY_PRECISION(vf32_log1p, vf64_log1p)
#define vreal_log_split BY_PRECISION(log_split, vf64_log_split)
#define vreal_log_edges BY_PRECISION(log_edges, vf64_log_edges)

static KEEL_INLINE vreal vreal_select(vbits m, vreal a, vreal b) { return (vreal)((m & (vbits)a) | (~m & (vbits)b)); }
static KEEL_INLINE bool vbits_any(vbits m) { return vi64_any((vi64)m); }

/* These take as many of the `left` elements as fit a vector. */
static KEEL_INLINE vreal vreal_load_part(const real *p, int64_t left) {
    return left >= REAL_LANES ? vreal_load(p) : vreal_load_first(p, left);
}

static KEEL_INLINE void vreal_store_part(real *p, vreal x, int64_t left) {
    if (left >= REAL_LANES) {
        vreal_store(p, x);
    } else {
        vreal_store_first(p, x, left);
    }
}

/* Fewer elements than fill a vector, and then `fill`. */
static KEEL_INLINE vreal vreal_load_padded(const real *p, int64_t count, real fill) {
    static const real numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (count == 0) return vreal_splat(fill);
    return vreal_select(vreal_load(numbers) < (real)count, vreal_load_first(p, count), vreal_splat(fill));
}

/* x where the mask is set, and 0 elsewhere. */
static KEEL_INLINE vreal vreal_where(vbits m, vreal x) { return (vreal)(m & (vbits)x); }

static KEEL_INLINE vreal vreal_negate_where(vbits m, vreal x) {
    return (vreal)((vbits)x ^ (m & (vbits)vreal_splat((real)-0.0)));
}

#endif
