/* The running state of a block of queries, which attention.isa.c shares with the headers that it includes. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ATTENTION_BLOCK_H
#define KEEL_BACKENDS_CPU_VECTOR_ATTENTION_BLOCK_H

#include "backends/cpu/vector/attention.h"
#include "backends/cpu/vector/attention_mask.h"
#include "backends/cpu/vector/attention_product.h"

/* The state of a block of rows. The arrays after it in scratch memory are `queries`, `totals`, `packed` and `spilled`.
 */
typedef struct query_block {
    _Alignas(TENSOR_ALIGNMENT) float scores[ATTENTION_KEYS * ATTENTION_ROWS];
    float largest[ATTENTION_ROWS], sums[ATTENTION_ROWS]; /* each row's largest score so far, and its sum of weights */
    float carry[ATTENTION_ROWS];                         /* the factor that rescales a row's earlier weights */
    int32_t positions[ATTENTION_ROWS];
    int64_t query_offsets[ATTENTION_ROWS], mask_offsets[ATTENTION_ROWS], output_offsets[ATTENTION_ROWS];

    const attention_params *p;
    int64_t rows;
    int64_t width; /* the rows, padded to whole vectors */
    int64_t key_offset, value_offset;
    int64_t end; /* one past the last key that any row attends to */
    mask_rows mask;
    upcoming_rows upcoming[UPCOMING_TENSORS];
    float *queries; /* scaled. [key_size, width], or with few rows, [rows, padded key_size] */
    float *totals;  /* the weighted sums of values, [rows, padded value_size] */
    float *packed;  /* a block of keys or values */

    /* The weighted sums (laid out as `totals`) and the sums of weights from earlier runs of keys, in doubles. They are
     * relative to the score `spilled_largest`. */
    double *spilled, spilled_sums[ATTENTION_ROWS];
    float spilled_largest[ATTENTION_ROWS];
} query_block;

static KEEL_INLINE int64_t padded(int64_t count) { return (count + VF32_LANES - 1) & -VF32_LANES; }

static KEEL_INLINE bool mask_replaces(const query_block *b) { return b->p->is_literal && b->mask.dtype == KEEL_BOOL; }

#endif
