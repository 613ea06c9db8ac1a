/* Convolution and pooling always work on IR_MAX_SPATIAL axes. Those that a tensor lacks come first, with size 1.
 * Pure. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_SPATIAL_H
#define KEEL_BACKENDS_CPU_REFERENCE_SPATIAL_H

#include "backends/cpu/kernel.h"

typedef struct spatial_axis {
    int64_t input_size, input_stride, output_size;
    int64_t taps, stride, dilation, padding;
} spatial_axis;

/* `taps` has the window's size along each spatial axis that the site has. */
void spatial_axes(const cpu_site *site, const ir_window *window, const int64_t *taps,
                  spatial_axis axes[IR_MAX_SPATIAL]);

/* The part of one window that lies inside the input, along one axis. If none does, `first` may be far past the end. */
typedef struct pool_span {
    int64_t first, count, step;
    int64_t padded_count; /* with the padding */
} pool_span;

pool_span pool_span_of(const spatial_axis *axis, bool adaptive, int64_t index);

#endif
