/* IR_POOL in any dtype and either layout, by the loops of folds.h. A row-major tensor is treated as a batch of
 * single-channel samples.
 *
 * With few channels, vectors run along a line: they find a window at every position, and the stride then picks among
 * those. */
#include <string.h>

#include "backends/cpu/vector/pool.h"

/* The first two have room for the rows and for the planes of a window, and the others for one line. */
typedef struct line_buffers {
    char *widened, *planes, *combined, *everywhere, *results;
} line_buffers;

static size_t line_bytes(const pool_params *p) {
    int64_t longest = max_i64(p->axes[2].input_size, p->axes[2].output_size);
    return align_up((size_t)(longest * p->channels * p->fold.element_size), TENSOR_ALIGNMENT);
}

static int64_t widened_lines(const pool_params *p) { return p->dtype == p->fold.dtype ? 0 : p->deepest[1]; }

size_t pool_folds_scratch(const pool_params *p) {
    return (size_t)(widened_lines(p) + p->deepest[0] + 3) * line_bytes(p);
}

static line_buffers buffers_in(const pool_params *p, char *scratch) {
    size_t bytes = line_bytes(p);
    return (line_buffers){scratch + (size_t)(p->deepest[0] + 3) * bytes, scratch + 3 * bytes, scratch, scratch + bytes,
                          scratch + 2 * bytes};
}

/* The rows of one plane's window as one line, which is in `room` unless it is in the input. */
static const char *combine_plane(const pool_params *p, const line_buffers *b, const char *x, const pool_span *rows,
                                 char *room) {
    int64_t length = p->axes[2].input_size * p->channels;
    fold_tile tile = {x, rows->count, length, pool_step(rows, p->axes[1].input_stride)};
    if (p->dtype != p->fold.dtype) {
        char *widened = rows->count == 1 ? room : b->widened;
        for (int64_t row = 0; row < rows->count; row++) {
            p->casts->widen((float *)widened + row * length, p->dtype, (const uint16_t *)x + row * tile.row_stride,
                            length);
        }
        tile = (fold_tile){widened, rows->count, length, length};
    }
    if (rows->count == 1) return tile.data;
    fold_each_column(&p->fold, room, tile);
    return room;
}

static const char *combine_lines(const pool_params *p, const line_buffers *b, const char *x, const pool_span *planes,
                                 const pool_span *rows) {
    int64_t size = (int64_t)keel_dtype_size(p->dtype), length = p->axes[2].input_size * p->channels;
    x += (planes->first * p->axes[0].input_stride + rows->first * p->axes[1].input_stride) * size;
    if (planes->count == 1) return combine_plane(p, b, x, rows, b->combined);
    size_t bytes = (size_t)(length * p->fold.element_size);
    for (int64_t plane = 0; plane < planes->count; plane++) {
        char *room = b->planes + (size_t)plane * bytes;
        const char *line =
            combine_plane(p, b, x + plane * pool_step(planes, p->axes[0].input_stride) * size, rows, room);
        if (line != room) memcpy(room, line, bytes);
    }
    fold_each_column(&p->fold, b->combined, (fold_tile){b->planes, planes->count, length, length});
    return b->combined;
}

static KEEL_INLINE void pick_pixels(size_t bytes, char *y, const char *x, int64_t count, int64_t stride) {
    for (size_t i = 0; i < (size_t)count; i++) memcpy(y + i * bytes, x + i * (size_t)stride * bytes, bytes);
}

