/* What a matmul or a convolution does with its sums: program(sum * scale + bias + residual). */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_EPILOGUE_H
#define KEEL_BACKENDS_CPU_CONTRACTION_EPILOGUE_H

#include "backends/cpu/kernel.h"
#include "backends/cpu/vector/activation.h"

/* The program. One that only clamps is done in registers, and any other on the stored block. */
typedef struct epilogue {
    bool has_low, has_high;
    float low, high;
    const activation *activation; /* may be NULL */
} epilogue;

/* Where sums go, and what is done to them on the way. `addend` is laid out as `out` is, and may be `out`. */
typedef struct sink {
    float *out;
    int64_t stride;                     /* between rows */
    const float *scale, *bias, *addend; /* each may be NULL */
    const epilogue *program;            /* may be NULL */
} sink;

/* Asks for the output and the residual in `order`, and for a dense scale and bias. */
void epilogue_wish(const cpu_site *site, axis_order order, cpu_wishes *wishes);

/* False if memory runs out. */
KEEL_MUST_CHECK bool epilogue_prepare(const cpu_site *site, region *memory, epilogue *out);

/* The whole output of a call, as rows of `columns` floats. */
static inline sink sink_of_call(const cpu_call *call, const epilogue *program, int64_t columns) {
    return (sink){.out = call->output,
                  .stride = columns,
                  .scale = call->inputs[IR_EPILOGUE_SCALE],
                  .bias = call->inputs[IR_EPILOGUE_BIAS],
                  .addend = call->inputs[IR_EPILOGUE_RESIDUAL],
                  .program = program};
}

/* The part of a sink that starts at one element. */
static inline sink sink_at(const sink *whole, int64_t row, int64_t column) {
    sink part = *whole;
    int64_t offset = row * whole->stride + column;
    part.out += offset;
    if (part.scale) part.scale += column;
    if (part.bias) part.bias += column;
    if (part.addend) part.addend += offset;
    return part;
}

/* The last step, once a block of the sink is stored. */
static inline void sink_activate(const sink *s, int64_t rows, int64_t columns) {
    if (!s->program || !s->program->activation) return;
    activation_apply(s->program->activation, s->out, rows, columns, s->stride);
}

#endif
