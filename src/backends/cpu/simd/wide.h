/* The vocabulary of 64-bit lanes, for `*.isa.c` files. The types are the compiler's own vectors, as wide as a vf32, so
 * C's operators work on them, also with a scalar on one side. A comparison gives a vi64 mask of 0s and -1s.
 *
 *   vf64, vi64, vu64    VF64_LANES doubles, integers and unsigned integers. A cast between them keeps the bits.
 *   vf64_from_half(x, half), vi64_from_half   widen the low (0) or the high (1) half of the lanes of a vf32 or a vi32.
 *   vf32_from_pair(low, high), vi32_from_pair   narrow two vectors to one: by rounding, or to the low 32 bits.
 *   vu64_mul_low(a, b)  the whole product of the low 32 bits of each lane.
 *   vi64_any            whether a mask has any bit set.
 *
 * The other functions are as their namesakes in simd.h. */
#ifndef KEEL_BACKENDS_CPU_SIMD_WIDE_H
#define KEEL_BACKENDS_CPU_SIMD_WIDE_H

#include "backends/cpu/simd/simd.h"

#define VF64_LANES (VF32_LANES / 2)

typedef double vf64 __attribute__((vector_size(sizeof(vf32))));
typedef int64_t vi64 __attribute__((vector_size(sizeof(vf32))));
typedef uint64_t vu64 __attribute__((vector_size(sizeof(vf32))));

static KEEL_INLINE vi64 vi64_load(const void *p) {
    vi64 x;
    memcpy(&x, p, sizeof x);
    return x;
}

static KEEL_INLINE void vi64_store(void *p, vi64 x) { memcpy(p, &x, sizeof x); }
static KEEL_INLINE vi64 vi64_splat(int64_t x) { return x + (vi64){0}; }
static KEEL_INLINE vi64 vi64_select(vi64 m, vi64 a, vi64 b) { return (m & a) | (~m & b); }

static KEEL_INLINE vf64 vf64_load(const double *p) { return (vf64)vi64_load(p); }
static KEEL_INLINE void vf64_store(double *p, vf64 x) { vi64_store(p, (vi64)x); }
static KEEL_INLINE vf64 vf64_zero(void) { return (vf64){0}; }
static KEEL_INLINE vf64 vf64_splat(double x) { return x - vf64_zero(); }
static KEEL_INLINE vf64 vf64_select(vi64 m, vf64 a, vf64 b) { return (vf64)vi64_select(m, (vi64)a, (vi64)b); }

#if defined(KEEL_ISA_AVX512)

static KEEL_INLINE vf64 vf64_fma(vf64 a, vf64 b, vf64 c) { return _mm512_fmadd_pd(a, b, c); }
static KEEL_INLINE vf64 vf64_sqrt(vf64 x) { return _mm512_sqrt_pd(x); }
static KEEL_INLINE vf64 vf64_round(vf64 x) { return _mm512_roundscale_pd(x, TO_NEAREST); }
static KEEL_INLINE vf64 vf64_floor(vf64 x) { return _mm512_roundscale_pd(x, _MM_FROUND_FLOOR); }
static KEEL_INLINE vf64 vf64_ceil(vf64 x) { return _mm512_roundscale_pd(x, _MM_FROUND_CEIL); }
static KEEL_INLINE vf64 vf64_trunc(vf64 x) { return _mm512_roundscale_pd(x, _MM_FROUND_TRUNC); }
static KEEL_INLINE vf64 vf64_at_least(vf64 x, vf64 low) { return _mm512_max_pd(low, x); }
static KEEL_INLINE vf64 vf64_at_most(vf64 x, vf64 high) { return _mm512_min_pd(high, x); }
static KEEL_INLINE bool vi64_any(vi64 m) { return _mm512_test_epi64_mask((__m512i)m, (__m512i)m) != 0; }
static KEEL_INLINE vu64 vu64_mul_low(vu64 a, vu64 b) { return (vu64)_mm512_mul_epu32((__m512i)a, (__m512i)b); }

static KEEL_INLINE vf64 vf64_from_half(vf32 x, int half) {
    return _mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
}

static KEEL_INLINE vi64 vi64_from_half(vi32 x, int half) {
    return (vi64)_mm512_cvtepi32_epi64(half ? _mm512_extracti64x4_epi64(x, 1) : _mm512_castsi512_si256(x));
}

static KEEL_INLINE vf32 vf32_from_pair(vf64 low, vf64 high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}

static KEEL_INLINE vi32 vi32_from_pair(vi64 low, vi64 high) {
    return _mm512_permutex2var_epi32((vi32)low, vi32_shift_left(vi32_lane_numbers(), 1), (vi32)high);
}

#elif defined(KEEL_ISA_AVX2)

