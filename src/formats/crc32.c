#include "formats/crc32.h"

#include <zlib.h>

static uint32_t extend_by_table(uint32_t crc, const unsigned char *bytes, size_t size) {
    return size ? (uint32_t)crc32_z(crc, bytes, size) : crc;
}

#ifdef __x86_64__
#include <immintrin.h>

/* zlib's tables are slower than reading a cached file. Carry-less multiplication is about ten times as fast. */
#define WITH_PCLMUL __attribute__((target("pclmul")))

enum { LANE_BYTES = 16, LANES = 4, STEP_BYTES = LANE_BYTES * LANES };

static __m128i load_lane(const unsigned char *bytes) { return _mm_loadu_si128((const __m128i *)(const void *)bytes); }

/* Moves `lane` on to where `next` lies, and adds the two. `powers` are x^(distance + 32) and x^(distance - 32) modulo
 * the polynomial, bit-reversed. */
WITH_PCLMUL static __m128i fold(__m128i lane, __m128i powers, __m128i next) {
    __m128i low = _mm_clmulepi64_si128(lane, powers, 0x00);
    __m128i high = _mm_clmulepi64_si128(lane, powers, 0x11);
    return _mm_xor_si128(_mm_xor_si128(low, next), high);
}

/* `size` is a positive multiple of STEP_BYTES. Folds the bytes into one lane with the same remainder. */
WITH_PCLMUL static uint32_t extend_by_folding(uint32_t crc, const unsigned char *bytes, size_t size) {
    const __m128i over_step = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
    const __m128i over_lane = _mm_set_epi64x(0x0ccaa009e, 0x1751997d0);

    __m128i lanes[LANES];
    for (size_t i = 0; i < LANES; i++) lanes[i] = load_lane(bytes + i * LANE_BYTES);
    lanes[0] = _mm_xor_si128(lanes[0], _mm_set_epi64x(0, (uint32_t)~crc));
    for (size_t at = STEP_BYTES; at < size; at += STEP_BYTES) {
        KEEL_UNROLL
        for (size_t i = 0; i < LANES; i++) lanes[i] = fold(lanes[i], over_step, load_lane(bytes + at + i * LANE_BYTES));
    }

    __m128i last = lanes[0];
    for (size_t i = 1; i < LANES; i++) last = fold(last, over_lane, lanes[i]);
    return extend_by_table(UINT32_MAX, (const unsigned char *)&last, LANE_BYTES);
}
#endif

uint32_t crc32_extend(uint32_t crc, const void *bytes, size_t size) {
#ifdef __x86_64__
    if (size >= STEP_BYTES && __builtin_cpu_supports("pclmul")) {
        size_t whole = size - size % STEP_BYTES;
        crc = extend_by_folding(crc, bytes, whole);
        return extend_by_table(crc, (const unsigned char *)bytes + whole, size - whole);
    }
#endif
    return extend_by_table(crc, bytes, size);
}
