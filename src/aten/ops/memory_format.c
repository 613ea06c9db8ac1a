#include "aten/ops/memory_format.h"

static bool has_channels_last_format(int rank) { return rank == 4 || rank == 5; }

bool aten_is_channels_last(const aten_value *value) {
    if (value->kind != ATEN_TENSOR) return false;
    const tensor_layout *layout = &value->tensor->layout;
    int rank = layout->shape.rank;
    if (!has_channels_last_format(rank) || shape_count(&layout->shape) == 0) return false;

    axis_order order = order_channels_last(rank);
    int64_t reach = 1;
    for (int place = rank - 1; place >= 0; place--) {
        int axis = order.axes[place];
        /* With a single element in each batch item, both formats fit. */
        bool is_ambiguous = axis == 0 && reach == layout->strides[1];
        if (layout->strides[axis] < reach || is_ambiguous) return false;
        if (!checked_mul(layout->strides[axis], layout->shape.dims[axis], &reach)) return false;
    }
    return true;
}

void aten_return_image(aten_call *c, ir_value value, bool channels_last) {
    if (channels_last && has_channels_last_format(ir_rank(value))) {
        aten_return_ordered(c, value, order_channels_last(ir_rank(value)));
    } else {
        aten_return(c, value);
    }
}