static KEEL_INLINE vf64 vf64_fma(vf64 a, vf64 b, vf64 c) { return _mm256_fmadd_pd(a, b, c); }
static KEEL_INLINE vf64 vf64_sqrt(vf64 x) { return _mm256_sqrt_pd(x); }
static KEEL_INLINE vf64 vf64_round(vf64 x) { return _mm256_round_pd(x, _MM_FROUND_NINT); }
static KEEL_INLINE vf64 vf64_floor(vf64 x) { return _mm256_round_pd(x, _MM_FROUND_FLOOR); }
static KEEL_INLINE vf64 vf64_ceil(vf64 x) { return _mm256_round_pd(x, _MM_FROUND_CEIL); }
static KEEL_INLINE vf64 vf64_trunc(vf64 x) { return _mm256_round_pd(x, _MM_FROUND_TRUNC); }
static KEEL_INLINE vf64 vf64_at_least(vf64 x, vf64 low) { return _mm256_max_pd(low, x); }
static KEEL_INLINE vf64 vf64_at_most(vf64 x, vf64 high) { return _mm256_min_pd(high, x); }
static KEEL_INLINE bool vi64_any(vi64 m) { return !_mm256_testz_si256((__m256i)m, (__m256i)m); }
static KEEL_INLINE vu64 vu64_mul_low(vu64 a, vu64 b) { return (vu64)_mm256_mul_epu32((__m256i)a, (__m256i)b); }

static KEEL_INLINE vf64 vf64_from_half(vf32 x, int half) {
    return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
}

static KEEL_INLINE vi64 vi64_from_half(vi32 x, int half) {
    return (vi64)_mm256_cvtepi32_epi64(half ? _mm256_extracti128_si256(x, 1) : _mm256_castsi256_si128(x));
}

static KEEL_INLINE vf32 vf32_from_pair(vf64 low, vf64 high) {
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
}

static KEEL_INLINE vi32 vi32_from_pair(vi64 low, vi64 high) {
    vf32 interleaved = _mm256_shuffle_ps((vf32)low, (vf32)high, _MM_SHUFFLE(2, 0, 2, 0));
    return _mm256_permute4x64_epi64((vi32)interleaved, _MM_SHUFFLE(3, 1, 2, 0));
}

#else /* two lanes */

#if defined(KEEL_ISA_NEON)
static KEEL_INLINE vf64 vf64_fma(vf64 a, vf64 b, vf64 c) { return vfmaq_f64(c, a, b); }
static KEEL_INLINE vf64 vf64_sqrt(vf64 x) { return vsqrtq_f64(x); }
static KEEL_INLINE vf64 vf64_round(vf64 x) { return vrndnq_f64(x); }
static KEEL_INLINE vf64 vf64_floor(vf64 x) { return vrndmq_f64(x); }
static KEEL_INLINE vf64 vf64_ceil(vf64 x) { return vrndpq_f64(x); }
static KEEL_INLINE vf64 vf64_trunc(vf64 x) { return vrndq_f64(x); }
static KEEL_INLINE vf64 vf64_at_least(vf64 x, vf64 low) { return vmaxq_f64(x, low); }
static KEEL_INLINE vf64 vf64_at_most(vf64 x, vf64 high) { return vminq_f64(x, high); }
#else
static KEEL_INLINE vf64 vf64_fma(vf64 a, vf64 b, vf64 c) { return a * b + c; }
static KEEL_INLINE vf64 vf64_sqrt(vf64 x) { return (vf64){sqrt(x[0]), sqrt(x[1])}; }
static KEEL_INLINE vf64 vf64_round(vf64 x) { return (vf64){rint(x[0]), rint(x[1])}; }
static KEEL_INLINE vf64 vf64_floor(vf64 x) { return (vf64){floor(x[0]), floor(x[1])}; }
static KEEL_INLINE vf64 vf64_ceil(vf64 x) { return (vf64){ceil(x[0]), ceil(x[1])}; }
static KEEL_INLINE vf64 vf64_trunc(vf64 x) { return (vf64){trunc(x[0]), trunc(x[1])}; }
static KEEL_INLINE vf64 vf64_at_least(vf64 x, vf64 low) { return vf64_select(x < low, low, x); }
static KEEL_INLINE vf64 vf64_at_most(vf64 x, vf64 high) { return vf64_select(x > high, high, x); }
#endif

static KEEL_INLINE bool vi64_any(vi64 m) { return (m[0] | m[1]) != 0; }

static KEEL_INLINE vu64 vu64_mul_low(vu64 a, vu64 b) {
    return (vu64){(a[0] & UINT32_MAX) * (b[0] & UINT32_MAX), (a[1] & UINT32_MAX) * (b[1] & UINT32_MAX)};
}

