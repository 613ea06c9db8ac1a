/* Vectors whose elements may have any size, for `*.isa.c` files. They pass between functions as the bits of a vi64. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ELEMENTS_H
#define KEEL_BACKENDS_CPU_VECTOR_ELEMENTS_H

#include "backends/cpu/simd/wide.h"

#define VECTOR_BYTES ((int64_t)sizeof(vf32))

typedef int8_t int8s __attribute__((vector_size(sizeof(vf32))));
typedef uint8_t uint8s __attribute__((vector_size(sizeof(vf32))));
typedef int16_t int16s __attribute__((vector_size(sizeof(vf32))));
typedef uint16_t uint16s __attribute__((vector_size(sizeof(vf32))));
typedef int32_t int32s __attribute__((vector_size(sizeof(vf32))));
typedef uint32_t uint32s __attribute__((vector_size(sizeof(vf32))));

/* One element of `size` bytes, in every lane. */
static KEEL_INLINE vi64 element_repeated(int64_t size, const void *element) {
    union {
        uint8_t byte;
        uint16_t half;
        uint32_t word;
        int64_t wide;
    } x;
    memcpy(&x, element, (size_t)size);
    if (size == 1) return (vi64)(x.byte + (uint8s){0});
    if (size == 2) return (vi64)(x.half + (uint16s){0});
    return size == 4 ? (vi64)(x.word + (uint32s){0}) : vi64_splat(x.wide);
}

static KEEL_INLINE vi64 floats_are_nan(vi64 x) {
    return (vi64)((vf32)x != (vf32)x); /* NOLINT(misc-redundant-expression) */
}

#if defined(KEEL_ISA_AVX512)
static KEEL_INLINE uint8s uint8s_max(uint8s a, uint8s b) { return (uint8s)_mm512_max_epu8((vi32)a, (vi32)b); }
static KEEL_INLINE int16s int16s_max(int16s a, int16s b) { return (int16s)_mm512_max_epi16((vi32)a, (vi32)b); }
#elif defined(KEEL_ISA_AVX2)
static KEEL_INLINE uint8s uint8s_max(uint8s a, uint8s b) { return (uint8s)_mm256_max_epu8((vi32)a, (vi32)b); }
static KEEL_INLINE int16s int16s_max(int16s a, int16s b) { return (int16s)_mm256_max_epi16((vi32)a, (vi32)b); }
#else
static KEEL_INLINE uint8s uint8s_max(uint8s a, uint8s b) {
    return (uint8s)vi64_select((vi64)(a < b), (vi64)b, (vi64)a);
}
static KEEL_INLINE int16s int16s_max(int16s a, int16s b) {
    return (int16s)vi64_select((vi64)(a < b), (vi64)b, (vi64)a);
}
#endif

#endif
