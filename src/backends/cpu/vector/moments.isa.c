/* IR_MOMENTS. Each row or column is first measured from its first element, and again from its mean if that was far
 * off. */
#include "backends/cpu/vector/along.h"
#include "backends/cpu/vector/moments_simd.h"

static KEEL_INLINE power_sums power_sums_of(keel_dtype dtype, const void *x, int64_t count, double origin,
                                            double weight) {
    power_sums total = {0, 0};
    for (int64_t i = 0; i < count;) {
        vf64 sums[2] = {{0}}, squares[2] = {{0}};
        for (int64_t end = min_i64(i + FLOAT_SUM_RUN, count); i < end; i += VF32_LANES) {
            bool is_whole = i + VF32_LANES <= end;
            doubles values =
                is_whole ? load_as_doubles(dtype, x, i, VF32_LANES) : load_as_doubles(dtype, x, i, end - i);
            KEEL_UNROLL
            for (int half = 0; half < 2; half++) {
                vf64 deviation = values.halves[half] - origin;
                if (!is_whole) deviation = (vf64)((vi64)deviation & vi64_first(end - i - half * VF64_LANES));
                sums[half] = vf64_fma(deviation, vf64_splat(weight), sums[half]);
                squares[half] = vf64_fma(deviation, deviation, squares[half]);
            }
        }
        total.sum += vf64_reduce_sum(sums[0] + sums[1]);
        total.squares += vf64_reduce_sum(squares[0] + squares[1]);
    }
    return total;
}

power_sums ISA_NAME(run_power_sums)(keel_dtype dtype, const void *x, int64_t count, double origin, double weight) {
    if (dtype == KEEL_FLOAT32) return power_sums_of(KEEL_FLOAT32, x, count, origin, weight);
    if (dtype == KEEL_FLOAT64) return power_sums_of(KEEL_FLOAT64, x, count, origin, weight);
    return power_sums_of(dtype == KEEL_FLOAT16 ? KEEL_FLOAT16 : KEEL_BFLOAT16, x, count, origin, weight);
}

static KEEL_INLINE void store_moments(const cpu_call *call, int64_t offset, moments m) {
    const along_params *p = call->params;
    if (p->dtypes[ALONG_OUTPUT] == KEEL_FLOAT64) {
        ((double *)call->output)[offset] = m.mean;
        ((double *)call->output)[p->line_count + offset] = m.variance;
    } else {
        ((float *)call->output)[offset] = (float)m.mean;
        ((float *)call->output)[p->line_count + offset] = (float)m.variance;
    }
}

static KEEL_INLINE double share_of(const along_params *p) { return 1 / (double)(p->run_count * p->along.size); }

static double first_origin(const cpu_call *call, int64_t offset) {
    keel_dtype dtype = ((const along_params *)call->params)->dtypes[ALONG_INPUT];
    const double *wide = call->inputs[0];
    return origin_near(dtype == KEEL_FLOAT64 ? wide[offset] : load_element(dtype, call->inputs[0], offset));
}

static KEEL_INLINE bool needs_second_pass(const along_params *p, moments m, double origin) {
    return isfinite(m.mean) && (p->dtypes[ALONG_INPUT] == KEEL_FLOAT64 || is_far_from(m, origin));
}

/* The cursor `run` must be at the first run, and ends there again. */
static moments row_moments(const cpu_call *call, int64_t offset, loop_cursor *run, double origin) {
    const along_params *p = call->params;
    power_sums total = {0, 0};
    double share = share_of(p);
    for (int64_t i = 0; i < p->run_count; i++, loop_next(&p->runs, run)) {
        const char *x = along_element(call, ALONG_INPUT, offset + run->offsets[0]);
        power_sums part = ISA_NAME(run_power_sums)(p->dtypes[ALONG_INPUT], x, p->along.size, origin, share);
        total.sum += part.sum;
        total.squares += part.squares;
    }
    return moments_of(total, origin, share);
}

static bool moments_of_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const along_params *p = call->params;
    loop_cursor at, run;
    loop_seek(&p->units, begin, &at);
    loop_seek(&p->runs, 0, &run);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        for (int64_t row = 0; row < along_unit_size(p, &at); row++) {
            int64_t offset = at.offsets[ALONG_INPUT] + row * p->across.strides[ALONG_INPUT];
            double origin = first_origin(call, offset);
            moments m = row_moments(call, offset, &run, origin);
            if (needs_second_pass(p, m, origin)) m = row_moments(call, offset, &run, m.mean);
            store_moments(call, at.offsets[ALONG_OUTPUT] + row * p->across.strides[ALONG_OUTPUT], m);
        }
    }
    return true;
}

/* Each array has room for a whole chunk of columns. */
typedef struct moments_strip {
    double *sums, *squares, *origins;
    int64_t width, input_offset, output_offset;
} moments_strip;

static KEEL_INLINE void add_row(keel_dtype dtype, moments_strip s, const void *data, int64_t offset, double share) {
    for (int64_t i = 0; i < s.width; i += VF32_LANES) {
        doubles values = load_as_doubles(dtype, data, offset + i, min_i64(VF32_LANES, s.width - i));
        add_powers(s.sums + i, s.squares + i, values, load_as_doubles(KEEL_FLOAT64, s.origins, i, VF32_LANES), share);
    }
}

/* Stores the moments, and makes the means the origins. False if the old ones were too far off. */
static bool measure_strip(const cpu_call *call, const moments_strip *s, loop_cursor *run) {
    const along_params *p = call->params;
    double share = share_of(p);
    memset(s->sums, 0, 2 * (size_t)p->chunk * sizeof(double));
    for (int64_t r = 0; r < p->run_count; r++, loop_next(&p->runs, run)) {
        for (int64_t row = 0; row < p->along.size; row++) {
            int64_t offset = s->input_offset + run->offsets[0] + row * p->along.strides[ALONG_INPUT];
            if (p->dtypes[ALONG_INPUT] == KEEL_FLOAT32) {
                add_row(KEEL_FLOAT32, *s, call->inputs[0], offset, share);
            } else {
                add_row(p->dtypes[ALONG_INPUT], *s, call->inputs[0], offset, share);
            }
        }
    }
    bool is_accurate = true;
    for (int64_t i = 0; i < s->width; i++) {
        moments m = moments_of((power_sums){s->sums[i], s->squares[i]}, s->origins[i], share);
        store_moments(call, s->output_offset + i * p->across.strides[ALONG_OUTPUT], m);
        if (!needs_second_pass(p, m, s->origins[i])) continue;
        s->origins[i] = m.mean;
        is_accurate = false;
    }
    return is_accurate;
}

static bool moments_of_columns(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const along_params *p = call->params;
    double *room = scratch;
    moments_strip s = {room, room + p->chunk, room + 2 * p->chunk};
    loop_cursor at, run;
    loop_seek(&p->units, begin, &at);
    loop_seek(&p->runs, 0, &run);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        s.width = along_unit_size(p, &at);
        s.input_offset = at.offsets[ALONG_INPUT];
        s.output_offset = at.offsets[ALONG_OUTPUT];
        for (int64_t i = 0; i < p->chunk; i++) s.origins[i] = i < s.width ? first_origin(call, s.input_offset + i) : 0;
        if (!measure_strip(call, &s, &run)) measure_strip(call, &s, &run);
    }
    return true;
}

const along_tasks ISA_NAME(moments_tasks) = {moments_of_rows, moments_of_columns};
