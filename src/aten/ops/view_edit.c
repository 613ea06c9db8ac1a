#include "aten/ops/view_edit.h"

#include "aten/storage.h"

int view_axis(aten_call *c, aten_name arg, const aten_tensor *t) {
    if (!aten_require(c, view_rank(t) > 0, "the tensor must have at least one dimension")) return 0;
    return aten_axis(c, arg, view_rank(t));
}

int64_t view_index(aten_call *c, aten_name arg, int axis, int64_t size) {
    long long index = aten_int(c, arg);
    if (!aten_require(c, index >= -size && index < size, "index %lld is out of range for dimension %d, of size %lld",
                      index, axis, (long long)size)) {
        return 0;
    }
    return index < 0 ? index + size : index;
}

static int64_t clamp_bound(int64_t bound, int64_t size) {
    return bound < 0 ? max_i64(bound + size, 0) : min_i64(bound, size);
}

view_range view_slice_range(aten_call *c, int64_t size, int64_t start, int64_t end, int64_t step) {
    if (!aten_require(c, step > 0, "step must be positive, but is %lld", (long long)step)) return (view_range){0, 0, 1};
    start = clamp_bound(start, size);
    return (view_range){start, ceil_div(max_i64(clamp_bound(end, size) - start, 0), step), step};
}

const aten_tensor *view_list_item(aten_call *c, aten_name arg, size_t index) {
    const aten_value *item = &aten_arg(c, arg)->items[index];
    return aten_require(c, item->kind == ATEN_TENSOR, "item %zu of the list must be a tensor", index) ? item->tensor
                                                                                                      : NULL;
}

bool view_require_whole_storage(aten_call *c, const aten_tensor *t) {
    if (!ir_failed(c->b) && t->storage->is_partial) {
        aten_unsupported(c,
                         "addressing the storage of an input that was a view when exported: export with a clone of it");
    }
    return !ir_failed(c->b);
}

void view_advance(aten_call *c, aten_tensor *t, int axis, int64_t steps) {
    int64_t distance, offset;
    if (checked_mul(steps, t->layout.strides[axis], &distance) && checked_add(t->offset, distance, &offset)) {
        t->offset = offset;
    } else {
        aten_invalid(c, "the storage offset overflows");
    }
}

/* The product overflows only if no element is reached through this stride, and then any stride will do. */
static int64_t scale_stride(int64_t stride, int64_t factor) {
    int64_t scaled;
    return checked_mul(stride, factor, &scaled) && scaled <= SHAPE_MAX_ELEMENTS ? scaled : stride;
}

void view_narrow(aten_call *c, aten_tensor *t, int axis, int64_t start, int64_t count, int64_t step) {
    view_advance(c, t, axis, start);
    t->layout.shape.dims[axis] = count;
    t->layout.strides[axis] = scale_stride(t->layout.strides[axis], step);
}

void view_slice(aten_call *c, aten_tensor *t, int axis, int64_t start, int64_t end, int64_t step) {
    view_range range = view_slice_range(c, view_size(t, axis), start, end, step);
    view_narrow(c, t, axis, range.start, range.count, range.step);
}

void view_insert_axis(aten_call *c, aten_tensor *t, int axis, int64_t size, int64_t stride) {
    if (view_rank(t) == KEEL_MAX_RANK) {
        aten_unsupported(c, "the result would have more than %d dimensions", KEEL_MAX_RANK);
        return;
    }
    for (int i = t->layout.shape.rank++; i > axis; i--) {
        t->layout.shape.dims[i] = t->layout.shape.dims[i - 1];
        t->layout.strides[i] = t->layout.strides[i - 1];
    }
    t->layout.shape.dims[axis] = size;
    t->layout.strides[axis] = stride;
}

void view_unsqueeze(aten_call *c, aten_tensor *t, int axis) {
    int64_t stride = axis < view_rank(t) ? scale_stride(t->layout.strides[axis], view_size(t, axis)) : 1;
    view_insert_axis(c, t, axis, 1, stride);
}

void view_remove_axis(aten_tensor *t, int axis) {
    t->layout.shape.rank--;
    for (int i = axis; i < view_rank(t); i++) {
        t->layout.shape.dims[i] = t->layout.shape.dims[i + 1];
        t->layout.strides[i] = t->layout.strides[i + 1];
    }
}

void view_swap_axes(aten_tensor *t, int axis, int other_axis) {
    tensor_layout old = t->layout;
    t->layout.shape.dims[axis] = old.shape.dims[other_axis];
    t->layout.shape.dims[other_axis] = old.shape.dims[axis];
    t->layout.strides[axis] = old.strides[other_axis];
    t->layout.strides[other_axis] = old.strides[axis];
}

void view_expand(aten_call *c, aten_tensor *t, const tensor_shape *shape) {
    tensor_shape old = t->layout.shape;
    int added = shape->rank - old.rank;
    bool fits = added >= 0;
    for (int axis = shape->rank - 1; fits && axis >= 0; axis--) {
        int64_t size = shape->dims[axis];
        bool is_new = axis < added;
        if (is_new) view_unsqueeze(c, t, 0);
        int place = is_new ? 0 : axis - added;
        if (size == view_size(t, place) || (size == -1 && !is_new)) continue;
        fits = size >= 0 && view_size(t, place) == 1;
        t->layout.shape.dims[place] = fits ? size : 1;
        t->layout.strides[place] = 0;
    }
    if (!fits || !shape_is_valid(&t->layout.shape)) {
        aten_invalid(c, "cannot expand %s to %s", shape_format(&old).text, shape_format(shape).text);
    }
}
