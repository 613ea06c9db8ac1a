/* Decodes a packed word of codes into the words of a tile's steps, for `*.dot.c` files. */
#ifndef KEEL_BACKENDS_CPU_QUANTIZED_DECODE_H
#define KEEL_BACKENDS_CPU_QUANTIZED_DECODE_H

#include "backends/cpu/quantized/tiles.h"
#include "backends/cpu/simd/dot.h"

/* A tile of integers needs a register for its products too. */
#define CODE_VECTORS (VF32_REGISTERS >= 32 ? 4 : 2)
#define CODE_COLUMNS ((int64_t)CODE_VECTORS * VF32_LANES)

/* The compile-time constants by which a loop is specialised. */
typedef struct code_type {
    left_form form;
    bool is_nibbles;
} code_type;

#define QUAD_STEPS(form, is_nibbles) (((form) == LEFT_FLOATS ? 4 : (form) == LEFT_PAIRS ? 2 : 1) << (is_nibbles))

static KEEL_INLINE int quad_steps(code_type type) { return QUAD_STEPS(type.form, type.is_nibbles); }

/* Extracts the low or the high nibble of each byte, without removing NIBBLE_OFFSET. */
static KEEL_INLINE vi32 offset_nibbles(vi32 word, int half) {
    return vi32_and(half ? vi32_shift_right_logical(word, 4) : word, vi32_splat(0x0f0f0f0f));
}

/* The signed codes of one step: one in each word for floats, and otherwise two or four. */
static KEEL_INLINE vi32 decode_step(vi32 word, int step, code_type type) {
    if (type.form == LEFT_BYTES)
        return type.is_nibbles ? (vi32)((vi8)offset_nibbles(word, step) - NIBBLE_OFFSET) : word;
    int bytes = type.form == LEFT_FLOATS ? 4 : 2, bits = type.is_nibbles ? 4 : 8;
    int above = 8 * bytes - bits - (step % bytes * 8 + step / bytes * 4);
    if (type.is_nibbles) word = vi32_xor(word, vi32_splat(~0x77777777));
    if (type.form == LEFT_PAIRS) return (vi32)((vi16)((vu16)word << above) >> (16 - bits));
    return vi32_shift_right(above ? vi32_shift_left(word, above) : word, 32 - bits);
}

/* As decode_step, less the zeros that load_zeros gave. */
static KEEL_INLINE vi32 decode_step_less(vi32 word, vi32 zeros, int step, code_type type) {
    vi32 codes = decode_step(word, step, type);
    return type.form == LEFT_PAIRS ? (vi32)((vu16)codes - (vu16)zeros) : vi32_sub(codes, zeros);
}

/* `index` counts the elements of the scales' panels. */
static KEEL_INLINE vi32 load_zeros(const code_context *c, int64_t index, int64_t lanes, code_type type) {
    vi32 zeros = vf32_to_int(load_part_as(KEEL_BFLOAT16, c->zeros, index, lanes));
    if (type.form == LEFT_FLOATS) return zeros;
    return vi32_or(vi32_and(zeros, vi32_splat(0xffff)), vi32_shift_left(zeros, 16));
}

static KEEL_INLINE vf32 load_scales(const code_context *c, int64_t index, int64_t lanes) {
    return load_part_as(c->scale_dtype, c->scales, index, lanes);
}

/* Defines a function `name_FORM_BITS` for each type, from a macro that takes the suffix and the type. */
#define FOR_EACH_CODE_TYPE(X)       \
    X(floats_8, LEFT_FLOATS, false) \
    X(floats_4, LEFT_FLOATS, true)  \
    X(pairs_8, LEFT_PAIRS, false)   \
    X(pairs_4, LEFT_PAIRS, true) X(bytes_8, LEFT_BYTES, false) X(bytes_4, LEFT_BYTES, true)

#endif
