#include "backends/cpu/reference/spatial.h"

void spatial_axes(const cpu_site *site, const ir_window *window, const int64_t *taps,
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

/* index * input_size / output_size, rounded down or up. The product alone could overflow. */
static int64_t adaptive_edge(const spatial_axis *axis, int64_t index, bool up) {
    __extension__ typedef __int128 wide;
    return (int64_t)(((wide)index * axis->input_size + (up ? axis->output_size - 1 : 0)) / axis->output_size);
}

static int64_t taps_before(const spatial_axis *axis, int64_t start, int64_t limit) {
    return limit > start ? min_i64(ceil_div(limit - start, axis->dilation), axis->taps) : 0;
}

pool_span pool_span_of(const spatial_axis *axis, bool adaptive, int64_t index) {
    if (adaptive) {
        int64_t first = adaptive_edge(axis, index, false);
        int64_t count = adaptive_edge(axis, index + 1, true) - first;
        return (pool_span){first, count, 1, count};
    }
    int64_t start = index * axis->stride - axis->padding;
    int64_t skipped = taps_before(axis, start, 0);
    int64_t first = max_i64(start + skipped * axis->dilation, 0);
    return (pool_span){first, taps_before(axis, start, axis->input_size) - skipped, axis->dilation,
                       taps_before(axis, start, axis->input_size + axis->padding)};
}
