/* The epilogue of a quantised product, on a block of sums in the first-level cache. */
#ifndef KEEL_BACKENDS_CPU_QUANTIZED_FINISH_H
#define KEEL_BACKENDS_CPU_QUANTIZED_FINISH_H

#include "backends/cpu/contraction/epilogue.h"
#include "backends/cpu/simd/isa_table.h"

typedef struct sum_block {
    float *sums; /* each row is readable up to a whole vector; they may be overwritten */
    int64_t rows, columns, pitch;
    bool is_integer;     /* they are int32. With no scales they are stored as they are */
    const float *scales; /* for each column, up to a whole vector; may be NULL */
} sum_block;

/* Runs the whole epilogue, and stores the block. */
typedef void (*sum_finisher)(const sum_block *block, const epilogue_target *to);

ISA_DECLARE(sum_finisher, finish_sums);

/* As epilogue_prepare and target_of_inputs, for an IR_QUANTIZED_PRODUCT. A NULL `out` leaves the target without one. */
KEEL_MUST_CHECK bool quantized_epilogue_prepare(const cpu_site *site, region *memory, epilogue *out);
epilogue_target quantized_target(const void *const *inputs, const epilogue *program, void *out, int64_t columns);

#endif
