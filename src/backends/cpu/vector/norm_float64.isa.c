/* IR_NORM in float64, on rows. */
#define REAL_BITS 64
#include "backends/cpu/vector/moments_simd.h"
#include "backends/cpu/vector/norm.h"
#include "backends/cpu/vector/real.h"

/* A normalised element is (x - origin - excess) * scale. The mean is in two parts, as its rounding could count. */
typedef struct norm_affine64 {
    double origin, excess, scale;
} norm_affine64;

static norm_affine64 row_form(const norm_params *p, const double *x) {
    double origin = p->attrs.centered ? origin_near(x[0]) : 0;
    power_sums sums = ISA_NAME(run_power_sums)(KEEL_FLOAT64, x, p->count, origin, p->share);
    if (!p->attrs.centered) return (norm_affine64){0, 0, 1 / sqrt(sums.squares * p->share + p->attrs.epsilon)};
    origin += sums.sum;
    sums = ISA_NAME(run_power_sums)(KEEL_FLOAT64, x, p->count, origin, p->share);
    return (norm_affine64){origin, sums.sum, 1 / sqrt(moments_of(sums, origin, p->share).variance + p->attrs.epsilon)};
}

/* A weight or a bias. */
typedef struct norm_operand64 {
    const double *data;
    int64_t stride;
} norm_operand64;

static KEEL_INLINE norm_operand64 norm_operand_at(const cpu_call *call, int input, int64_t offset) {
    static const double neutral[] = {[NORM_WEIGHT] = 1.0, [NORM_BIAS] = -0.0};
    const norm_params *p = call->params;
    if (p->dtypes[input] == KEEL_NO_DTYPE) return (norm_operand64){&neutral[input], 0};
    return (norm_operand64){(const double *)call->inputs[input] + offset, p->run.strides[input]};
}

static KEEL_INLINE vf64 factor_lanes(norm_operand64 f, int64_t i, int64_t left) {
    return f.stride == 0 ? vf64_splat(*f.data) : vreal_load_part(f.data + i, left);
}

static KEEL_INLINE void apply_run(double *y, const double *x, int64_t count, norm_affine64 form, norm_operand64 weight,
                                  norm_operand64 bias) {
    for (int64_t i = 0; i < count; i += VF64_LANES) {
        vf64 standard = (vreal_load_part(x + i, count - i) - form.origin - form.excess) * form.scale;
        vreal_store_part(
            y + i, vf64_fma(standard, factor_lanes(weight, i, count - i), factor_lanes(bias, i, count - i)), count - i);
    }
}

static bool norm_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const norm_params *p = call->params;
    loop_cursor at, run;
    loop_seek(&p->units, begin, &at);
    loop_seek(&p->runs, 0, &run);
    for (int64_t unit = begin; unit < end; unit++, loop_next(&p->units, &at)) {
        for (int64_t row = 0; row < loop_chunk_size(&p->units, &at, p->across.size, p->chunk); row++) {
            int64_t offsets[NORM_OPERANDS];
            for (int i = 0; i < NORM_OPERANDS; i++) offsets[i] = at.offsets[i] + row * p->across.strides[i];
            const double *x = (const double *)call->inputs[NORM_X] + offsets[NORM_X];
            double *y = (double *)call->output + offsets[NORM_OUTPUT];
            norm_affine64 form = row_form(p, x);
            for (int64_t i = 0; i < p->count; i += p->run.size, loop_next(&p->runs, &run)) {
                apply_run(y + i, x + i, p->run.size, form,
                          norm_operand_at(call, NORM_WEIGHT, offsets[NORM_WEIGHT] + run.offsets[NORM_WEIGHT]),
                          norm_operand_at(call, NORM_BIAS, offsets[NORM_BIAS] + run.offsets[NORM_BIAS]));
            }
        }
    }
    return true;
}

const norm_tasks ISA_NAME(norm_float64_table) = {norm_rows, NULL};
