#include "backends/cpu/movement/resample_bytes.h"

#include <string.h>

/* Adds up the weights of the taps that read each pixel of a window. Returns the pixels. */
static int64_t merge_taps(const axis_taps *axis, int64_t output, int shift, int32_t *words) {
    tap_window window = window_of(axis, output);
    const int32_t *weights = (const int32_t *)axis->weights + output * axis->taps;
    int64_t first = pixel_of(axis, window, 0), pixels = 0, sum = 0;
    for (int64_t tap = 0; tap < window.count; tap++) {
        int64_t place = pixel_of(axis, window, tap) - first;
        sum = (place < pixels ? sum : 0) + (weights[tap] >> shift);
        if (sum < INT16_MIN || sum > INT16_MAX) return -1;
        memcpy((char *)words + place * (int64_t)sizeof(int16_t), &(int16_t){(int16_t)sum}, sizeof(int16_t));
        pixels = place + 1;
    }
    return pixels;
}

bool pair_taps(const axis_taps *axis, int64_t channels, int32_t *records, paired_taps *out) {
    uint32_t used_bits = 1U << (IR_BYTE_WEIGHT_BITS - 1);
    for (int64_t i = 0; i < axis->outputs * axis->taps; i++) used_bits |= ((const uint32_t *)axis->weights)[i];
    int shift = __builtin_ctz(used_bits);
    *out =
        (paired_taps){records, paired_record_words(axis->taps), channels, axis->outputs, IR_BYTE_WEIGHT_BITS - shift};
    memset(records, 0, (size_t)(axis->outputs * out->record_words) * sizeof *records);
    for (int64_t output = 0; output < axis->outputs; output++, records += out->record_words) {
        int64_t pixels = merge_taps(axis, output, shift, records + RECORD_WEIGHTS);
        if (pixels < 0) return false;
        records[RECORD_OFFSET] = (int32_t)(pixel_of(axis, window_of(axis, output), 0) * channels);
        records[RECORD_PAIRS] = (int32_t)(pixels + 1) / 2;
    }
    return true;
}
