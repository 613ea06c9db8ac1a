/* Brings the left operand of a quantised product into the form that its tiles read. */
#ifndef KEEL_BACKENDS_CPU_QUANTIZED_LEFT_H
#define KEEL_BACKENDS_CPU_QUANTIZED_LEFT_H

#include "backends/cpu/quantized/tiles.h"

typedef struct left_format {
    keel_dtype dtype; /* of the operand */
    left_form form;
    int byte_offset;      /* for LEFT_BYTES */
    int64_t depth, group; /* in values. The last group is filled up with zeros */
    bool is_rotated;
} left_format;

typedef struct left_kernels {
    /* Converts `count` codes, a multiple of 4. For LEFT_PAIRS it subtracts the zero point. */
    void (*convert)(float *to, const uint8_t *codes, int64_t count, int32_t zero, const left_format *format);

    /* Rounds a row of floats to codes, and writes their row_tail. */
    void (*round_row)(float *to, const float *row, const left_format *format);

    /* Writes `columns` codes of each pixel as floats, less the zero. The rest of a last vector is garbage. */
    void (*to_floats)(float *to, int64_t to_pitch, const uint8_t *codes, int64_t pitch, int64_t pixels, int64_t columns,
                      keel_dtype dtype, float zero);
} left_kernels;

ISA_DECLARE(left_kernels, left_table);

static inline int64_t left_words(left_form form, int64_t values) {
    return form == LEFT_FLOATS ? values : form == LEFT_PAIRS ? values / 2 : values / 4;
}

/* Returns the mask that is XORed with a code to make a left byte of it. */
static inline uint8_t left_flip(const left_format *format) {
    return (format->dtype == KEEL_UINT8) == (format->byte_offset != 0) ? 0 : 0x80;
}

#endif
