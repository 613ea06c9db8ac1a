/* The tuned convolutions against the reference kernel, on every instruction set. */
#include <math.h>

#include "backends/cpu/contraction/epilogue.h"
#include "backends/cpu/contraction/kernels.h"
#include "support/contraction_case.h"
#include "support/test.h"

#define CHANNEL_AXIS 1

/* Rounding in the transforms, for sums of up to a few hundred. An error of indexing gives at least 1. */
#define WINOGRAD_TOLERANCE 2e-3

typedef struct conv_shape {
    int axes;
    int64_t batch, group_inputs, group_outputs;
    int64_t size[IR_MAX_SPATIAL], taps[IR_MAX_SPATIAL];
    ir_conv_attrs attrs;
    bool is_bfloat16; /* otherwise each operand has a random dtype */
} conv_shape;

static conv_shape square_conv(int64_t inputs, int64_t outputs, int64_t size, int64_t taps, int64_t stride) {
    return (conv_shape){.axes = 2,
                        .batch = 1,
                        .group_inputs = inputs,
                        .group_outputs = outputs,
                        .size = {size, size},
                        .taps = {taps, taps},
                        .attrs = {{{stride, stride}, {1, 1}, {taps / 2, taps / 2}}, .groups = 1}};
}

static int64_t output_size(const conv_shape *s, int axis) {
    const ir_window *w = &s->attrs.window;
    int64_t reach = w->dilation[axis] * (s->taps[axis] - 1) + 1 - 2 * w->padding[axis];
    int64_t size = s->attrs.transposed ? (s->size[axis] - 1) * w->stride[axis] + reach
                                       : (s->size[axis] - reach) / w->stride[axis] + 1;
    return max_i64(size, 1);
}

/* The case points to `s`. */
static site_case conv_case(uint64_t *seed, const conv_shape *s) {
    int64_t inputs = s->attrs.groups * s->group_inputs, outputs = s->attrs.groups * s->group_outputs;
    tensor_shape x = SHAPE(s->batch, inputs), y = SHAPE(s->batch, outputs);
    tensor_shape weight = s->attrs.transposed ? SHAPE(inputs, s->group_outputs) : SHAPE(outputs, s->group_inputs);
    for (int axis = 0; axis < s->axes; axis++) {
        x.dims[x.rank++] = s->size[axis];
        y.dims[y.rank++] = output_size(s, axis);
        weight.dims[weight.rank++] = s->taps[axis];
    }
    site_case c = {
        .op = IR_CONV, .attrs.conv = &s->attrs, .input_count = IR_EPILOGUE_END, .dtype = KEEL_FLOAT32, .shape = y};
    axis_order order = site_chance(seed, 2)   ? order_row_major()
                       : site_chance(seed, 2) ? order_channels_last(x.rank)
                                              : site_random_order(seed, x.rank);
    c.inputs[IR_LEFT] = small_integers(seed, s->is_bfloat16 ? KEEL_BFLOAT16 : random_operand_dtype(seed), x, NULL);
    c.inputs[IR_RIGHT] =
        small_integers(seed, s->is_bfloat16 ? KEEL_BFLOAT16 : random_operand_dtype(seed), weight, &order);
    c.inputs[IR_RIGHT].packable = !site_chance(seed, 4);
    c.refuse_packing = site_chance(seed, 6);
    add_random_epilogue(seed, &c, CHANNEL_AXIS);
    return c;
}

static bool choose_planar_at_any_cost(const cpu_site *site, cpu_layout_request *request) {
    request->inputs[IR_RIGHT] = (cpu_input_request){.relayout = true, .order = order_row_major()};
    epilogue_request_layouts(site, order_row_major(), false, request);
    return true;
}

