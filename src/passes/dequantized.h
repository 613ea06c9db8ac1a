/* Recognises a value that is computed by dequantising integer codes, however a front end wrote that. The maps must have
 * one operation each. A match adds nodes to the value's own graph, which are dead if the caller does not use them. */
#ifndef KEEL_PASSES_DEQUANTIZED_H
#define KEEL_PASSES_DEQUANTIZED_H

#include "ir/builder.h"

/* (codes - zero) * scale. */
typedef struct quantized_value {
    ir_value codes; /* int8 or uint8, with the value's shape */

    /* These are vectors, and either may be NULL. The codes are cut, in row-major order, into equal runs: one for each
     * element. */
    ir_value scale, zero;
} quantized_value;

bool match_quantized(ir_builder *b, ir_value x, quantized_value *out);

/* Whether the scale and the zero point are both literals. If so, it gives their values. */
bool quantized_numbers(const quantized_value *q, double *scale, double *zero);

/* A matrix with a row for each output, as IR_QUANTIZED_PRODUCT takes it. */
typedef struct quantized_weight {
    ir_value codes, scales, zeros; /* the last two may be NULL */
    ir_value dequantize;           /* the IR_DEQUANTIZE, if Keel itself quantised the weight; or NULL */
} quantized_weight;

/* Matches x as a quantised weight. Its elements are read in row-major order as [N, depth], or as [depth, N] if
 * `is_transposed`. */
bool match_weight(ir_builder *b, ir_value x, int64_t depth, bool is_transposed, quantized_weight *out);

/* Dequantises a weight to float32 [N, depth]. */
ir_value weight_values(ir_builder *b, const quantized_weight *w, int64_t depth);

#endif
