/* The inner loops of a convolution in which each output channel reads only the input channel of the same number. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_DEPTHWISE_H
#define KEEL_BACKENDS_CPU_CONTRACTION_DEPTHWISE_H

#include "backends/cpu/contraction/window.h"

/* One line of taps, and the input line under it. Both are [width, channels]. */
typedef struct depthwise_source {
    const float *input, *weights;
} depthwise_source;

/* One line of the output. */
typedef struct depthwise_line {
    const depthwise_source *sources;
    int64_t source_count;
    window_axis width;
    bool transposed;
    int64_t channels;
    int64_t begin, end; /* the pixels to compute */
    sink sink;          /* at pixel 0 */
} depthwise_line;

typedef struct depthwise_kernels {
    int lanes;
    void (*convolve_line)(const depthwise_line *line);
} depthwise_kernels;

ISA_DECLARE(depthwise_kernels, depthwise_table);

#endif
