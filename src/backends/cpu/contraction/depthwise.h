/* The inner loops of a convolution whose groups are narrower than a vector, with as many outputs as inputs. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_DEPTHWISE_H
#define KEEL_BACKENDS_CPU_CONTRACTION_DEPTHWISE_H

#include "backends/cpu/contraction/window.h"

/* The output pixels that are summed together, for one vector of channels. */
#define DEPTHWISE_PIXELS 8

/* One line of taps for one input channel of each group, and the input line under it. */
typedef struct depthwise_source {
    const float *input;   /* [width, channels] */
    const float *weights; /* [taps, channels], with group_size * channels between taps */
    int32_t member;       /* which channel of the group */
} depthwise_source;

/* One line of the output. */
typedef struct depthwise_line {
    const depthwise_source *sources;
    int64_t source_count;
    window_axis width;
    bool transposed;
    int64_t channels;
    int32_t group_size;     /* divides the lanes of a vector */
    int64_t begin, end;     /* the pixels to compute */
    epilogue_target target; /* at pixel 0; its addend is not its output */
    int64_t *offsets;       /* scratch memory: DEPTHWISE_PIXELS for each tap of the width */
} depthwise_line;

typedef struct depthwise_kernels {
    int lanes;
    void (*convolve_line)(const depthwise_line *line);
} depthwise_kernels;

ISA_DECLARE(depthwise_kernels, depthwise_table);

#endif