/* Which method takes a site is a matter of cost, so both are tried on each. */
static void check_shape(uint64_t *seed, conv_shape s) {
    site_case c = conv_case(seed, &s);
    if (site_chance(seed, 4)) make_bare(seed, &c, random_bare_dtype(seed));
    cpu_kernel planar = planar_conv_kernel;
    planar.choose = choose_planar_at_any_cost;
    site_result expected = contraction_expected(&c, CHANNEL_AXIS);
    site_expect((const cpu_kernel *[]){&depthwise_conv_kernel, &direct_conv_kernel, NULL}, &c, &expected, 0, 0);
    site_expect((const cpu_kernel *[]){&planar, NULL}, &c, &expected, 0, 0);
    site_tensor_free(&expected.output);
    site_case_free(&c);
}

static conv_shape random_geometry(uint64_t *seed) {
    static const int64_t largest[] = {40, 11, 5};
    conv_shape s = {.axes = (int)site_random(seed, 1, 3), .attrs.groups = 1};
    s.batch = site_random(seed, 1, 2);
    s.attrs.transposed = site_chance(seed, 3);
    for (int axis = 0; axis < s.axes; axis++) {
        s.size[axis] = site_random(seed, 1, largest[s.axes - 1]);
        s.taps[axis] = site_random(seed, 1, s.axes == 1 ? 7 : 3);
        s.attrs.window.stride[axis] = site_chance(seed, 2) ? 1 : site_random(seed, 2, 3);
        s.attrs.window.dilation[axis] = site_chance(seed, 4) ? site_random(seed, 2, 3) : 1;
        s.attrs.window.padding[axis] = site_random(seed, -1, 3);
    }
    return s;
}

static void any_geometry(void **state) {
    (void)state;
    static const int64_t inputs[] = {1, 2, 3, 8, 16, 17}, outputs[] = {1, 5, 16, 20, 48, 65};
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        conv_shape s = random_geometry(&seed);
        s.group_inputs = PICK(&seed, inputs);
        s.group_outputs = PICK(&seed, outputs);
        check_shape(&seed, s);
    }
}

/* Some processors have a tile for these, which takes an even number of channels in pairs. */
static void both_operands_in_bfloat16(void **state) {
    (void)state;
    static const int64_t inputs[] = {2, 6, 17, 30, 32, 100}, outputs[] = {5, 16, 20, 65};
    uint64_t seed = 21;
    for (int round = 0; round < 60; round++) {
        conv_shape s = random_geometry(&seed);
        s.is_bfloat16 = true;
        s.attrs.groups = site_chance(&seed, 5) ? 2 : 1;
        s.group_inputs = PICK(&seed, inputs);
        s.group_outputs = PICK(&seed, outputs);
        check_shape(&seed, s);
    }
}

static void groups(void **state) {
    (void)state;
    static const int64_t widths[] = {2, 3, 4, 8, 16, 18};
    uint64_t seed = 2;
    for (int round = 0; round < 120; round++) {
        conv_shape s = random_geometry(&seed);
        s.attrs.groups = site_random(&seed, 2, 9);
        s.group_inputs = PICK(&seed, widths);
        s.group_outputs = site_chance(&seed, 3) ? PICK(&seed, widths) : s.group_inputs;
        check_shape(&seed, s);
    }
}

static void depthwise(void **state) {
    (void)state;
    static const int64_t channels[] = {2, 4, 8, 15, 16, 17, 40};
    uint64_t seed = 3;
    for (int round = 0; round < 200; round++) {
        int64_t taps = 3 + 2 * (round % 3), stride = 1 + round / 3 % 2;
        conv_shape s =
            round < 100 ? square_conv(1, 1, site_random(&seed, 1, 26), taps, stride) : random_geometry(&seed);
        s.attrs.groups = PICK(&seed, channels);
        s.group_inputs = 1;
        s.group_outputs = site_chance(&seed, 5) ? site_random(&seed, 2, 10) : 1;
        check_shape(&seed, s);
    }
}