static KEEL_INLINE vf64 vf64_from_half(vf32 x, int half) { return half ? (vf64){x[2], x[3]} : (vf64){x[0], x[1]}; }
static KEEL_INLINE vi64 vi64_from_half(vi32 x, int half) { return half ? (vi64){x[2], x[3]} : (vi64){x[0], x[1]}; }

static KEEL_INLINE vf32 vf32_from_pair(vf64 low, vf64 high) {
    return (vf32){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
}

static KEEL_INLINE vi32 vi32_from_pair(vi64 low, vi64 high) {
    return (vi32){(int32_t)low[0], (int32_t)low[1], (int32_t)high[0], (int32_t)high[1]};
}

#endif

/* The rest is built from those, for every instruction set. */

static KEEL_INLINE vf64 vf64_fnma(vf64 a, vf64 b, vf64 c) { return vf64_fma(-a, b, c); }
static KEEL_INLINE vf64 vf64_abs(vf64 x) { return (vf64)((vi64)x & INT64_MAX); }
static KEEL_INLINE vi64 vf64_is_nan(vf64 x) { return x != x; /* NOLINT(misc-redundant-expression) */ }
static KEEL_INLINE vf64 vf64_max(vf64 a, vf64 b) { return vf64_select(vf64_is_nan(b), b, vf64_at_least(a, b)); }
static KEEL_INLINE vf64 vf64_min(vf64 a, vf64 b) { return vf64_select(vf64_is_nan(b), b, vf64_at_most(a, b)); }

static KEEL_INLINE vf64 vf64_clamp(vf64 x, double low, double high) {
    return vf64_at_most(vf64_at_least(x, vf64_splat(low)), vf64_splat(high));
}

static KEEL_INLINE vf64 vf64_copysign(vf64 magnitude, vf64 sign) {
    return (vf64)vi64_select(vi64_splat(INT64_MIN), (vi64)sign, (vi64)magnitude);
}

static KEEL_INLINE vi64 vi64_first(int64_t n) {
    static const int64_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return vi64_load(numbers) < n;
}

static KEEL_INLINE vf64 vf64_load_first(const double *p, int64_t n) {
#if VF64_LANES == 2
    return (vf64){n > 0 ? p[0] : 0, n > 1 ? p[1] : 0};
#else
    return (vf64)vf32_load_first((const void *)p, 2 * n);
#endif
}

static KEEL_INLINE void vf64_store_first(double *p, vf64 x, int64_t n) {
#if VF64_LANES == 2
    if (n > 0) p[0] = x[0];
    if (n > 1) p[1] = x[1];
#elif VF64_LANES == 4
    _mm256_maskstore_pd(p, (__m256i)vi64_first(n), x);
#else
    vf32_store_first((void *)p, (vf32)x, 2 * n);
#endif
}

static KEEL_INLINE double vf64_fold_lanes(vf64 (*combine)(vf64, vf64), vf64 x) {
    KEEL_UNROLL
    for (int distance = VF64_LANES; distance > 1; distance /= 2) {
        x = combine(x, (vf64)vf32_swap_lanes((vf32)x, distance));
    }
    return x[0];
}

static KEEL_INLINE vf64 vf64_add(vf64 a, vf64 b) { return a + b; }
static KEEL_INLINE double vf64_reduce_sum(vf64 x) { return vf64_fold_lanes(vf64_add, x); }
static KEEL_INLINE double vf64_reduce_max(vf64 x) { return vf64_fold_lanes(vf64_max, x); }

/* Adding this rounds a double below 2^51 to a whole number, and leaves that number in the low bits. */
#define VF64_ROUNDING 0x1.8p52

/* Exact conversions of whole numbers below 2^51, for which AVX2 has no instruction. */
static KEEL_INLINE vf64 vf64_from_small(vi64 x) {
    return (vf64)((vu64)x + (vu64)vf64_splat(VF64_ROUNDING)) - VF64_ROUNDING;
}

static KEEL_INLINE vi64 vi64_from_small(vf64 x) {
    return (vi64)((vu64)(x + VF64_ROUNDING) - (vu64)vf64_splat(VF64_ROUNDING));
}

/* 2^n, for whole n in [-1022, 1023]. */
static KEEL_INLINE vf64 vf64_power_of_two(vf64 n) { return (vf64)((vu64)(n + (VF64_ROUNDING + 1023)) << 52); }

/* x * 2^n for whole n in [-2040, 2040], with overflow and gradual underflow. */
static KEEL_INLINE vf64 vf64_scale(vf64 x, vf64 n) {
#if defined(KEEL_ISA_AVX512)
    return _mm512_scalef_pd(x, n);
#else
    vf64 bias = vf64_splat(VF64_ROUNDING + 1023), biased = vf64_fma(n, vf64_splat(0.5), bias);
    return x * (vf64)((vu64)biased << 52) * vf64_power_of_two(n - (biased - bias));
#endif
}

#endif
