/* IR_MOMENTS. Each row or column is first measured from its first element, and again from its mean if that was far
 * off. */
#include "backends/cpu/vector/along.h"
#include "backends/cpu/vector/moments_simd.h"

static KEEL_INLINE void store_moments(const cpu_call *call, int64_t offset, moments m) {
    const along_params *p = call->params;
    if (p->output_dtype == KEEL_FLOAT64) {
        ((double *)call->output)[offset] = m.mean;
        ((double *)call->output)[p->line_count + offset] = m.variance;
    } else {
        ((float *)call->output)[offset] = (float)m.mean;
        ((float *)call->output)[p->line_count + offset] = (float)m.variance;
    }
}

static KEEL_INLINE double share_of(const along_params *p) { return 1 / (double)(p->run_count * p->along.size); }

/* `run` is at the first run, before and after. */
static KEEL_INLINE moments row_moments(const along_params *p, const float *x, loop_cursor *run, float origin) {
    power_sums total = {0, 0};
    for (int64_t i = 0; i < p->run_count; i++, loop_next(&p->runs, run)) {
        power_sums part = run_power_sums(x + run->offsets[0], p->along.size, origin);
        total.sum += part.sum;
        total.squares += part.squares;
    }
    return moments_of(total, origin, share_of(p));
}

static bool moments_of_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const along_params *p = call->params;
    loop_cursor at, run;
    loop_seek(&p->units, begin, &at);
    loop_seek(&p->runs, 0, &run);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        for (int64_t row = 0; row < along_unit_size(p, &at); row++) {
            const float *x = call->inputs[0];
            x += at.offsets[ALONG_INPUT] + row * p->across.strides[ALONG_INPUT];
            float origin = origin_near(x[0]);
            moments m = row_moments(p, x, &run, origin);
            if (is_far_from(m, origin)) m = row_moments(p, x, &run, (float)m.mean);
            store_moments(call, at.offsets[ALONG_OUTPUT] + row * p->across.strides[ALONG_OUTPUT], m);
        }
    }
    return true;
}

/* Each array has room for a whole chunk of columns. */
typedef struct strip {
    double *sums, *squares;
    float *origins;
    const float *x;
    int64_t width, output_offset;
} strip;

/* Stores the moments, and makes the means the origins. False if the old ones were too far off. */
static bool measure_strip(const cpu_call *call, const strip *s, loop_cursor *run) {
    const along_params *p = call->params;
    memset(s->sums, 0, 2 * (size_t)p->chunk * sizeof(double));
    for (int64_t r = 0; r < p->run_count; r++, loop_next(&p->runs, run)) {
        for (int64_t row = 0; row < p->along.size; row++) {
            const float *x = s->x + run->offsets[0] + row * p->along.strides[ALONG_INPUT];
            for (int64_t i = 0; i < s->width; i += VF32_LANES) {
                vf32 values = load_part(x + i, min_i64(VF32_LANES, s->width - i));
                add_powers(s->sums + i, s->squares + i, values, vf32_load(s->origins + i));
            }
        }
    }
    bool is_accurate = true;
    for (int64_t i = 0; i < s->width; i++) {
        moments m = moments_of((power_sums){s->sums[i], s->squares[i]}, s->origins[i], share_of(p));
        store_moments(call, s->output_offset + i * p->across.strides[ALONG_OUTPUT], m);
        if (!is_far_from(m, s->origins[i])) continue;
        s->origins[i] = (float)m.mean;
        is_accurate = false;
    }
    return is_accurate;
}

static bool moments_of_columns(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const along_params *p = call->params;
    double *doubles = scratch;
    strip s = {doubles, doubles + p->chunk, (float *)(doubles + 2 * p->chunk)};
    loop_cursor at, run;
    loop_seek(&p->units, begin, &at);
    loop_seek(&p->runs, 0, &run);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        s.x = (const float *)call->inputs[0] + at.offsets[ALONG_INPUT];
        s.width = along_unit_size(p, &at);
        s.output_offset = at.offsets[ALONG_OUTPUT];
        for (int64_t i = 0; i < p->chunk; i++) s.origins[i] = i < s.width ? origin_near(s.x[i]) : 0;
        if (!measure_strip(call, &s, &run)) measure_strip(call, &s, &run);
    }
    return true;
}

const along_tasks ISA_NAME(moments_tasks) = {moments_of_rows, moments_of_columns};
