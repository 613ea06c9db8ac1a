/* PyTorch's packed sequences. The rows are ordered by step, and each step has a row for each sequence that has not
 * ended. The longest sequence comes first. Errors are sticky, as in call.h. */
#ifndef KEEL_ATEN_OPS_PACKING_H
#define KEEL_ATEN_OPS_PACKING_H

#include "aten/call.h"

/* All int64. */
typedef struct sequence_packing {
    ir_value batch_sizes; /* [steps] */
    ir_value lengths;     /* [batch] */
    ir_value ends;        /* [steps]: the rows up to and including each step */
    int64_t rows;
} sequence_packing;

/* The run fails unless the batch sizes describe `batch` sequences with `rows` rows in all. */
sequence_packing aten_read_packing(aten_call *c, ir_value batch_sizes, int64_t rows, int64_t batch);

/* These convert between packed [rows, ...] and padded [steps, batch, ...]. `padding` has rank 0. */
ir_value aten_pack(ir_builder *b, const sequence_packing *p, ir_value padded);
ir_value aten_unpack(ir_builder *b, const sequence_packing *p, ir_value packed, ir_value padding);

#endif