static void layers_of_real_networks(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (int round = 0; round < 2; round++) {
        check_shape(&seed, square_conv(3, 64, 40, 7, 2));
        check_shape(&seed, square_conv(200, 70, 7, 3, 1));
        check_shape(&seed, square_conv(800, 20, 5, 3, 2));
        check_shape(&seed, square_conv(24, 144, 20, 1, 1));
        check_shape(&seed, square_conv(64, 128, 14, 1, 2));
        check_shape(&seed, square_conv(96, 24, 1, 1, 1));
        check_shape(&seed, square_conv(16, 8, 12, 11, 1));

        conv_shape patches = square_conv(3, 96, 64, 16, 16);
        patches.attrs.window.padding[0] = patches.attrs.window.padding[1] = 0;
        check_shape(&seed, patches);

        conv_shape upsample = square_conv(32, 24, 13, 4, 2);
        upsample.attrs.transposed = true;
        check_shape(&seed, upsample);

        conv_shape long_filter = square_conv(3, 10, 1200, 401, 16);
        long_filter.axes = 1;
        check_shape(&seed, long_filter);
    }
}

static void images_of_many_blocks_and_few_channels(void **state) {
    (void)state;
    uint64_t seed = 9;
    for (int round = 0; round < 24; round++) {
        conv_shape s = random_geometry(&seed);
        s.size[s.axes - 1] = site_random(&seed, 60, s.axes == 1 ? 3000 : 200);
        s.group_inputs = site_random(&seed, 1, 3);
        s.group_outputs = site_random(&seed, 1, 5);
        check_shape(&seed, s);
    }
    conv_shape to_colours = square_conv(40, 3, 70, 5, 1);
    site_case c = conv_case(&seed, &to_colours);
    assert_string_equal(contraction_kernel_name(&c), "conv_planar");
    check_contraction(&c, CHANNEL_AXIS, 0);
}

static site_case winograd_case(uint64_t *seed, const conv_shape *s) {
    site_case c = conv_case(seed, s);
    site_tensor *weight = &c.inputs[IR_RIGHT];
    weight->layout = layout_dense(&weight->layout.shape, NULL);
    weight->packable = c.allow_winograd = true;
    site_fill_uniform(weight, seed, -3, 3); /* the guard turns whole numbers away */
    return c;
}

static void winograd_is_used_only_when_allowed(void **state) {
    (void)state;
    uint64_t seed = 5;
    conv_shape large = square_conv(32, 32, 16, 3, 1), small = square_conv(64, 64, 2, 3, 1);
    small.batch = 16;
    site_case c = winograd_case(&seed, &large);
    assert_string_equal(contraction_kernel_name(&c), "conv_winograd_4x4");
    c.inputs[IR_RIGHT].packable = false; /* one small image does not pay for transforming the filters */
    assert_string_equal(contraction_kernel_name(&c), "conv");
    site_case_free(&c);

    large.batch = 4;
    large.attrs.transposed = true;
    c = winograd_case(&seed, &large);
    c.inputs[IR_RIGHT].packable = false;
    assert_string_equal(contraction_kernel_name(&c), "conv_winograd_4x4");
    check_contraction(&c, CHANNEL_AXIS, WINOGRAD_TOLERANCE);
    c = winograd_case(&seed, &large);
    c.allow_winograd = false;
    assert_string_equal(contraction_kernel_name(&c), "conv");
    site_case_free(&c);

    c = winograd_case(&seed, &small);
    assert_string_equal(contraction_kernel_name(&c), "conv_winograd_2x2");
    check_contraction(&c, CHANNEL_AXIS, WINOGRAD_TOLERANCE);
}

static void winograd_at_any_size(void **state) {
    (void)state;
    static const int64_t channels[] = {32, 35, 48, 64, 70};
    uint64_t seed = 6;
    for (int round = 0; round < 20; round++) {
        bool is_small = round % 2;
        int64_t inputs = PICK(&seed, channels);
        conv_shape s = square_conv(inputs, PICK(&seed, channels), 0, 3, 1);
        s.batch = is_small ? 9 : site_random(&seed, 1, 2);
        for (int axis = 0; axis < 2; axis++) {
            s.size[axis] = is_small ? site_random(&seed, 2, 6) : site_random(&seed, 13, 23);
            s.attrs.window.padding[axis] = site_random(&seed, 0, is_small ? 2 : 3);
        }
        s.attrs.transposed = round % 3 == 0;
        bool is_constant = round % 5 < 3;
        if (!is_constant) s.batch += 3;
        site_case c = winograd_case(&seed, &s);
        c.inputs[IR_RIGHT].packable = is_constant;
        check_contraction(&c, CHANNEL_AXIS, WINOGRAD_TOLERANCE);
    }
}

