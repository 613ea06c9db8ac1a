/* The reference kernel of IR_MAP, on values whose answers are known. */
#include <math.h>
#include <string.h>

#include "support/kernel_site.h"
#include "support/test.h"

typedef struct integer_case {
    map_opcode opcode;
    keel_dtype dtype;
    int64_t x, y, expected;
} integer_case;

typedef struct float_case {
    map_opcode opcode;
    keel_dtype dtype;
    double x, y, expected;
} float_case;

/* Runs one opcode on two constants. */
static keel_status apply(map_opcode opcode, keel_dtype from, keel_dtype to, scalar x, scalar y, scalar *out) {
    map_instruction code[] = {{x, MAP_CONST, from, {0}}, {y, MAP_CONST, from, {0}}, {{0}, opcode, to, {0, 1}}};
    site_result result = site_run_reference(&(site_case){.op = IR_MAP, .program = {code, 3}, .dtype = to});
    *out = scalar_load(result.output.data, to);
    site_tensor_free(&result.output);
    return result.status;
}

static double apply_to_floats(const float_case *c) {
    scalar out;
    assert_int_equal(apply(c->opcode, c->dtype, c->dtype, (scalar){.f = c->x}, (scalar){.f = c->y}, &out), KEEL_OK);
    return out.f;
}

static void integers_wrap_and_round_as_pytorch_does(void **state) {
    (void)state;
    static const integer_case cases[] = {
        {MAP_ADD, KEEL_INT8, 127, 1, -128},
        {MAP_ADD, KEEL_BOOL, 1, 1, 1},
        {MAP_ADD, KEEL_INT64, 9007199254740992, 1, 9007199254740993},
        {MAP_SUB, KEEL_UINT8, 0, 1, 255},
        {MAP_MUL, KEEL_INT64, INT64_MAX, 2, -2},
        {MAP_DIV_TRUNC, KEEL_INT32, -7, 2, -3},
        {MAP_DIV_FLOOR, KEEL_INT32, -7, 2, -4},
        {MAP_DIV_FLOOR, KEEL_INT32, -8, 2, -4},
        {MAP_FMOD, KEEL_INT16, -7, 2, -1},
        {MAP_REMAINDER, KEEL_INT16, 7, -2, -1},
        {MAP_DIV_TRUNC, KEEL_INT32, INT32_MIN, -1, INT32_MIN},
        {MAP_DIV_FLOOR, KEEL_INT64, INT64_MIN, -1, INT64_MIN},
        {MAP_REMAINDER, KEEL_INT64, INT64_MIN, -1, 0},
        {MAP_POW, KEEL_INT64, 3, 39, 4052555153018976267},
        {MAP_POW, KEEL_INT32, 2, -1, 0},
        {MAP_POW, KEEL_INT32, -1, -3, -1},
        {MAP_POW, KEEL_INT32, 0, 0, 1},
        {MAP_SHIFT_LEFT, KEEL_INT8, 1, 7, -128},
        {MAP_SHIFT_LEFT, KEEL_INT64, 1, 64, 0},
        {MAP_SHIFT_LEFT, KEEL_INT32, 1, -1, 0},
        {MAP_SHIFT_RIGHT, KEEL_INT32, -5, 100, -1},
        {MAP_SHIFT_RIGHT, KEEL_UINT8, 255, 8, 0},
        {MAP_GCD, KEEL_INT32, -12, 18, 6},
        {MAP_GCD, KEEL_INT64, INT64_MIN, 0, INT64_MIN},
        {MAP_NOT, KEEL_BOOL, 1, 0, 0},
        {MAP_NOT, KEEL_UINT8, 1, 0, 254},
        {MAP_ABS, KEEL_INT8, -128, 0, -128},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const integer_case *c = &cases[i];
        scalar out;
        assert_int_equal(apply(c->opcode, c->dtype, c->dtype, (scalar){.i = c->x}, (scalar){.i = c->y}, &out), KEEL_OK);
        if (out.i != c->expected) fail_msg("case %zu, %s, gave %lld", i, map_opcodes[c->opcode].name, (long long)out.i);
    }
}

static void dividing_an_integer_by_zero_fails(void **state) {
    (void)state;
    for (map_opcode opcode = MAP_DIV_TRUNC; opcode <= MAP_REMAINDER; opcode++) {
        scalar out;
        assert_int_equal(apply(opcode, KEEL_INT32, KEEL_INT32, (scalar){.i = 1}, (scalar){.i = 0}, &out),
                         KEEL_ERROR_VALUE);
    }
}

