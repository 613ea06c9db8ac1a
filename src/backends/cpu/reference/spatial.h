/* Convolution and pooling always work on IR_MAX_SPATIAL axes. Those that a tensor lacks come first, with size 1. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_SPATIAL_H
#define KEEL_BACKENDS_CPU_REFERENCE_SPATIAL_H

#include "backends/cpu/kernel.h"

typedef struct spatial_axis {
    int64_t input_size, input_stride, output_size;
    int64_t taps, stride, dilation, padding;
} spatial_axis;

/* `taps` has the window's size along each spatial axis that the site has. */
static inline void spatial_axes(const cpu_site *site, const ir_window *window, const int64_t *taps,
                                spatial_axis axes[IR_MAX_SPATIAL]) {
    const tensor_layout *input = &site->inputs[0].layout;
    int missing = IR_MAX_SPATIAL - (input->shape.rank - 2);
    for (int i = 0; i < missing; i++) axes[i] = (spatial_axis){1, 0, 1, 1, 1, 1, 0};
    for (int i = 0; i < IR_MAX_SPATIAL - missing; i++) {
        axes[missing + i] = (spatial_axis){.input_size = input->shape.dims[2 + i],
                                           .input_stride = input->strides[2 + i],
                                           .output_size = site->output.layout.shape.dims[2 + i],
                                           .taps = taps[i],
                                           .stride = window->stride[i],
                                           .dilation = window->dilation[i],
                                           .padding = window->padding[i]};
    }
}

#endif
