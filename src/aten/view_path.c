#include "aten/view_path.h"

int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Lists the axes that move through memory, by falling stride, and returns how many there are. */
static int sort_moving_axes(const tensor_layout *view, int *axes, tensor_shape *compact) {
    int count = 0;
    *compact = view->shape;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->strides[axis] == 0) compact->dims[axis] = 1;
        if (compact->dims[axis] == 1) continue;
        int place = count++;
        for (; place > 0 && view->strides[axes[place - 1]] < view->strides[axis]; place--)
            axes[place] = axes[place - 1];
        axes[place] = axis;
    }
    return count;
}

/* Takes a block of `*block` elements, splits off an axis whose elements are `pitch` apart, and slices that axis. False
 * if the slice does not fit. */
static bool add_axis(view_path *path, int64_t *block, int64_t pitch, int64_t offset, int64_t count, int64_t step) {
    if (path->base.rank == KEEL_MAX_RANK) return false;
    int axis = path->base.rank++;
    int64_t size = *block / pitch, start = offset % *block / pitch;
    path->sliced.rank++;
    path->base.dims[axis] = size;
    path->sliced.dims[axis] = count;
    path->slice.starts[axis] = start;
    path->slice.steps[axis] = step;
    *block = pitch;
    return start + (count - 1) * step < size;
}

/* A view such as x[i] takes one of several equal runs of elements. The runs get an axis of their own, because merging
 * it with the next would cost a copy in any layout but row-major. */
static bool add_run_axis(view_path *path, int64_t *block, int64_t offset, int64_t run) {
    bool is_one_of_several = *block > run && *block % run == 0;
    return !is_one_of_several || add_axis(path, block, run, offset, 1, 1);
}

bool view_path_find(const tensor_layout *view, int64_t offset, int64_t total, view_path *path) {
    *path = (view_path){0};
    int axes[KEEL_MAX_RANK];
    int count = sort_moving_axes(view, axes, &path->compact);
    int64_t block = total;
    uint32_t moving = 0;
    for (int i = 0; i < count; i++) {
        int64_t size = view->shape.dims[axes[i]], stride = view->strides[axes[i]];
        bool starts_a_run = offset % (size * stride) < stride;
        if (starts_a_run && 2 * count < KEEL_MAX_RANK && !add_run_axis(path, &block, offset, size * stride))
            return false;
        int place = 0;
        for (int other = 0; other < count; other++) place += axes[other] < axes[i];
        path->order.axes[place] = (uint8_t)path->base.rank;
        moving |= 1u << path->base.rank;
        int64_t pitch = greatest_common_divisor(block, stride);
        if (!add_axis(path, &block, pitch, offset, size, stride / pitch)) return false;
    }
    if (block > 1 && !add_axis(path, &block, 1, offset, 1, 1)) return false;
    for (int axis = 0; axis < path->base.rank; axis++) {
        if (!(moving >> axis & 1)) path->order.axes[count++] = (uint8_t)axis;
    }
    return true;
}
