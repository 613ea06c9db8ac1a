/* How quantised weights are laid out. Each row is cut into equal groups, and each group has a scale.
 *
 * Codes are int8, or nibbles in uint8. Each eight nibbles take four bytes: the first four are the low halves and the
 * others the high halves, so that one mask gives four neighbours. A nibble is its value, from -8 to 7, plus 8.
 *
 * When Keel itself quantises a product's weight to 8 bits, it first rotates each group: it flips the signs in a fixed
 * pattern, and applies a Walsh-Hadamard transform. The product rotates its other operand in the same way, so each dot
 * product is unchanged. The rotation spreads an outlier over its group, so that the outlier does not cost the other
 * values their precision. The sum of codes 2i and 2i + 1 is kept within +-MAX_PAIR_SUM. That costs a third of a bit,
 * and lets a processor with no VNNI multiply them as bytes without saturating. */
#ifndef KEEL_IR_QUANTIZATION_H
#define KEEL_IR_QUANTIZATION_H

#include "base/dtype.h"

#define NIBBLE_OFFSET 8
#define NIBBLES_IN_WORD 8

#define MAX_PAIR_SUM 128

/* A rotated group's size is a power of two. */
#define MIN_ROTATED_GROUP 32
#define MAX_ROTATED_GROUP 128

static inline bool can_rotate(int64_t group) {
    return group >= MIN_ROTATED_GROUP && group <= MAX_ROTATED_GROUP && (group & (group - 1)) == 0;
}

/* The most products of two 9-bit differences that an int32 can sum. */
#define MAX_EXACT_DEPTH 32768

static inline bool dtype_is_byte(keel_dtype dtype) { return dtype == KEEL_INT8 || dtype == KEEL_UINT8; }

/* The number of codes that `elements` bytes hold. An int8 holds one code, and a uint8 holds two nibbles. */
static inline int64_t code_count(keel_dtype dtype, int64_t elements) {
    return dtype == KEEL_UINT8 ? 2 * elements : elements;
}

static inline int code_at(const void *row, keel_dtype dtype, int64_t index) {
    if (dtype == KEEL_INT8) return ((const int8_t *)row)[index];
    int byte = ((const uint8_t *)row)[index / NIBBLES_IN_WORD * 4 + index % 4];
    return (index & 4 ? byte >> 4 : byte & 15) - NIBBLE_OFFSET;
}

#endif
