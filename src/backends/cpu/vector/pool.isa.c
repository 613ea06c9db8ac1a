#include "backends/cpu/vector/pool.h"

#include "backends/cpu/vector/lanes.h"

/* The part of a window that lies inside the input. */
typedef struct window {
    int64_t counts[IR_MAX_SPATIAL], steps[IR_MAX_SPATIAL];
    float divisor;
} window;

static KEEL_INLINE vf32 combine(bool is_max, vf32 a, vf32 b) { return is_max ? vf32_max(a, b) : vf32_add(a, b); }

/* Each line of a sum is added up on its own first, which keeps large windows accurate. */
static KEEL_INLINE void pool_tile(bool is_max, float *y, const float *x, const window *w, int vectors, int64_t lanes) {
    vf32 totals[STRIP_VECTORS], line[STRIP_VECTORS];
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) totals[v] = vf32_splat(is_max ? -INFINITY : 0.0f);
    for (int64_t i = 0; i < w->counts[0]; i++) {
        for (int64_t j = 0; j < w->counts[1]; j++) {
            const float *first = x + i * w->steps[0] + j * w->steps[1];
            KEEL_UNROLL
            for (int v = 0; v < vectors; v++) line[v] = load_part(first + v * VF32_LANES, lanes);
            for (int64_t k = 1; k < w->counts[2]; k++) {
                KEEL_UNROLL
                for (int v = 0; v < vectors; v++) {
                    line[v] = combine(is_max, line[v], load_part(first + k * w->steps[2] + v * VF32_LANES, lanes));
                }
            }
            KEEL_UNROLL
            for (int v = 0; v < vectors; v++) totals[v] = combine(is_max, totals[v], line[v]);
        }
    }
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) {
        store_part(y + v * VF32_LANES, is_max ? totals[v] : vf32_div(totals[v], vf32_splat(w->divisor)), lanes);
    }
}

static KEEL_INLINE void pool_pixel(bool is_max, const pool_params *p, float *y, const float *x,
                                   const pool_span *const *spans) {
    window w = {.divisor = 1.0f};
    int64_t offset = 0;
    bool is_empty = false;
    KEEL_UNROLL
    for (int a = 0; a < IR_MAX_SPATIAL; a++) {
        offset += spans[a]->first * p->axes[a].input_stride;
        w.counts[a] = spans[a]->count;
        w.steps[a] = w.counts[a] > 1 ? spans[a]->step * p->axes[a].input_stride : 0;
        w.divisor *= (float)(p->kind == IR_POOL_MEAN_PADDED ? spans[a]->padded_count : spans[a]->count);
        is_empty |= w.counts[a] == 0;
    }
    if (is_empty) w.counts[0] = offset = 0;
    if (is_empty || p->kind == IR_POOL_SUM) w.divisor = 1.0f;

    x += offset;
    int64_t channels = p->channels, i = 0;
    for (; i + STRIP_WIDTH <= channels; i += STRIP_WIDTH)
        pool_tile(is_max, y + i, x + i, &w, STRIP_VECTORS, VF32_LANES);
    for (; i + VF32_LANES <= channels; i += VF32_LANES) pool_tile(is_max, y + i, x + i, &w, 1, VF32_LANES);
    if (i < channels) pool_tile(is_max, y + i, x + i, &w, 1, channels - i);
}

static KEEL_INLINE void pool_lines(bool is_max, const cpu_call *call, int64_t begin, int64_t end) {
    const pool_params *p = call->params;
    int64_t depth = p->axes[0].output_size, height = p->axes[1].output_size, width = p->axes[2].output_size;
    for (int64_t line = begin; line < end; line++) {
        const float *x = (const float *)call->inputs[0] + line / height / depth * p->sample_stride;
        float *y = (float *)call->output + line * width * p->channels;
        const pool_span *spans[] = {&p->spans[0][line / height % depth], &p->spans[1][line % height], p->spans[2]};
        for (int64_t i = 0; i < width; i++, spans[2]++) pool_pixel(is_max, p, y + i * p->channels, x, spans);
    }
}

static bool pool_maximum(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    pool_lines(true, call, begin, end);
    return true;
}

static bool pool_sum(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    pool_lines(false, call, begin, end);
    return true;
}

const pool_tasks ISA_NAME(pool_table) = {pool_maximum, pool_sum};
