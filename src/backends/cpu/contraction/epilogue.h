/* The epilogue of a matmul or a convolution turns its sums into results: program((sum + bias) * scale + shift +
 * residual). It sees only whole sums, and rounds after each step, so that fusing it changes no bit. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_EPILOGUE_H
#define KEEL_BACKENDS_CPU_CONTRACTION_EPILOGUE_H

#include "backends/cpu/kernel.h"
#include "backends/cpu/vector/activation.h"

/* The epilogue's program, immutable once prepared. A program that only clamps runs in registers, and any other runs on
 * the block after it is stored. */
typedef struct epilogue {
    bool has_low, has_high;
    float low, high;
    const activation *activation; /* may be NULL */

    /* For a quantised product. */
    keel_dtype addend_dtype;
    float addend_scale, addend_zero;
    bool rounds; /* the last step rounds to codes, which are stored as floats if the target has no `codes` */
    ir_rounding rounding;
} epilogue;

/* The output of a product together with the operands of its epilogue. It borrows all of them. `addend` is the residual:
 * it is laid out as `out` is, and may be `out`. */
typedef struct epilogue_target {
    float *out;
    int64_t stride;                             /* between rows */
    const float *bias, *scale, *shift, *addend; /* each may be NULL */
    const epilogue *program;                    /* may be NULL */

    /* A quantised product may have these in the place of `out` and of `addend`. */
    uint8_t *codes;
    const uint8_t *addend_codes;
} epilogue_target;

/* Asks for the output and the residual in `order`, and for a dense bias, scale and shift. The output may take the
 * residual's memory if the kernel stores each element only once. */
void epilogue_request_layouts(const cpu_site *site, axis_order order, bool stores_once, cpu_layout_request *request);

/* Compiles the site's program into `memory`. Returns false if memory runs out. */
KEEL_MUST_CHECK bool epilogue_prepare(const cpu_site *site, region *memory, epilogue *out);

/* Returns the target of a contraction that has these inputs and stores rows of `columns` floats at `out`. */
static inline epilogue_target target_of_inputs(const void *const *inputs, const epilogue *program, float *out,
                                               int64_t columns) {
    return (epilogue_target){.out = out,
                             .stride = columns,
                             .bias = inputs[IR_EPILOGUE_BIAS],
                             .scale = inputs[IR_EPILOGUE_SCALE],
                             .shift = inputs[IR_EPILOGUE_SHIFT],
                             .addend = inputs[IR_EPILOGUE_RESIDUAL],
                             .program = program};
}

static inline epilogue_target target_of_call(const cpu_call *call, const epilogue *program, int64_t columns) {
    return target_of_inputs(call->inputs, program, call->output, columns);
}

/* Advances the bias, scale and shift to `column`, and leaves the output and the addend where they are. */
static inline epilogue_target target_for_columns(const epilogue_target *whole, int64_t column) {
    epilogue_target part = *whole;
    if (part.bias) part.bias += column;
    if (part.scale) part.scale += column;
    if (part.shift) part.shift += column;
    return part;
}

/* The part of a target that starts at one element. */
static inline epilogue_target target_at(const epilogue_target *whole, int64_t row, int64_t column) {
    epilogue_target part = target_for_columns(whole, column);
    int64_t offset = row * whole->stride + column;
    if (part.out) part.out += offset;
    if (part.addend) part.addend += offset;
    if (part.codes) part.codes += offset;
    if (part.addend_codes) part.addend_codes += offset;
    return part;
}

/* Runs the activation, which is the epilogue's last step, on a block that has been stored. */
static inline void epilogue_activate(const epilogue_target *s, int64_t rows, int64_t columns) {
    if (!s->program || !s->program->activation) return;
    activation_apply(s->program->activation, s->out, rows, columns, s->stride);
}

#endif
