/* The types of tile for a right operand of codes. Each is a row of the GEMM driver's table, for one form of the left
 * operand and for codes of 8 or 4 bits. Every integer sum is exact, and so the same in each. */
#ifndef KEEL_BACKENDS_CPU_QUANTIZED_TILES_H
#define KEEL_BACKENDS_CPU_QUANTIZED_TILES_H

#include "backends/cpu/contraction/tile.h"
#include "ir/quantization.h"

/* What the words of a left row hold. */
typedef enum left_form {
    LEFT_FLOATS,
    LEFT_PAIRS, /* 16-bit codes less their zero. Of each four, the first word has the even ones and the next the odd */
    LEFT_BYTES, /* codes. For a stream they are signed, and for a tile `byte_offset` is added */
    LEFT_FORMS
} left_form;

typedef enum sum_kind {
    SUMS_INTEGER, /* the result is the sum itself */
    SUMS_WHOLE,   /* the sum is scaled once, and all rows have one scale. Streams do not support this */
    SUMS_GROUPED  /* each group's sum is scaled, and a left row of integers is followed by a row tail */
} sum_kind;

/* A *row tail* follows the words of a left row. It holds a scale for each group, then the row's zero point times its
 * scale, and then each group's sum. Only tiles of bytes read the zero point, and only streams of bytes the sums. */
static inline int64_t row_tail_words(int64_t groups) { return 2 * groups + 1; }
static inline int64_t row_tail_zero(int64_t groups) { return groups; }
static inline int64_t row_tail_sums(int64_t groups) { return groups + 1; }

/* The context of one product. */
typedef struct code_context {
    sum_kind kind;
    int64_t groups, group_steps;
    const void *scales;    /* in panels as wide as the codes', with a row for each group */
    const uint16_t *zeros; /* laid out as the scales are; may be NULL, and always is for LEFT_BYTES */
    keel_dtype scale_dtype;
    bool has_row_zeros;

    /* These are unused if the sums are grouped. `left_zero` is the left byte that stands for the value 0. */
    float left_scale;
    int32_t left_zero;
    const float *padding; /* a segment of those bytes; NULL if they are 0, and can be skipped */
} code_context;

/* The context of a tile: the arrays that go with an expanded panel. Each array has rows of whole vectors. */
typedef struct code_panel {
    const code_context *product;
    void *totals; /* floats: the total of each column's values */
    void *scales; /* float, for each group */
    void *starts; /* for each group, the initial sum that cancels the left zero point; unused for pairs */
} code_panel;

/* The `spare_rows` of a gemm_problem that leave room for a code_panel's arrays. */
static inline int64_t code_spare_rows(int64_t groups) { return 2 * groups + 5; }

typedef struct code_tiles {
    tile_kernels by_form[LEFT_FORMS][2]; /* the second of each is for nibbles */
} code_tiles;

typedef struct code_features {
    bool has_byte_dot;  /* LEFT_BYTES is exact for all codes. Without it, only for rotated ones and short groups of
                           nibbles */
    bool has_short_dot; /* LEFT_BYTES is faster than LEFT_PAIRS for those codes */
    int byte_offset;
} code_features;

DOT_DECLARE(code_tiles, code_tile_table);
DOT_DECLARE(code_tiles, code_stream_table);
DOT_DECLARE(code_features, code_feature_table);

/* The most codes whose products with nibbles fit a partial sum of 16 bits. */
#define MAX_NIBBLE_DOT_GROUP 32

#endif
