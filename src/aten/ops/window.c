#include "aten/ops/window.h"

void window_read(aten_call *c, aten_name arg, int rank, int64_t minimum, int64_t *out) {
    const char *name = aten_parameter_of(c, arg)->name;
    aten_ints list = aten_int_list(c, arg);
    bool valid = aten_require(c, list.count == 1 || list.count == (size_t)rank,
                              "%s must have 1 or %d numbers, but has %zu", name, rank, list.count);
    for (int i = 0; i < rank; i++) {
        int64_t value = valid ? list.items[list.count == 1 ? 0 : i] : minimum;
        valid =
            aten_require(c, value >= minimum && value <= INT32_MAX, "%s is out of range: %lld", name, (long long)value);
        out[i] = valid ? value : minimum;
    }
}

ir_window window_arguments(aten_call *c, int rank) {
    ir_window window = {0};
    window_read(c, "stride", rank, 1, window.stride);
    window_read(c, "padding", rank, 0, window.padding);
    window_read(c, "dilation", rank, 1, window.dilation);
    return window;
}

int64_t window_extent(aten_call *c, int64_t size, int64_t dilation) {
    int64_t reach = 0;
    bool fits = size >= 1 && checked_mul(size - 1, dilation, &reach) && reach < SHAPE_MAX_ELEMENTS;
    return aten_require(c, fits, "a size of %lld is out of range here", (long long)size) ? reach + 1 : 1;
}

int64_t window_count(aten_call *c, const ir_window *window, int axis, int64_t length, int64_t size, bool ceil_mode) {
    int64_t stride = window->stride[axis];
    int64_t padding = window->padding[axis];
    int64_t extent = window_extent(c, size, window->dilation[axis]);
    int64_t padded = length + 2 * padding;
    int64_t slack = padded - extent + (ceil_mode ? stride - 1 : 0);
    if (!aten_require(c, slack >= 0, "a window of %lld does not fit in a padded size of %lld", (long long)extent,
                      (long long)padded)) {
        return 1;
    }
    int64_t count = slack / stride + 1;
    bool starts_past_the_end = ceil_mode && (count - 1) * stride >= length + padding;
    return starts_past_the_end ? count - 1 : count;
}

ir_value window_batched(aten_call *c, ir_value x, int rank) {
    aten_require(c, ir_rank(x) == rank + 1 || ir_rank(x) == rank + 2, "expected %d or %d dimensions, but got %d",
                 rank + 1, rank + 2, ir_rank(x));
    return ir_rank(x) == rank + 1 ? ir_unsqueeze(c->b, x, 0) : x;
}

ir_value window_unbatched(ir_builder *b, ir_value result, ir_value original, int rank) {
    return ir_rank(original) == rank + 1 ? ir_squeeze(b, result, 1) : result;
}
