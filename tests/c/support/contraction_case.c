#include "support/contraction_case.h"

#include <math.h>

#include "support/test.h"

static const map_instruction relu[] = {
    {{0}, MAP_INPUT, KEEL_FLOAT32, {0}},
    {{.f = 0}, MAP_CONST, KEEL_FLOAT32, {0}},
    {{0}, MAP_MAX, KEEL_FLOAT32, {0, 1}},
};

static const map_instruction relu6[] = {
    {{0}, MAP_INPUT, KEEL_FLOAT32, {0}},  {{.f = 0}, MAP_CONST, KEEL_FLOAT32, {0}},
    {{0}, MAP_MAX, KEEL_FLOAT32, {1, 0}}, {{.f = 6}, MAP_CONST, KEEL_FLOAT32, {0}},
    {{0}, MAP_MIN, KEEL_FLOAT32, {2, 3}},
};

/* The bounds cross, so the order of the steps decides the answer. */
static const map_instruction crossed_clamp[] = {
    {{0}, MAP_INPUT, KEEL_FLOAT32, {0}},  {{.f = -2}, MAP_CONST, KEEL_FLOAT32, {0}},
    {{0}, MAP_MIN, KEEL_FLOAT32, {0, 1}}, {{.f = 3}, MAP_CONST, KEEL_FLOAT32, {0}},
    {{0}, MAP_MAX, KEEL_FLOAT32, {2, 3}},
};

static const map_instruction nan_bound[] = {
    {{0}, MAP_INPUT, KEEL_FLOAT32, {0}},
    {{.f = NAN}, MAP_CONST, KEEL_FLOAT32, {0}},
    {{0}, MAP_MAX, KEEL_FLOAT32, {0, 1}},
};

/* Not a clamp, and wrong if it is applied twice or to a partial sum. */
static const map_instruction shifted_relu[] = {
    {{0}, MAP_INPUT, KEEL_FLOAT32, {0}},
    {{.f = -3}, MAP_CONST, KEEL_FLOAT32, {0}},
    {{0}, MAP_ADD, KEEL_FLOAT32, {0, 1}},
    {{0}, MAP_MAX, KEEL_FLOAT32, {2, 1}},
};

keel_dtype random_operand_dtype(uint64_t *seed) {
    static const keel_dtype dtypes[] = {KEEL_FLOAT32, KEEL_FLOAT32, KEEL_FLOAT32,
                                        KEEL_FLOAT32, KEEL_FLOAT16, KEEL_BFLOAT16};
    return PICK(seed, dtypes);
}

site_tensor small_integers(uint64_t *seed, keel_dtype dtype, tensor_shape shape, const axis_order *order) {
    site_tensor t = site_tensor_new(dtype, shape, order);
    site_fill_integers(&t, seed, -3, 3);
    return t;
}

keel_dtype random_bare_dtype(uint64_t *seed) {
    static const keel_dtype dtypes[] = {KEEL_FLOAT64, KEEL_FLOAT64, KEEL_INT32, KEEL_INT64};
    return PICK(seed, dtypes);
}

void make_bare(uint64_t *seed, site_case *c, keel_dtype dtype) {
    const int64_t largest = dtype == KEEL_FLOAT64 ? 1 << 19 : dtype == KEEL_INT32 ? INT32_MAX : (int64_t)1 << 40;
    for (int i = IR_LEFT; i <= IR_RIGHT; i++) {
        site_tensor *old = &c->inputs[i], wide = site_tensor_new(dtype, SHAPE(layout_span(&old->layout)), NULL);
        site_fill_integers(&wide, seed, -largest, largest);
        wide.layout = old->layout;
        wide.packable = old->packable;
        site_tensor_free(old);
        *old = wide;
    }
    for (int i = IR_EPILOGUE_BIAS; i < IR_EPILOGUE_END; i++) {
        site_tensor_free(&c->inputs[i]);
        c->inputs[i] = (site_tensor){0};
    }
    c->program = (map_program){0};
    c->dtype = dtype;
}

void add_random_epilogue(uint64_t *seed, site_case *c, int axis) {
    for (int i = IR_EPILOGUE_BIAS; i <= IR_EPILOGUE_SHIFT; i++) {
        if (site_chance(seed, 2)) c->inputs[i] = small_integers(seed, KEEL_FLOAT32, SHAPE(c->shape.dims[axis]), NULL);
    }
    if (site_chance(seed, 2)) {
        axis_order order = site_random_order(seed, c->shape.rank);
        c->inputs[IR_EPILOGUE_RESIDUAL] = small_integers(seed, KEEL_FLOAT32, c->shape, &order);
        c->overwrite = site_chance(seed, 2);
    }
    static const map_program programs[] = {
        {relu, COUNT_OF(relu)}, {relu6, COUNT_OF(relu6)}, {shifted_relu, COUNT_OF(shifted_relu)}};
    static const map_program odd_programs[] = {{crossed_clamp, COUNT_OF(crossed_clamp)},
                                               {nan_bound, COUNT_OF(nan_bound)}};
    if (site_chance(seed, 2)) c->program = site_chance(seed, 16) ? PICK(seed, odd_programs) : PICK(seed, programs);
}

static void apply_affine(const site_case *c, int axis, site_tensor *result) {
    const site_tensor *scale = &c->inputs[IR_EPILOGUE_SCALE], *bias = &c->inputs[IR_EPILOGUE_BIAS];
    const site_tensor *shift = &c->inputs[IR_EPILOGUE_SHIFT], *given = &c->inputs[IR_EPILOGUE_RESIDUAL];
    site_tensor residual = site_tensor_new(KEEL_FLOAT32, c->shape, NULL);
    if (given->data) layout_copy(residual.data, &residual.layout, given->data, &given->layout, sizeof(float));
    float *values = result->data;
    int64_t count = shape_count(&c->shape);
    for (int64_t i = 0; i < count; i++) {
        int64_t channel = i / result->layout.strides[axis] % c->shape.dims[axis];
        if (bias->data) values[i] += ((const float *)bias->data)[channel];
        if (scale->data) values[i] *= ((const float *)scale->data)[channel];
        if (shift->data) values[i] += ((const float *)shift->data)[channel];
        values[i] += ((const float *)residual.data)[i];
    }
    site_tensor_free(&residual);
}

site_result contraction_expected(const site_case *c, int axis) {
    site_case bare = *c;
    bare.program = (map_program){0};
    for (int i = IR_EPILOGUE_BIAS; i < IR_EPILOGUE_END; i++) bare.inputs[i] = (site_tensor){0};
    site_result result = site_run_reference(&bare);
    if (c->dtype == KEEL_FLOAT32) apply_affine(c, axis, &result.output);
    if (c->program.count == 0) return result;

    site_case map = {.op = IR_MAP,
                     .program = c->program,
                     .inputs = {result.output},
                     .input_count = 1,
                     .dtype = KEEL_FLOAT32,
                     .shape = c->shape};
    result = site_run_reference(&map);
    site_case_free(&map);
    return result;
}

void check_contraction(site_case *c, int axis, double tolerance) {
    site_result expected = contraction_expected(c, axis);
    site_expect(cpu_contraction_kernels, c, &expected, tolerance, 0);
    site_tensor_free(&expected.output);
    site_case_free(c);
}

const char *contraction_kernel_name(const site_case *c) {
    site_result result = site_run(cpu_contraction_kernels, c);
    assert_non_null(result.kernel);
    site_tensor_free(&result.output);
    return result.kernel;
}
