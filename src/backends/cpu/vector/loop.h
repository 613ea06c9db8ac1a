/* Loop nests over several tensors of one shape. Nothing here allocates or can fail. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_LOOP_H
#define KEEL_BACKENDS_CPU_VECTOR_LOOP_H

#include "backends/cpu/work.h"

#define LOOP_MAX_OPERANDS (MAP_MAX_INPUTS + 2)
#define LOOP_ALL_AXES UINT32_MAX

typedef struct loop_axis {
    int64_t size;
    int64_t strides[LOOP_MAX_OPERANDS];
} loop_axis;

/* The outermost axis comes first. */
typedef struct loop_nest {
    int rank, operands;
    loop_axis axes[KEEL_MAX_RANK + 2];
} loop_nest;

/* The loops over the axes whose bits are set in `axes`, nested as in `order`, with the sizes of the first layout. Axes
 * of size 1 are dropped, and neighbours are merged where every operand allows it. */
loop_nest loop_make(const tensor_layout *const *layouts, int count, const axis_order *order, uint32_t axes);

/* Adds an innermost axis, which is dropped or merged as in loop_make. */
void loop_push(loop_nest *nest, const loop_axis *axis);

/* The innermost axis, which loop_pop also removes. With none left, it has size 1 and strides of 0. */
loop_axis loop_innermost(const loop_nest *nest);
loop_axis loop_pop(loop_nest *nest);

/* Removes the axis at `position`, and returns it. */
loop_axis loop_remove(loop_nest *nest, int position);

/* Adds an innermost axis that steps along `axis` by `chunk` elements. It is neither dropped nor merged. */
void loop_push_chunks(loop_nest *nest, const loop_axis *axis, int64_t chunk);

int64_t loop_count(const loop_nest *nest);

typedef struct loop_cursor {
    int64_t index[KEEL_MAX_RANK + 2];
    int64_t offsets[LOOP_MAX_OPERANDS];
} loop_cursor;

void loop_seek(const loop_nest *nest, int64_t position, loop_cursor *cursor);

/* Advances the cursor. It wraps from the last position to the first. */
static inline void loop_next(const loop_nest *nest, loop_cursor *cursor) {
    for (int a = nest->rank - 1; a >= 0; a--) {
        const loop_axis *axis = &nest->axes[a];
        if (++cursor->index[a] < axis->size) {
            for (int i = 0; i < nest->operands; i++) cursor->offsets[i] += axis->strides[i];
            return;
        }
        cursor->index[a] = 0;
        for (int i = 0; i < nest->operands; i++) cursor->offsets[i] -= (axis->size - 1) * axis->strides[i];
    }
}

/* The size of the current chunk, where the last axis of `nest` came from loop_push_chunks on an axis of `size`. */
static inline int64_t loop_chunk_size(const loop_nest *nest, const loop_cursor *cursor, int64_t size, int64_t chunk) {
    return min_i64(chunk, size - cursor->index[nest->rank - 1] * chunk);
}

/* These kernels estimate their work in additions of two floats in cache. */
#define CYCLES_PER_ADDITION 0.375

#endif
