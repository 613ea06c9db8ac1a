/* Sixteen bytes at a time, on top of simd.h, for kernels that only move data. Any alignment will do.
 *
 *   bytes_shuffle(x, lanes)   byte i is x[lanes[i]], or 0 where that is BYTE_NONE.
 *   HAS_BYTE_SHUFFLE          whether that is one instruction. Without it, moving single elements is quicker.
 *   bytes_zip(a, b, size, high)   elements of `size` bytes from a and b in turn, from their low or their high halves.
 *                             The size is a constant: 1, 2 or 8.
 *
 * With HAS_BYTE_SHUFFLE, a vi32 is also VECTOR_BLOCKS blocks of sixteen bytes:
 *
 *   blocks_load(p, stride)    block i comes from p + i * stride.
 *   blocks_shuffle(x, lanes)  bytes_shuffle within each block.
 *   blocks_pack(a, b, c, d)   in each block, the words of the four in turn, clamped to bytes from 0 to 255. */
#ifndef KEEL_BACKENDS_CPU_SIMD_BYTES_H
#define KEEL_BACKENDS_CPU_SIMD_BYTES_H

#include "backends/cpu/simd/shuffle_lanes.h"
#include "backends/cpu/simd/simd.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

typedef uint8_t vbytes __attribute__((vector_size(SHUFFLE_BYTES)));

static KEEL_INLINE vbytes bytes_load(const void *p) {
    vbytes x;
    memcpy(&x, p, sizeof x);
    return x;
}

static KEEL_INLINE void bytes_store(void *p, vbytes x) { memcpy(p, &x, sizeof x); }

#if defined(KEEL_ISA_AVX512) || defined(KEEL_ISA_AVX2)
#define HAS_BYTE_SHUFFLE 1
static KEEL_INLINE vbytes bytes_shuffle(vbytes x, vbytes lanes) {
    return (vbytes)_mm_shuffle_epi8((__m128i)x, (__m128i)lanes);
}
#elif defined(KEEL_ISA_NEON)
#define HAS_BYTE_SHUFFLE 1
static KEEL_INLINE vbytes bytes_shuffle(vbytes x, vbytes lanes) {
    return (vbytes)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)lanes);
}
#else
#define HAS_BYTE_SHUFFLE 0
static KEEL_INLINE vbytes bytes_shuffle(vbytes x, vbytes lanes) {
    vbytes y = {0};
    for (int i = 0; i < 16; i++) y[i] = lanes[i] == BYTE_NONE ? 0 : x[lanes[i]];
    return y;
}
#endif

#define VECTOR_BLOCKS (VF32_LANES / 4)

#if defined(KEEL_ISA_AVX512)
static KEEL_INLINE vi32 blocks_load(const uint8_t *p, int64_t stride) {
    __m256i low = _mm256_set_m128i((__m128i)bytes_load(p + stride), (__m128i)bytes_load(p));
    __m256i high = _mm256_set_m128i((__m128i)bytes_load(p + 3 * stride), (__m128i)bytes_load(p + 2 * stride));
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}
static KEEL_INLINE vi32 blocks_shuffle(vi32 x, vi32 lanes) { return _mm512_shuffle_epi8(x, lanes); }
static KEEL_INLINE vi32 blocks_pack(vi32 a, vi32 b, vi32 c, vi32 d) {
    return _mm512_packus_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
}
#elif defined(KEEL_ISA_AVX2)
static KEEL_INLINE vi32 blocks_load(const uint8_t *p, int64_t stride) {
    return _mm256_set_m128i((__m128i)bytes_load(p + stride), (__m128i)bytes_load(p));
}
static KEEL_INLINE vi32 blocks_shuffle(vi32 x, vi32 lanes) { return _mm256_shuffle_epi8(x, lanes); }
static KEEL_INLINE vi32 blocks_pack(vi32 a, vi32 b, vi32 c, vi32 d) {
    return _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
}
#elif defined(KEEL_ISA_NEON)
static KEEL_INLINE vi32 blocks_load(const uint8_t *p, int64_t stride) {
    (void)stride;
    return (vi32)bytes_load(p);
}
static KEEL_INLINE vi32 blocks_shuffle(vi32 x, vi32 lanes) { return (vi32)bytes_shuffle((vbytes)x, (vbytes)lanes); }
static KEEL_INLINE vi32 blocks_pack(vi32 a, vi32 b, vi32 c, vi32 d) {
    int16x8_t low = vqmovn_high_s32(vqmovn_s32(a), b), high = vqmovn_high_s32(vqmovn_s32(c), d);
    return (vi32)vqmovun_high_s16(vqmovun_s16(low), high);
}
#endif

