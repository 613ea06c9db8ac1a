/* A product with a quantised weight, on the GEMM driver: the body of IR_QUANTIZED_PRODUCT, and of any kernel that
 * multiplies by such a weight. A plan is immutable once made, and nothing here allocates. */
#ifndef KEEL_BACKENDS_CPU_QUANTIZED_PRODUCT_H
#define KEEL_BACKENDS_CPU_QUANTIZED_PRODUCT_H

#include "backends/cpu/contraction/gemm.h"
#include "backends/cpu/quantized/left.h"

/* The fields mean what those of IR_QUANTIZED_PRODUCT do. */
typedef struct code_problem {
    panel_format right; /* from code_format_complete */
    int64_t groups;     /* the number of scales for each column; 0 if there are none */
    keel_dtype scale_dtype;
    bool has_right_zeros;

    keel_dtype left_dtype;
    int64_t left_rows;     /* for a convolution, the pixels of its input */
    int64_t left_channels; /* the channels of one group of the convolution, without padding */
    int64_t left_plane;    /* 0 if it is channels-last; otherwise the pixels of each channel's plane */
    bool has_row_scales, rounds_left, is_rotated;

    const window *window; /* NULL for a linear layer */
} code_problem;

typedef struct code_plan {
    gemm_plan gemm;
    code_context context; /* the fields that do not depend on a run's operands */
    left_format left;
    int64_t left_channels, left_plane;
    int64_t row_words; /* the length of a left row as tiles read it */
    bool has_row_scales;

    const left_kernels *kernels;
    work preparation; /* converts the left rows; it has no task if tiles read them in place */
    size_t left_offset, padding_offset;
    size_t scratch_bytes;
} code_plan;

/* As panel_format_complete, for codes [columns, depth] of int8 or uint8. */
void code_format_complete(panel_format *format, keel_dtype dtype, isa_level isa);

/* Returns the format of the scales or zero points [columns, groups] beside such codes. */
panel_format code_scale_format(const panel_format *codes, const cpu_operand *scales);

/* `memory` is needed only with a window, and then the result is false if it runs out. */
KEEL_MUST_CHECK bool code_plan_make(const code_problem *problem, int threads, region *memory, code_plan *out);

typedef struct code_operands {
    const void *left; /* dense */
    const float *left_scale, *left_zero;
    const void *codes, *scales, *zeros; /* packed */
    epilogue_target target;             /* its `program` must be set */
} code_operands;

/* Uses the call's team, and the start of its scratch memory. Fails only on a left zero that is out of range. */
keel_status code_product_run(const code_plan *plan, const code_operands *operands, const cpu_call *call);

/* Does all of code_product_run but the GEMM, for a kernel that runs the tiles itself. */
keel_status code_product_begin(const code_plan *plan, const code_operands *operands, const cpu_call *call,
                               code_context *context, gemm_operands *out);

/* Fails unless each of `count` zeros is a value of `dtype`, or has a scale that is not finite. `zeros` may be NULL. */
keel_status check_zero_points(const float *zeros, const float *scales, int64_t count, keel_dtype dtype,
                              keel_error *err);

#endif
