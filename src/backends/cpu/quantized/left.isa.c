#include "backends/cpu/quantized/left.h"

#include <float.h>

#include "backends/cpu/quantized/rotation.h"
#include "backends/cpu/simd/dot.h"

#define VECTOR_BYTES ((int64_t)sizeof(vi32))

/* `zero` is the zero point of the codes after they are flipped to be unsigned. */
static KEEL_INLINE void store_pairs(void *to, vi32 codes, vi32 flip, uint16_t zero) {
    vu16 halves = (vu16)vi32_xor(codes, flip);
    vi32_store_interleaved(to, (vi32)((halves & 0xff) - zero), (vi32)((halves >> 8) - zero));
}

static KEEL_INLINE void convert_as(char *to, const uint8_t *codes, int64_t count, uint8_t flip, int32_t zero,
                                   left_form form) {
    vi32 flips = vi32_splat(flip ? ~0x7f7f7f7f : 0);
    int64_t growth = form == LEFT_PAIRS ? 2 : 1;
    for (int64_t i = 0; i < count; i += VECTOR_BYTES) {
        bool is_whole = i + VECTOR_BYTES <= count;
        vi32 words = is_whole ? load_words(codes + i) : load_words_part(codes + i, (count - i) / 4), last[2];
        void *out = is_whole ? (void *)(to + growth * i) : last;
        if (form == LEFT_PAIRS) {
            store_pairs(out, words, flips, (uint16_t)zero);
        } else {
            vi32_store(out, vi32_xor(words, flips));
        }
        if (!is_whole) memcpy(to + growth * i, last, (size_t)(growth * (count - i)));
    }
}

static void convert(float *to, const uint8_t *codes, int64_t count, int32_t zero, const left_format *format) {
    if (format->form == LEFT_BYTES) {
        convert_as((char *)to, codes, count, left_flip(format), 0, LEFT_BYTES);
        return;
    }
    uint8_t flip = format->dtype == KEEL_INT8 ? 0x80 : 0;
    convert_as((char *)to, codes, count, flip, zero + flip, LEFT_PAIRS);
}

/* Returns NaN if any value is NaN. Non-negative floats order as their bits do, with NaN last. */
static KEEL_INLINE float largest_magnitude(const vf32 group[], int vectors) {
    vf32 largest[2] = {vf32_abs(group[0]), vf32_abs(group[1])};
    KEEL_UNROLL
    for (int v = 2; v < vectors; v++)
        largest[v % 2] = vf32_from_bits(vi32_max(vf32_bits(largest[v % 2]), vf32_bits(vf32_abs(group[v]))));
    vi32 bits = vi32_max(vf32_bits(largest[0]), vf32_bits(largest[1]));
    KEEL_UNROLL
    for (int stage = 0; stage < __builtin_ctz(VF32_LANES); stage++)
        bits = vi32_max(bits, vf32_bits(vf32_swap_lanes(vf32_from_bits(bits), 1 << stage)));
    return vf32_from_bits(bits)[0];
}

/* Adding the constant leaves each code in the low byte of its float. Returns the scale, and sets the codes' sum. */
static KEEL_INLINE float round_group(uint8_t *codes, const float *values, int offset, bool is_rotated, int32_t *sum,
                                     int vectors) {
    vf32 group[MAX_GROUP_VECTORS];
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) group[v] = vf32_load(values + v * VF32_LANES);
    if (is_rotated) rotate_group(group, vectors);
    float largest = largest_magnitude(group, vectors);
    vf32 reciprocal = vf32_splat(largest >= 127 * FLT_MIN ? 127 / largest : 0),
         magic = vf32_splat(0x1.8p23f + (float)offset);
    vi32 total = vi32_splat(0);
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) {
        vi32 bits = vf32_bits(vf32_add(vf32_mul(group[v], reciprocal), magic));
        vi32_store_bytes(codes + v * VF32_LANES, bits);
        total = vi32_add(total, bits);
    }
    total = vi32_shift_right(vi32_shift_left(total, 16), 16);
    *sum = (int32_t)vf32_reduce_sum(vf32_from_int(total));
    return largest / 127;
}

static KEEL_INLINE void round_groups(float *to, const float *row, const left_format *format, int size) {
    const left_format f = *format;
    int64_t groups = ceil_div(f.depth, size), words = left_words(f.form, size);
    float *tail = to + groups * words, padded[MAX_ROTATED_GROUP];
    for (int64_t g = 0; g < groups; g++, row += size, to += words) {
        uint8_t codes[MAX_ROTATED_GROUP];
        if (f.depth - g * size < size) {
            memset(padded, 0, sizeof padded);
            row = memcpy(padded, row, (size_t)(f.depth - g * size) * sizeof(float));
        }
        int32_t sum;
        bool is_pairs = f.form == LEFT_PAIRS;
        tail[g] = round_group(is_pairs ? codes : (uint8_t *)to, row, is_pairs ? 128 : f.byte_offset, f.is_rotated, &sum,
                              size / VF32_LANES);
        memcpy(tail + row_tail_sums(groups) + g, &sum, sizeof sum);
        if (is_pairs) convert_as((char *)to, codes, size, 0, 128, LEFT_PAIRS);
    }
}

static void round_row(float *to, const float *row, const left_format *format) {
    switch (format->group) {
    case MAX_ROTATED_GROUP: round_groups(to, row, format, MAX_ROTATED_GROUP); break;
    case MAX_ROTATED_GROUP / 2: round_groups(to, row, format, MAX_ROTATED_GROUP / 2); break;
    default: round_groups(to, row, format, MAX_ROTATED_GROUP / 4); break;
    }
}

static KEEL_INLINE void to_floats_from(float *to, int64_t to_pitch, const uint8_t *codes, int64_t pitch, int64_t pixels,
                                       int64_t lanes, keel_dtype dtype, float zero) {
    for (; pixels > 0; pixels--, to += to_pitch, codes += pitch)
        vf32_store(to, vf32_sub(vf32_from_int(load_bytes_part(dtype, codes, lanes)), vf32_splat(zero)));
}

static void to_floats(float *to, int64_t to_pitch, const uint8_t *codes, int64_t pitch, int64_t pixels, int64_t columns,
                      keel_dtype dtype, float zero) {
    for (int64_t i = 0; i < columns; i += VF32_LANES) {
        if (columns - i < VF32_LANES) {
            to_floats_from(to + i, to_pitch, codes + i, pitch, pixels, columns - i, dtype, zero);
        } else if (dtype == KEEL_INT8) {
            to_floats_from(to + i, to_pitch, codes + i, pitch, pixels, VF32_LANES, KEEL_INT8, zero);
        } else {
            to_floats_from(to + i, to_pitch, codes + i, pitch, pixels, VF32_LANES, KEEL_UINT8, zero);
        }
    }
}

const left_kernels ISA_NAME(left_table) = {convert, round_row, to_floats};