static KEEL_INLINE vbytes bytes_zip(vbytes a, vbytes b, int size, bool high) {
#if defined(__SSE2__)
    __m128i x = (__m128i)a, y = (__m128i)b;
    if (size == 1) return (vbytes)(high ? _mm_unpackhi_epi8(x, y) : _mm_unpacklo_epi8(x, y));
    if (size == 2) return (vbytes)(high ? _mm_unpackhi_epi16(x, y) : _mm_unpacklo_epi16(x, y));
    return (vbytes)(high ? _mm_unpackhi_epi64(x, y) : _mm_unpacklo_epi64(x, y));
#elif defined(KEEL_ISA_NEON)
    if (size == 1)
        return (vbytes)(high ? vzip2q_u8((uint8x16_t)a, (uint8x16_t)b) : vzip1q_u8((uint8x16_t)a, (uint8x16_t)b));
    if (size == 2)
        return (vbytes)(high ? vzip2q_u16((uint16x8_t)a, (uint16x8_t)b) : vzip1q_u16((uint16x8_t)a, (uint16x8_t)b));
    return (vbytes)(high ? vzip2q_u64((uint64x2_t)a, (uint64x2_t)b) : vzip1q_u64((uint64x2_t)a, (uint64x2_t)b));
#else
    vbytes zipped = {0};
    for (int i = 0; i < 16; i++) zipped[i] = (i / size % 2 ? b : a)[8 * high + i / size / 2 * size + i % size];
    return zipped;
#endif
}

static KEEL_INLINE void copy_vector(char *to, const char *from) {
    typedef char any_vector __attribute__((vector_size(sizeof(vf32)), aligned(1), may_alias));
    *(any_vector *)to = *(const any_vector *)from;
}

static KEEL_INLINE void copy_both_ends(char *to, const char *from, int64_t bytes, int64_t part) {
    memcpy(to, from, (size_t)part);
    memcpy(to + bytes - part, from + bytes - part, (size_t)part);
}

/* As memcpy, for one byte or more. A short run is two moves that overlap. The C library takes a long one with a
 * string instruction, which on some processors is several times slower between certain addresses. */
static KEEL_INLINE void copy_run(char *to, const char *from, int64_t bytes) {
    const int64_t step = sizeof(vf32);
    if (bytes > 8 * step) {
        copy_vector(to, from);
        int64_t i = step - (int64_t)((uintptr_t)to % step); /* so that no store crosses a cache line */
        for (; i < bytes - 2 * step; i += 2 * step) {
            copy_vector(to + i, from + i);
            copy_vector(to + i + step, from + i + step);
        }
        copy_vector(to + bytes - 2 * step, from + bytes - 2 * step);
        copy_vector(to + bytes - step, from + bytes - step);
    } else if (bytes >= step) {
        for (int64_t i = 0; i < bytes - step; i += step) copy_vector(to + i, from + i);
        copy_vector(to + bytes - step, from + bytes - step);
    } else if (bytes >= 32) {
        copy_both_ends(to, from, bytes, 32);
    } else if (bytes >= 16) {
        copy_both_ends(to, from, bytes, 16);
    } else if (bytes >= 8) {
        copy_both_ends(to, from, bytes, 8);
    } else if (bytes >= 4) {
        copy_both_ends(to, from, bytes, 4);
    } else {
        to[0] = from[0];
        to[bytes / 2] = from[bytes / 2];
        to[bytes - 1] = from[bytes - 1];
    }
}

#endif