static void floats_keep_nan_infinity_and_the_sign_of_zero(void **state) {
    (void)state;
    static const float_case cases[] = {
        {MAP_ADD, KEEL_FLOAT16, 2048, 1, 2048},
        {MAP_ADD, KEEL_BFLOAT16, 258, 1, 260},
        {MAP_MUL, KEEL_FLOAT16, 256, 256, INFINITY},
        {MAP_MAX, KEEL_FLOAT32, NAN, 1, NAN},
        {MAP_MIN, KEEL_FLOAT32, 1, NAN, NAN},
        {MAP_DIV_FLOOR, KEEL_FLOAT64, 1, 0.1, 9},
        {MAP_DIV_FLOOR, KEEL_FLOAT32, -1, INFINITY, -1},
        {MAP_DIV_FLOOR, KEEL_FLOAT32, -0.0, 3, -0.0},
        {MAP_DIV_FLOOR, KEEL_FLOAT32, -1, 0, -INFINITY},
        {MAP_DIV_TRUNC, KEEL_FLOAT32, 1, 0.1F, 10},
        {MAP_REMAINDER, KEEL_FLOAT32, -7, 2, 1},
        {MAP_FMOD, KEEL_FLOAT32, -7, 2, -1},
        {MAP_ROUND, KEEL_FLOAT32, 2.5, 0, 2},
        {MAP_ROUND, KEEL_FLOAT32, -0.5, 0, -0.0},
        {MAP_NEG, KEEL_FLOAT64, 0, 0, -0.0},
        {MAP_SIGMOID, KEEL_FLOAT64, -INFINITY, 0, 0},
        {MAP_ERFINV, KEEL_FLOAT64, -1, 0, -INFINITY},
        {MAP_ERFINV, KEEL_FLOAT64, 1.5, 0, NAN},
        {MAP_LGAMMA, KEEL_FLOAT64, -3, 0, INFINITY},
        {MAP_LGAMMA, KEEL_FLOAT64, 2, 0, 0},
        {MAP_DIGAMMA, KEEL_FLOAT64, 0, 0, -INFINITY},
        {MAP_DIGAMMA, KEEL_FLOAT64, -2, 0, NAN},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        double expected = cases[i].expected;
        double out = apply_to_floats(&cases[i]);
        bool same = isnan(expected) ? isnan(out) : out == expected && !signbit(out) == !signbit(expected);
        if (!same) fail_msg("case %zu, %s, gave %g", i, map_opcodes[cases[i].opcode].name, out);
    }
}

static double apply_to_double(map_opcode opcode, double x) {
    return apply_to_floats(&(float_case){.opcode = opcode, .dtype = KEEL_FLOAT64, .x = x});
}

static void special_functions_are_accurate(void **state) {
    (void)state;
    for (int i = -600; i <= 600; i += 7) {
        double x = i / 16.0 + 0.03;
        assert_true(fabs(apply_to_double(MAP_LGAMMA, x) - lgamma(x)) <= 1e-14 * (1 + fabs(lgamma(x))));
        double step = apply_to_double(MAP_DIGAMMA, x + 1) - apply_to_double(MAP_DIGAMMA, x);
        assert_true(fabs(step - 1 / x) < 1e-10);
    }
    assert_true(fabs(apply_to_double(MAP_DIGAMMA, 1) + 0.57721566490153286) < 1e-15);
    for (int bits = 1; bits <= 53; bits++) {
        double small = ldexp(1, -bits);
        assert_true(fabs(erf(apply_to_double(MAP_ERFINV, small)) / small - 1) < 1e-15);
        assert_true(fabs(erfc(apply_to_double(MAP_ERFINV, 1 - small)) / small - 1) < 1e-13);
    }
}

static void an_int64_is_rounded_once_on_its_way_to_float32(void **state) {
    (void)state;
    scalar just_past_a_tie = {.i = ((int64_t)1 << 60) + ((int64_t)1 << 36) + 1};
    scalar out;
    assert_int_equal(apply(MAP_CAST, KEEL_INT64, KEEL_FLOAT32, just_past_a_tie, just_past_a_tie, &out), KEEL_OK);
    assert_true(out.f == 0x1p60 + 0x1p37);
}

static void inputs_may_be_transposed_and_broadcast(void **state) {
    (void)state;
    const int64_t rows = 130;
    const int64_t columns = 301;
    map_instruction code[] = {{{.i = 0}, MAP_INPUT, KEEL_INT32, {0}},
                              {{.i = 1}, MAP_INPUT, KEEL_INT32, {0}},
                              {{0}, MAP_SUB, KEEL_INT32, {0, 1}}};
    site_case c = {.op = IR_MAP,
                   .program = {code, 3},
                   .input_count = 2,
                   .dtype = KEEL_INT32,
                   .shape = SHAPE(rows, columns),
                   .threads = 3,
                   .overwrite = true};
    c.inputs[0] = site_tensor_new(KEEL_INT32, c.shape, &(axis_order){{1, 0}});
    c.inputs[1] = site_tensor_new(KEEL_INT32, SHAPE(columns), NULL);
    c.inputs[1].layout = (tensor_layout){c.shape, {0, 1}};
    for (int64_t i = 0; i < rows * columns; i++) site_set(&c.inputs[0], i, (double)i);
    for (int64_t j = 0; j < columns; j++) site_set(&c.inputs[1], j, (double)(j * rows));

    site_result result = site_run_reference(&c);
    for (int64_t i = 0; i < rows * columns; i++) assert_int_equal(site_get(&result.output, i), i / columns);
    site_tensor_free(&result.output);
    site_case_free(&c);
}

static void a_copy_keeps_a_signalling_nan(void **state) {
    (void)state;
    const uint32_t bits = 0x7F800001;
    map_instruction copy = {{.i = 0}, MAP_INPUT, KEEL_FLOAT32, {0}};
    site_case c = {.op = IR_MAP, .program = {&copy, 1}, .input_count = 1, .dtype = KEEL_FLOAT32};
    c.inputs[0] = site_tensor_new(KEEL_FLOAT32, SCALAR_SHAPE, NULL);
    memcpy(c.inputs[0].data, &bits, sizeof bits);
    site_result result = site_run_reference(&c);
    assert_memory_equal(result.output.data, &bits, sizeof bits);
    site_tensor_free(&result.output);
    site_case_free(&c);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_wrap_and_round_as_pytorch_does),
        cmocka_unit_test(dividing_an_integer_by_zero_fails),
        cmocka_unit_test(floats_keep_nan_infinity_and_the_sign_of_zero),
        cmocka_unit_test(special_functions_are_accurate),
        cmocka_unit_test(an_int64_is_rounded_once_on_its_way_to_float32),
        cmocka_unit_test(inputs_may_be_transposed_and_broadcast),
        cmocka_unit_test(a_copy_keeps_a_signalling_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
