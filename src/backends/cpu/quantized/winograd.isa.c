#include "backends/cpu/quantized/winograd.h"

#include "backends/cpu/quantized/decode.h"

static KEEL_INLINE void store_words(float *p, vi32 x) { memcpy(p, &x, sizeof x); }

/* Each of these transforms one row or column, whose elements are `step` apart. */

static KEEL_INLINE void transform_input_line(vu16 x[], int step) {
    vu16 a = x[0], b = x[step], c = x[2 * step], d = x[3 * step];
    x[0] = a - c;
    x[step] = b + c;
    x[2 * step] = c - b;
    x[3 * step] = b - d;
}

/* Expands the first three elements to four. */
static KEEL_INLINE void transform_weight_line(vu16 x[], int step) {
    vu16 a = x[0], b = x[step], c = x[2 * step];
    x[0] = a + a;
    x[step] = a + c + b;
    x[2 * step] = a + c - b;
    x[3 * step] = c + c;
}

/* Reduces the four elements to the first two. */
static KEEL_INLINE void transform_output_line(vi32 x[], int step) {
    vi32 b = x[step], c = x[2 * step];
    x[0] = vi32_add(x[0], vi32_add(b, c));
    x[step] = vi32_sub(vi32_sub(b, c), x[3 * step]);
}

static KEEL_INLINE void input_vector(float *out, int64_t point_stride, const float *const pixels[], int64_t at,
                                     int64_t lanes) {
    vu16 x[CODE_POINTS];
    KEEL_UNROLL
    for (int i = 0; i < CODE_POINTS; i++) x[i] = (vu16)load_words_part(pixels[i] + at, lanes);
    KEEL_UNROLL
    for (int i = 0; i < 4; i++) transform_input_line(x + i, 4);
    KEEL_UNROLL
    for (int i = 0; i < CODE_POINTS; i++) {
        if (i % 4 == 0) transform_input_line(x + i, 1);
        store_words(out + i * point_stride + at, (vi32)x[i]);
    }
}

static void transform_input(float *out, int64_t point_stride, const float *const pixels[CODE_POINTS], int64_t words) {
    int64_t at = 0;
    for (; at + VF32_LANES <= words; at += VF32_LANES) input_vector(out, point_stride, pixels, at, VF32_LANES);
    if (at < words) input_vector(out, point_stride, pixels, at, words - at);
}

static KEEL_INLINE void weight_vector(float *out, int64_t point_stride, const char *words, int64_t tap_bytes, int step,
                                      int64_t lanes) {
    vu16 x[CODE_POINTS];
    KEEL_UNROLL
    for (int tap = 0; tap < 9; tap++)
        x[tap / 3 * 4 + tap % 3] =
            (vu16)decode_step(load_words_part(words + tap * tap_bytes, lanes), step, (code_type){LEFT_PAIRS});
    KEEL_UNROLL
    for (int i = 0; i < 3; i++) transform_weight_line(x + i, 4);
    KEEL_UNROLL
    for (int i = 0; i < CODE_POINTS; i++) {
        if (i % 4 == 0) transform_weight_line(x + i, 1);
        store_words(out + i * point_stride, (vi32)x[i]);
    }
}

static KEEL_INLINE void weight_panel(float *out, int64_t point_stride, const char *panel, int64_t channels,
                                     int64_t columns) {
    int64_t width = round_up(columns, VF32_LANES);
    for (int64_t quad = 0; quad < channels / 4; quad++, panel += 4 * columns, out += 2 * width) {
        for (int64_t column = 0; column < columns; column += VF32_LANES) {
            int64_t lanes = columns % VF32_LANES == 0 ? VF32_LANES : min_i64(VF32_LANES, columns - column);
            weight_vector(out + column, point_stride, panel + 4 * column, channels * columns, 0, lanes);
            weight_vector(out + width + column, point_stride, panel + 4 * column, channels * columns, 1, lanes);
        }
    }
}

static void transform_weights(float *out, int64_t point_stride, const void *panel, int64_t channels, int64_t columns) {
    if (columns == CODE_COLUMNS) {
        weight_panel(out, point_stride, panel, channels, CODE_COLUMNS);
    } else {
        weight_panel(out, point_stride, panel, channels, columns);
    }
}

static void transform_output(float *upper, float *lower, const float *sums, int64_t point_stride, int64_t tiles,
                             int64_t width) {
    for (; tiles > 0; tiles--, sums += width, upper += 2 * width, lower += 2 * width) {
        for (int64_t column = 0; column < width; column += VF32_LANES) {
            vi32 x[CODE_POINTS];
            KEEL_UNROLL
            for (int i = 0; i < CODE_POINTS; i++) {
                x[i] = load_words(sums + i * point_stride + column);
                if (i % 4 == 3) transform_output_line(x + i - 3, 1);
            }
            KEEL_UNROLL
            for (int i = 0; i < 2; i++) {
                transform_output_line(x + i, 4);
                store_words(upper + i * width + column, vi32_shift_right(x[i], 2));
                store_words(lower + i * width + column, vi32_shift_right(x[4 + i], 2));
            }
        }
    }
}

const code_transforms ISA_NAME(code_transform_table) = {transform_input, transform_weights, transform_output};
