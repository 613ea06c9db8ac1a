/* Makes the codes and scales that IR_DEQUANTIZE reads, and reads them back. All functions are pure, and give the same
 * bits on every processor. */
#ifndef KEEL_BACKENDS_CPU_QUANTIZED_WEIGHT_CODES_H
#define KEEL_BACKENDS_CPU_QUANTIZED_WEIGHT_CODES_H

#include "ir/quantization.h"

/* One row of a weight. Its last group is filled up with zeros. */
typedef struct code_format {
    keel_dtype dtype; /* of the codes: int8, or uint8 for nibbles */
    int64_t depth;    /* the number of values in the row */
    int64_t group;    /* a multiple of 8, and at most MAX_ROTATED_GROUP */
    bool is_rotated;
} code_format;

/* Chooses the format for 8 or 4 bits. `is_multiplied` is false for a table that is only looked up. */
code_format code_format_choose(int bits, int64_t depth, bool is_multiplied);

static inline int64_t code_format_groups(const code_format *f) { return ceil_div(f->depth, f->group); }
static inline int64_t code_format_bytes(const code_format *f) {
    return code_format_groups(f) * f->group / code_count(f->dtype, 1);
}

/* The scales are bfloat16. False, with garbage written, if a value is not finite or so large that a sum could overflow.
 */
KEEL_MUST_CHECK bool quantize_row(const code_format *format, const float *values, void *codes, uint16_t *scales);
void dequantize_row(const code_format *format, const void *codes, const uint16_t *scales, float *values);

/* `count` is a multiple of 8, and `codes` and `nibbles` may start at the same address. False, with nothing written, if
 * a code is outside -8 to 7. */
KEEL_MUST_CHECK bool narrow_to_nibbles(const int8_t *codes, int64_t count, uint8_t *nibbles);

#endif
