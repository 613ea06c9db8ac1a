/* The kernels of IR_RESAMPLE and IR_GRID_SAMPLE, beside guard pages and on windows and positions of any kind. */
#include <math.h>

#include "backends/cpu/movement/kernels.h"
#include "ir/sampling.h"
#include "support/site_views.h"
#include "support/test.h"

/* Windows that advance as a resize's do, or that jump about and leave the axis. Weights are exact in every dtype. */
static void add_taps(site_case *c, uint64_t *seed, int axis) {
    int64_t inputs = c->shape.dims[axis], outputs = site_random_size(seed, 2 * inputs + 9),
            taps = site_random(seed, 1, 5);
    bool is_bytes = c->dtype == KEEL_UINT8, jumps = site_chance(seed, 4);
    site_tensor windows = site_tensor_new(KEEL_INT64, SHAPE(outputs, 2), NULL);
    site_tensor weights = site_tensor_new(is_bytes ? KEEL_INT32 : dtype_compute(c->dtype), SHAPE(outputs, taps), NULL);
    for (int64_t i = 0; i < outputs; i++) {
        site_set(&windows, 2 * i,
                 (double)(jumps ? site_random(seed, -9, inputs + 9) : i * inputs / outputs - taps / 2));
        site_set(&windows, 2 * i + 1, (double)site_random(seed, jumps ? -1 : taps, taps + 1));
    }
    site_fill_integers(&weights, seed, is_bytes ? -(1 << 18) : -1, is_bytes ? 1 << 20 : 1);
    for (int64_t i = 0; is_bytes && outputs % 4 != 0 && i < outputs * taps; i++) {
        ((int32_t *)weights.data)[i] &= -256; /* as short as PyTorch's, so that they can be paired */
    }
    c->inputs[c->input_count++] = windows;
    c->inputs[c->input_count++] = weights;
    c->shape.dims[axis] = outputs;
}

/* The definition, for a row-major x. */
static site_tensor resample_axis(site_tensor x, int axis, const site_tensor *windows, const site_tensor *weights) {
    tensor_shape shape = x.layout.shape;
    int64_t inputs = shape.dims[axis], inner = x.layout.strides[axis], taps = weights->layout.shape.dims[1];
    int64_t outputs = shape.dims[axis] = weights->layout.shape.dims[0];
    site_tensor y = site_tensor_new(x.dtype, shape, NULL);
    for (int64_t i = 0; i < shape_count(&shape); i++) {
        int64_t output = i / inner % outputs, line = i / inner / outputs * inputs;
        double sum = 0;
        for (int64_t k = 0; k < min_i64(taps, (int64_t)site_get(windows, 2 * output + 1)); k++) {
            int64_t pixel = min_i64(max_i64((int64_t)site_get(windows, 2 * output) + k, 0), inputs - 1);
            sum += site_get(weights, output * taps + k) * site_get(&x, (line + pixel) * inner + i % inner);
        }
        if (x.dtype == KEEL_UINT8) sum = fmin(fmax(floor(ldexp(sum, -IR_BYTE_WEIGHT_BITS) + 0.5), 0), UINT8_MAX);
        site_set(&y, i, sum);
    }
    site_tensor_free(&x);
    return y;
}

static void resampling_follows_its_definition(void **state) {
    (void)state;
    static const keel_dtype dtypes[] = {KEEL_FLOAT32, KEEL_UINT8, KEEL_FLOAT16, KEEL_BFLOAT16,
                                        KEEL_FLOAT64, KEEL_UINT8, KEEL_UINT8};
    uint64_t seed = 1;
    for (int trial = 0; trial < 180; trial++) {
        ir_axis_attrs attrs = {.axis = 1};
        site_case c = {IR_RESAMPLE, {.along = &attrs}, .input_count = 1, .dtype = dtypes[trial % COUNT_OF(dtypes)]};
        int64_t width = trial % 2 ? site_random(&seed, 1, 4) : site_random_size(&seed, 70);
        c.shape =
            SHAPE(site_random(&seed, 1, 3), site_random_size(&seed, 40), site_random_size(&seed, 300 / width), width);
        c.inputs[0] =
            trial % 4 ? site_tensor_new(c.dtype, c.shape, NULL) : site_random_view(&seed, c.dtype, c.shape, true);
        site_fill_integers(&c.inputs[0], &seed, 0, c.dtype == KEEL_UINT8 ? UINT8_MAX : 9);
        site_result expected = {.output = site_tensor_new(c.dtype, c.shape, NULL)};
        layout_copy(expected.output.data, &expected.output.layout, c.inputs[0].data, &c.inputs[0].layout,
                    keel_dtype_size(c.dtype));

        int axes = trial % 3 ? 2 : 1;
        attrs.axis += axes == 1 && site_chance(&seed, 2);
        for (int i = 0; i < axes; i++) add_taps(&c, &seed, attrs.axis + i);
        for (int i = axes - 1; i >= 0; i--) {
            expected.output =
                resample_axis(expected.output, attrs.axis + i, &c.inputs[1 + 2 * i], &c.inputs[2 + 2 * i]);
        }
        site_expect((const cpu_kernel *[]){&vector_resample_kernel, &plain_resample_kernel, NULL}, &c, &expected, 0, 0);
        if (trial % 5 == 0) site_expect((const cpu_kernel *[]){&plain_resample_kernel, NULL}, &c, &expected, 0, 0);
        site_tensor_free(&expected.output);
        site_case_free(&c);
    }
}

static void grid_sampling_matches_the_plain_kernel(void **state) {
    (void)state;
    static const keel_dtype dtypes[] = {KEEL_FLOAT32, KEEL_FLOAT32, KEEL_FLOAT16, KEEL_BFLOAT16};
    uint64_t seed = 2;
    for (int trial = 0; trial < 200; trial++) {
        ir_grid_attrs attrs = {(ir_grid_mode)(trial % 3)};
        if (attrs.mode == IR_GRID_CUBIC) attrs.padding = (ir_grid_padding)site_random(&seed, 0, 2);
        attrs.align_corners = site_chance(&seed, 2);
        tensor_shape x = SHAPE(site_random(&seed, 1, 2), site_random_size(&seed, 70), site_random(&seed, 1, 9), 5);
        if (attrs.mode != IR_GRID_CUBIC && site_chance(&seed, 3)) x.dims[x.rank++] = 3;
        site_case c = {IR_GRID_SAMPLE, {.grid = &attrs}, .input_count = x.rank - 1, .dtype = dtypes[trial % 4]};
        c.shape = SHAPE(x.dims[0], x.dims[1], site_random_size(&seed, 200));
        c.inputs[0] = site_random_view(&seed, c.dtype, x, true);
        site_fill_uniform(&c.inputs[0], &seed, -1, 1);
        for (int i = 1; i < c.input_count; i++) {
            c.inputs[i] = site_random_view(&seed, KEEL_FLOAT32, SHAPE(x.dims[0], c.shape.dims[2]), true);
            site_fill_uniform(&c.inputs[i], &seed, -4, 12);
            site_add_non_finite(&c.inputs[i], &seed, 1);
        }
        site_check(cpu_vector_kernels, &c, 1e-5, c.dtype == KEEL_FLOAT32 ? 0 : 1e-2);
        site_case_free(&c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resampling_follows_its_definition),
        cmocka_unit_test(grid_sampling_matches_the_plain_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
