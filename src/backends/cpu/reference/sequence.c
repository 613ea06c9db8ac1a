#include "backends/cpu/reference/sequence.h"

#include <string.h>

sequence sequence_ordered(const cpu_operand *operand, uint32_t axes, const axis_order *order) {
    const tensor_layout *layout = &operand->layout;
    sequence s = {.dtype = operand->dtype, .element_size = (int64_t)keel_dtype_size(operand->dtype), .count = 1};
    for (int i = 0; i < layout->shape.rank; i++) {
        int axis = order ? order->axes[i] : i;
        int64_t size = layout->shape.dims[axis];
        int64_t stride = layout->strides[axis];
        if (!(axes & one_axis(axis)) || size == 1) continue;
        if (s.rank == 0 || s.strides[s.rank - 1] != size * stride) s.dims[s.rank++] = 1;
        s.dims[s.rank - 1] *= size;
        s.strides[s.rank - 1] = stride;
        s.count *= size;
    }
    if (s.count <= 1) {
        s.rank = 1;
        s.dims[0] = s.count;
        s.strides[0] = 1;
    }
    return s;
}

/* A position in a sequence. A run is what is left of the innermost axis. */
typedef struct sequence_cursor {
    const sequence *s;
    int64_t offset;
    int64_t index[KEEL_MAX_RANK];
} sequence_cursor;

static KEEL_INLINE void cursor_seek(sequence_cursor *c, const sequence *s, int64_t position) {
    c->s = s;
    c->offset = 0;
    for (int axis = s->rank - 1; axis > 0; axis--) {
        c->index[axis] = position % s->dims[axis];
        c->offset += c->index[axis] * s->strides[axis];
        position /= s->dims[axis];
    }
    c->index[0] = position;
    c->offset += position * s->strides[0];
}

static int64_t run_stride(const sequence *s) { return s->strides[s->rank - 1]; }
static int64_t run_length(const sequence_cursor *c) { return c->s->dims[c->s->rank - 1] - c->index[c->s->rank - 1]; }
static int64_t byte_offset(const sequence_cursor *c) { return c->offset * c->s->element_size; }

/* `count` is at most the run's length. */
static KEEL_INLINE void cursor_advance(sequence_cursor *c, int64_t count) {
    const sequence *s = c->s;
    int axis = s->rank - 1;
    c->index[axis] += count;
    c->offset += count * s->strides[axis];
    for (; axis > 0 && c->index[axis] == s->dims[axis]; axis--) {
        c->index[axis] = 0;
        c->index[axis - 1]++;
        c->offset += s->strides[axis - 1] - s->dims[axis] * s->strides[axis];
    }
}

int64_t sequence_offset(const sequence *s, int64_t position) {
    sequence_cursor c;
    cursor_seek(&c, s, position);
    return c.offset;
}

void sequence_load(const sequence *s, const void *data, int64_t first, int64_t count, scalar *out) {
    sequence_cursor c;
    cursor_seek(&c, s, first);
    for (int64_t done = 0; done < count;) {
        int64_t length = min_i64(run_length(&c), count - done);
        block_load(out + done, (const char *)data + byte_offset(&c), s->dtype, run_stride(s), length);
        cursor_advance(&c, length);
        done += length;
    }
}

void sequence_store(const sequence *s, void *data, int64_t first, int64_t count, const scalar *values) {
    sequence_cursor c;
    cursor_seek(&c, s, first);
    for (int64_t done = 0; done < count;) {
        int64_t length = min_i64(run_length(&c), count - done);
        block_store((char *)data + byte_offset(&c), s->dtype, run_stride(s), values + done, length);
        cursor_advance(&c, length);
        done += length;
    }
}

static KEEL_INLINE void copy_each(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t count,
                                  int64_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_stride * size, from + i * from_stride * size, (size_t)size);
}

static void copy_run(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t count, int64_t size) {
    if (to_stride == 1 && from_stride == 1) {
        memcpy(to, from, (size_t)(count * size));
        return;
    }
    switch (size) {
    case 1: copy_each(to, to_stride, from, from_stride, count, 1); break;
    case 2: copy_each(to, to_stride, from, from_stride, count, 2); break;
    case 4: copy_each(to, to_stride, from, from_stride, count, 4); break;
    default: copy_each(to, to_stride, from, from_stride, count, 8); break;
    }
}

void sequence_copy(const sequence *to, void *to_data, int64_t to_first, const sequence *from, const void *from_data,
                   int64_t from_first, int64_t count) {
    sequence_cursor target;
    sequence_cursor source;
    cursor_seek(&target, to, to_first);
    cursor_seek(&source, from, from_first);
    while (count > 0) {
        int64_t length = min_i64(min_i64(run_length(&target), run_length(&source)), count);
        copy_run((char *)to_data + byte_offset(&target), run_stride(to), (const char *)from_data + byte_offset(&source),
                 run_stride(from), length, to->element_size);
        cursor_advance(&target, length);
        cursor_advance(&source, length);
        count -= length;
    }
}

/* The elements that lie side by side in memory. */
static int64_t piece_length(const sequence *s) { return run_stride(s) == 1 ? s->dims[s->rank - 1] : 1; }

void sequence_save(const sequence *s, void *data, journal *j) {
    int64_t length = piece_length(s);
    sequence_cursor c;
    cursor_seek(&c, s, 0);
    for (int64_t done = 0; done < s->count; done += length) {
        journal_save(j, (char *)data + byte_offset(&c), (size_t)(length * s->element_size));
        cursor_advance(&c, length);
    }
}

size_t sequence_journal_room(const sequence *s) {
    if (s->count == 0) return 0;
    return journal_room((size_t)(s->count / piece_length(s)), (size_t)(s->count * s->element_size));
}
