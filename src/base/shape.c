#include "base/shape.h"

#include <stdio.h>

bool shape_is_valid(const tensor_shape *shape) {
    if (shape->rank < 0 || shape->rank > KEEL_MAX_RANK) return false;
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0 || !checked_mul(count, max_i64(shape->dims[axis], 1), &count)) return false;
    }
    return count <= SHAPE_MAX_ELEMENTS;
}

int64_t shape_count(const tensor_shape *shape) { return shape_count_range(shape, 0, shape->rank); }

int64_t shape_count_range(const tensor_shape *shape, int begin, int end) {
    /* Unsigned, so that a shape that has not been checked yet gives nonsense and not undefined behaviour. */
    uint64_t count = 1;
    for (int axis = begin; axis < end; axis++) count *= (uint64_t)shape->dims[axis];
    return (int64_t)count;
}

tensor_shape shape_reduced(const tensor_shape *shape, uint32_t axes) {
    tensor_shape reduced = *shape;
    for (int axis = 0; axis < reduced.rank; axis++) {
        if (axes >> axis & 1) reduced.dims[axis] = 1;
    }
    return reduced;
}

bool shape_equal(const tensor_shape *a, const tensor_shape *b) {
    if (a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->dims[axis] != b->dims[axis]) return false;
    }
    return true;
}

bool shape_broadcast(const tensor_shape *a, const tensor_shape *b, tensor_shape *out) {
    const tensor_shape *shorter = a->rank < b->rank ? a : b;
    tensor_shape result = a->rank < b->rank ? *b : *a;
    int64_t *tail = result.dims + (result.rank - shorter->rank);
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t size = shorter->dims[axis];
        if (tail[axis] == 1) tail[axis] = size;
        if (size != 1 && size != tail[axis]) return false;
    }
    *out = result;
    return true;
}

shape_text shape_format(const tensor_shape *shape) {
    shape_text result = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank && axis < KEEL_MAX_RANK; axis++) {
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%lld", axis ? ", " : "",
                                   (long long)shape->dims[axis]);
    }
    result.text[length] = ']';
    return result;
}

axis_order order_row_major(void) {
    axis_order order;
    for (uint8_t axis = 0; axis < KEEL_MAX_RANK; axis++) order.axes[axis] = axis;
    return order;
}

axis_order order_channels_last(int rank) {
    axis_order order = order_row_major();
    if (rank < 3) return order;
    for (int place = 1; place < rank - 1; place++) order.axes[place] = (uint8_t)(place + 1);
    order.axes[rank - 1] = 1;
    return order;
}

tensor_layout layout_dense(const tensor_shape *shape, const axis_order *order) {
    tensor_layout layout = {.shape = *shape};
    uint64_t stride = 1;
    for (int place = shape->rank - 1; place >= 0; place--) {
        int axis = order ? order->axes[place] : place;
        layout.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)max_i64(shape->dims[axis], 1);
    }
    return layout;
}

bool layout_is_dense(const tensor_layout *layout, const axis_order *order) {
    if (shape_count(&layout->shape) == 0) return true;
    int64_t stride = 1;
    for (int place = layout->shape.rank - 1; place >= 0; place--) {
        int axis = order ? order->axes[place] : place;
        if (layout->shape.dims[axis] != 1 && layout->strides[axis] != stride) return false;
        stride *= layout->shape.dims[axis];
    }
    return true;
}

axis_order layout_order(const tensor_layout *layout) {
    uint8_t places[KEEL_MAX_RANK], sorted[KEEL_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        if (layout->shape.dims[axis] == 1 || layout->strides[axis] == 0) continue;
        int at = count;
        for (; at > 0 && layout->strides[sorted[at - 1]] < layout->strides[axis]; at--) sorted[at] = sorted[at - 1];
        sorted[at] = (uint8_t)axis;
        places[count++] = (uint8_t)axis;
    }
    axis_order order = order_row_major();
    for (int i = 0; i < count; i++) order.axes[places[i]] = sorted[i];
    return order;
}

int64_t layout_distinct_count(const tensor_layout *layout) {
    int64_t count = 1;
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        if (layout->strides[axis] != 0) count *= layout->shape.dims[axis];
    }
    return count;
}

int64_t layout_span(const tensor_layout *layout) {
    if (shape_count(&layout->shape) == 0) return 0;
    int64_t span = 1;
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        int64_t reach;
        if (!checked_mul(layout->shape.dims[axis] - 1, layout->strides[axis], &reach)) return -1;
        if (!checked_add(span, reach, &span)) return -1;
    }
    return span;
}

/* Takes the axes from `*axis` outwards for as long as they step evenly through memory, and counts their elements. */
static int64_t take_even_run(const tensor_layout *layout, int *axis) {
    int64_t step = layout->strides[*axis];
    int64_t count = layout->shape.dims[*axis];
    for (--*axis; *axis >= 0; --*axis) {
        int64_t size = layout->shape.dims[*axis], next_stride;
        if (size != 1 && !(checked_mul(count, step, &next_stride) && layout->strides[*axis] == next_stride)) break;
        count *= size;
    }
    return count;
}

bool layout_reshape(const tensor_layout *layout, const tensor_shape *shape, tensor_layout *out) {
    bool is_empty = shape_count(shape) == 0;
    if (is_empty || layout->shape.rank == 0) {
        *out = shape_equal(&layout->shape, shape) ? *layout : layout_dense(shape, NULL);
        return true;
    }
    /* From the inside out, each even run of the old axes must be covered exactly by some of the new ones. */
    tensor_layout result = {.shape = *shape};
    int new_axis = shape->rank - 1;
    for (int old_axis = layout->shape.rank - 1; old_axis >= 0;) {
        int64_t step = layout->strides[old_axis];
        int64_t count = take_even_run(layout, &old_axis);
        int64_t covered = 1;
        for (; new_axis >= 0 && (covered < count || shape->dims[new_axis] == 1); new_axis--) {
            if (!checked_mul(covered, step, &result.strides[new_axis])) return false;
            covered *= shape->dims[new_axis];
        }
        if (covered != count) return false;
    }
    *out = result;
    return true;
}
