#include "backends/cpu/vector/loop.h"

#include <string.h>

void loop_push(loop_nest *nest, const loop_axis *axis) {
    if (axis->size == 1) return;
    int64_t size = axis->size;
    bool merges = nest->rank > 0;
    for (int i = 0; merges && i < nest->operands; i++) {
        merges = nest->axes[nest->rank - 1].strides[i] == axis->size * axis->strides[i];
    }
    if (merges) size *= nest->axes[--nest->rank].size;
    nest->axes[nest->rank] = *axis;
    nest->axes[nest->rank++].size = size;
}

loop_nest loop_make(const tensor_layout *const *layouts, int count, const axis_order *order, uint32_t axes) {
    loop_nest nest = {.operands = count};
    for (int position = 0; position < layouts[0]->shape.rank; position++) {
        int a = order->axes[position];
        if (!(axes >> a & 1)) continue;
        loop_axis axis = {.size = layouts[0]->shape.dims[a]};
        for (int i = 0; i < count; i++) axis.strides[i] = layouts[i]->strides[a];
        loop_push(&nest, &axis);
    }
    return nest;
}

loop_axis loop_innermost(const loop_nest *nest) {
    return nest->rank > 0 ? nest->axes[nest->rank - 1] : (loop_axis){.size = 1};
}

loop_axis loop_pop(loop_nest *nest) {
    loop_axis axis = loop_innermost(nest);
    if (nest->rank > 0) nest->rank--;
    return axis;
}

loop_axis loop_remove(loop_nest *nest, int position) {
    loop_axis axis = nest->axes[position];
    nest->rank--;
    memmove(&nest->axes[position], &nest->axes[position + 1], (size_t)(nest->rank - position) * sizeof axis);
    return axis;
}

void loop_push_chunks(loop_nest *nest, const loop_axis *axis, int64_t chunk) {
    loop_axis *chunks = &nest->axes[nest->rank++];
    chunks->size = ceil_div(axis->size, chunk);
    for (int i = 0; i < nest->operands; i++) chunks->strides[i] = axis->strides[i] * chunk;
}

int64_t loop_count(const loop_nest *nest) {
    int64_t count = 1;
    for (int a = 0; a < nest->rank; a++) count *= nest->axes[a].size;
    return count;
}

void loop_seek(const loop_nest *nest, int64_t position, loop_cursor *cursor) {
    memset(cursor->index, 0, sizeof cursor->index);
    memset(cursor->offsets, 0, sizeof cursor->offsets);
    for (int a = nest->rank - 1; a >= 0 && position > 0; a--) {
        const loop_axis *axis = &nest->axes[a];
        cursor->index[a] = position % axis->size;
        position /= axis->size;
        for (int i = 0; i < nest->operands; i++) cursor->offsets[i] += cursor->index[a] * axis->strides[i];
    }
}