/* The outputs from `first_whole` on, whose windows lie inside the line. */
static void pool_whole_windows(const pool_params *p, const line_buffers *b, char *y, const char *line) {
    const spatial_axis *axis = &p->axes[2];
    const pool_span *span = &p->spans[2][p->first_whole];
    int64_t pixel_bytes = p->channels * p->fold.element_size, positions = (p->whole_count - 1) * axis->stride + 1;
    fold_tile tile = {line + span->first * pixel_bytes, span->count, positions * p->channels,
                      pool_step(span, p->channels)};
    fold_each_column(&p->fold, axis->stride == 1 ? y : b->everywhere, tile);
    if (axis->stride == 1) return;
    switch (pixel_bytes) {
    case 1: pick_pixels(1, y, b->everywhere, p->whole_count, axis->stride); break;
    case 4: pick_pixels(4, y, b->everywhere, p->whole_count, axis->stride); break;
    case 8: pick_pixels(8, y, b->everywhere, p->whole_count, axis->stride); break;
    default: pick_pixels((size_t)pixel_bytes, y, b->everywhere, p->whole_count, axis->stride); break;
    }
}

static void pool_along_line(const pool_params *p, const line_buffers *b, char *y, const char *line) {
    int64_t pixel_bytes = p->channels * p->fold.element_size;
    for (int64_t i = 0; i < p->axes[2].output_size; i++) {
        const pool_span *span = &p->spans[2][i];
        const char *first = line + span->first * pixel_bytes;
        if (i == p->first_whole && p->whole_count > 0) {
            pool_whole_windows(p, b, y + i * pixel_bytes, line);
            i += p->whole_count - 1;
        } else if (pool_step(span, p->channels) == 1) {
            fold_each_row(&p->fold, y + i * pixel_bytes, (fold_tile){first, 1, span->count, 0});
        } else {
            fold_each_column(&p->fold, y + i * pixel_bytes,
                             (fold_tile){first, span->count, p->channels, pool_step(span, p->channels)});
        }
    }
}

static KEEL_INLINE void divide_as(keel_dtype dtype, const pool_params *p, void *y, double outer_share) {
    for (int64_t pixel = 0, i = 0; pixel < p->axes[2].output_size; pixel++) {
        double divisor = outer_share * (double)pool_share(p, &p->spans[2][pixel]);
        for (int64_t end = i + p->channels; i < end; i++) {
            if (dtype == KEEL_FLOAT32) ((float *)y)[i] /= (float)divisor;
            if (dtype == KEEL_FLOAT64) ((double *)y)[i] /= divisor;
            if (dtype == KEEL_INT64) ((int64_t *)y)[i] = divisor < 0x1p63 ? ((int64_t *)y)[i] / (int64_t)divisor : 0;
        }
    }
}

static void divide_sums(const pool_params *p, void *y, double outer_share) {
    if (p->fold.dtype == KEEL_FLOAT32) divide_as(KEEL_FLOAT32, p, y, outer_share);
    if (p->fold.dtype == KEEL_FLOAT64) divide_as(KEEL_FLOAT64, p, y, outer_share);
    if (p->fold.dtype == KEEL_INT64) divide_as(KEEL_INT64, p, y, outer_share);
}

bool pool_by_folds(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const pool_params *p = call->params;
    line_buffers b = buffers_in(p, scratch);
    int64_t depth = p->axes[0].output_size, height = p->axes[1].output_size,
            length = p->axes[2].output_size * p->channels;
    int64_t sample_bytes = p->sample_stride * (int64_t)keel_dtype_size(p->dtype);
    int64_t output_bytes = length * (int64_t)keel_dtype_size(p->output_dtype);
    bool narrows = p->output_dtype != p->fold.dtype;
    for (int64_t line = begin; line < end; line++) {
        const pool_span *planes = &p->spans[0][line / height % depth], *rows = &p->spans[1][line % height];
        const char *x = (const char *)call->inputs[0] + line / height / depth * sample_bytes;
        char *output = (char *)call->output + line * output_bytes, *y = narrows ? b.results : output;
        pool_along_line(p, &b, y, combine_lines(p, &b, x, planes, rows));
        if (p->kind >= IR_POOL_MEAN) divide_sums(p, y, (double)pool_share(p, planes) * (double)pool_share(p, rows));
        if (narrows) p->casts->narrow(output, p->output_dtype, (const float *)y, length);
    }
    return true;
}