static void winograd_takes_volumes(void **state) {
    (void)state;
    uint64_t seed = 10;
    for (int round = 0; round < 6; round++) {
        conv_shape s = square_conv(site_random(&seed, 14, 21), site_random(&seed, 30, 50), 0, 3, 1);
        s.axes = 3;
        s.batch = 1 + round % 2;
        for (int axis = 0; axis < 3; axis++) {
            s.size[axis] = axis == 0 ? site_random(&seed, 3, 4) : site_random(&seed, 10, 12);
            s.taps[axis] = axis == 0 && round == 2 ? 2 : 3;
            s.attrs.window.stride[axis] = s.attrs.window.dilation[axis] = 1;
            s.attrs.window.padding[axis] = 1;
        }
        s.attrs.window.stride[0] += round == 3;
        s.attrs.window.dilation[0] += round == 5;
        s.attrs.transposed = round == 1 || round == 3;
        site_case c = winograd_case(&seed, &s);
        if (round == 4) site_set(&c.inputs[IR_LEFT], 700, INFINITY);
        assert_memory_equal(contraction_kernel_name(&c), "conv_winograd", 13);
        check_contraction(&c, CHANNEL_AXIS, WINOGRAD_TOLERANCE);
    }
}

static void winograd_does_not_spread_nan_or_infinity(void **state) {
    (void)state;
    static const double specials[] = {NAN, INFINITY, -INFINITY};
    uint64_t seed = 7;
    for (int round = 0; round < 9; round++) {
        conv_shape s = square_conv(32, 40, 18, 3, 1);
        s.attrs.window.padding[0] = s.attrs.window.padding[1] = round % 2;
        s.attrs.transposed = round > 4 && round < 8;
        s.batch = round % 3 == 1 ? 1 : 3;
        site_case c = winograd_case(&seed, &s);
        c.inputs[IR_RIGHT].packable = round % 3 == 1;
        site_tensor *t = &c.inputs[round % 4 == 0 ? IR_RIGHT : IR_LEFT];
        site_set(t, site_random(&seed, 0, shape_count(&t->layout.shape) - 1), specials[round % 3]);
        check_contraction(&c, CHANNEL_AXIS, WINOGRAD_TOLERANCE);
    }
}

static void winograd_keeps_whole_numbers_and_zeros_exact(void **state) {
    (void)state;
    uint64_t seed = 8;
    conv_shape s = square_conv(32, 40, 18, 3, 1);
    site_case c = winograd_case(&seed, &s);
    site_fill_integers(&c.inputs[IR_RIGHT], &seed, -3, 3);
    check_contraction(&c, CHANNEL_AXIS, 0);

    /* One channel has a 1 in every seventh pixel each way, so each square has a window of zeros, and each output sums
     * one exact term. */
    c = winograd_case(&seed, &s);
    site_tensor *x = &c.inputs[IR_LEFT];
    for (int64_t i = 0; i < shape_count(&x->layout.shape); i++)
        site_set(x, i, i < 18 * 18 && i % 18 % 7 == 0 && i / 18 % 7 == 0);
    check_contraction(&c, CHANNEL_AXIS, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_geometry),
        cmocka_unit_test(both_operands_in_bfloat16),
        cmocka_unit_test(groups),
        cmocka_unit_test(depthwise),
        cmocka_unit_test(layers_of_real_networks),
        cmocka_unit_test(images_of_many_blocks_and_few_channels),
        cmocka_unit_test(winograd_is_used_only_when_allowed),
        cmocka_unit_test(winograd_at_any_size),
        cmocka_unit_test(winograd_takes_volumes),
        cmocka_unit_test(winograd_does_not_spread_nan_or_infinity),
        cmocka_unit_test(winograd_keeps_whole_numbers_and_zeros_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
