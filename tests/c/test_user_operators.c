/* Operators that are given in C, with the model that tests/fixtures/api/make_harvest.py makes. */
#include <fenv.h>
#include <string.h>

#include "support/allocator.h"
#include "support/test.h"

/* x -> what is positive in 2 * x, plus twice the sum of every x so far. */
#define HARVEST_PATH KEEL_SOURCE_DIR "/tests/fixtures/api/harvest.pt2"
#define ADD_TO "acme::add_to(Tensor(a!) total, Tensor x, float[] factors, str label=\"none\", ScalarType t=6) -> Tensor"

typedef enum mischief {
    BEHAVES,
    FAILS,
    FAILS_SILENTLY,
    GIVES_NOTHING,
    GIVES_NO_SHAPE,
    IGNORES_A_REFUSAL,
    ROUNDS_UP
} mischief;

static keel_status add_to(keel_call *call) {
    const keel_value *args = call->arguments;
    const keel_tensor *total = args[0].tensor, *x = args[1].tensor;
    assert_int_equal(call->argument_count, 5);
    assert_int_equal(total->flags, 0);
    assert_int_equal(x->flags, KEEL_TENSOR_READ_ONLY);
    assert_string_equal(args[3].string, "twice");
    assert_int_equal(args[4].integer, KEEL_FLOAT32);
    assert_int_equal(call->expected[0].shape[0], x->shape[0]);
    float *y = call->output(call, 0, KEEL_FLOAT32, 1, x->shape);
    for (int64_t i = 0; y && i < x->shape[0]; i++) {
        float value = ((const float *)x->data)[i];
        for (int64_t k = 0; k < total->shape[0]; k++) ((float *)total->data)[k] += value * (float)args[2].items[1].real;
        y[i] = value * (float)args[2].items[0].real;
    }
    return y ? KEEL_OK : KEEL_ERROR_OPERATOR;
}

static keel_status positives(keel_call *call) {
    const keel_tensor *x = call->arguments[0].tensor;
    const float *values = x->data;
    int64_t count = 0;
    assert_int_equal(call->expected[0].shape[0], -1);
    for (int64_t i = 0; i < x->shape[0]; i++) count += values[i] > 0;
    switch (*(const mischief *)call->context) {
    case FAILS: return call->set_error(call, "100% bad");
    case FAILS_SILENTLY: return KEEL_ERROR_MEMORY;
    case GIVES_NOTHING: return KEEL_OK;
    case GIVES_NO_SHAPE: assert_null(call->output(call, 0, KEEL_FLOAT32, 1, NULL)); return KEEL_OK;
    case IGNORES_A_REFUSAL: assert_null(call->output(call, 0, KEEL_INT8, 1, &count)); return KEEL_OK;
    case ROUNDS_UP: fesetround(FE_UPWARD); break;
    case BEHAVES: break;
    }
    float *y = call->output(call, 0, KEEL_FLOAT32, 1, &count);
    if (!y) return KEEL_ERROR_OPERATOR;
    for (int64_t i = 0; i < x->shape[0]; i++) {
        if (values[i] > 0) *y++ = values[i];
    }
    return KEEL_OK;
}

static test_allocator allocator;
static mischief next_mischief;

static keel_status load(const char *schema, keel_model **model, keel_error *err) {
    keel_allocator hooks = test_allocator_hooks(&allocator);
    keel_operator operators[] = {{schema, add_to}, {"acme::positives", positives, &next_mischief}};
    keel_load_options options = {sizeof options,         1,
                                 KEEL_LOAD_POISON,       .allocator = &hooks,
                                 .operators = operators, .operator_count = COUNT_OF(operators)};
    return keel_model_load(HARVEST_PATH, &options, model, err);
}

/* Runs on {first, -1, 3}, cut to `count`. */
static keel_status harvest(keel_runner *runner, float first, int64_t count, keel_tensor *y, keel_error *err) {
    keel_tensor x = {(float[]){first, -1, 3}, KEEL_FLOAT32, 1, {count}};
    *y = (keel_tensor){0};
    return keel_runner_run(runner, &x, 1, y, 1, NULL, err);
}

static keel_runner *new_runner(void) {
    keel_model *model;
    keel_runner *runner;
    keel_error err;
    next_mischief = BEHAVES;
    assert_int_equal(load(ADD_TO, &model, &err), KEEL_OK);
    assert_int_equal(keel_runner_create(model, &runner, &err), KEEL_OK);
    keel_model_free(model);
    return runner;
}

static void sizes_follow_the_data_and_a_warm_run_allocates_nothing(void **state) {
    (void)state;
    keel_runner *runner = new_runner();
    keel_tensor y;
    keel_error err;
    assert_int_equal(harvest(runner, 1, 3, &y, &err), KEEL_OK);
    assert_int_equal(y.shape[0], 2);
    assert_memory_equal(y.data, ((float[]){8, 12}), 2 * sizeof(float));
    for (int64_t count = 0; count < 3; count++) {
        assert_int_equal(harvest(runner, -1, count, &y, &err), KEEL_OK);
        assert_int_equal(y.shape[0], 0);
    }
    size_t requests = 0;
    for (int i = 0; i < 3; i++) {
        requests = allocator.requests;
        assert_int_equal(harvest(runner, 1, 3, &y, &err), KEEL_OK);
    }
    assert_int_equal(allocator.requests, requests);
    keel_runner_free(runner);
    assert_int_equal(allocator.live, 0);
}

static void a_failure_undoes_what_an_earlier_operator_wrote(void **state) {
    (void)state;
    static const char *const messages[] = {[FAILS] = "100% bad",
                                           [FAILS_SILENTLY] = "the operator failed",
                                           [GIVES_NOTHING] = "gave no output 0",
                                           [GIVES_NO_SHAPE] = "out of range",
                                           [IGNORES_A_REFUSAL] = "int8[2], but the model expects float32[2]"};
    keel_runner *runner = new_runner();
    keel_tensor y;
    keel_error err;
    for (next_mischief = FAILS; next_mischief <= IGNORES_A_REFUSAL; next_mischief++) {
        assert_int_equal(harvest(runner, 1, 3, &y, &err), KEEL_ERROR_OPERATOR);
        assert_non_null(strstr(err.message, "acme.positives.default"));
        assert_non_null(strstr(err.message, messages[next_mischief]));
    }
    next_mischief = ROUNDS_UP;
    assert_int_equal(harvest(runner, 1e-20F, 3, &y, &err), KEEL_OK);
    assert_memory_equal(y.data, ((float[]){4, 10}), 2 * sizeof(float));
    assert_int_equal(fegetround(), FE_TONEAREST);
    keel_runner_free(runner);
}

static void each_allocation_may_fail_around_an_operator(void **state) {
    (void)state;
    next_mischief = BEHAVES;
    size_t successes = 0;
    do {
        keel_model *model;
        keel_runner *runner;
        keel_tensor y;
        keel_error err;
        test_allocator_fail_after(&allocator, successes++);
        while (load(ADD_TO, &model, &err) != KEEL_OK) assert_int_equal(err.status, KEEL_ERROR_MEMORY);
        while (keel_runner_create(model, &runner, &err) != KEEL_OK) assert_int_equal(err.status, KEEL_ERROR_MEMORY);
        while (harvest(runner, 1, 3, &y, &err) != KEEL_OK) assert_int_equal(err.status, KEEL_ERROR_MEMORY);
        assert_memory_equal(y.data, ((float[]){8, 12}), 2 * sizeof(float));
        keel_runner_free(runner);
        keel_model_free(model);
        assert_int_equal(allocator.live, 0);
    } while (allocator.failures > 0);
    test_allocator_never_fail(&allocator);
}

/* A file can hold a schema too. */
static void a_damaged_schema_is_refused(void **state) {
    (void)state;
    static const char replacements[] = "()[]\\\", =";
    for (size_t at = 0; at < strlen(ADD_TO); at++) {
        for (size_t i = 0; i < sizeof replacements; i++) {
            char schema[] = ADD_TO;
            schema[at] = replacements[i];
            keel_model *model;
            keel_error err;
            keel_status status = load(schema, &model, &err);
            assert_true(status == KEEL_OK || status == KEEL_ERROR_USAGE || status == KEEL_ERROR_UNSUPPORTED);
            keel_model_free(model);
        }
    }
    assert_int_equal(allocator.live, 0);
}

static void incomplete_options_are_refused(void **state) {
    (void)state;
    keel_load_options cases[] = {{.operator_count = 1},
                                 {.library_count = 1},
                                 {.operators = &(keel_operator){"acme::positives"}, .operator_count = 1},
                                 {.libraries = (const char *[]){NULL}, .library_count = 1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        keel_model *model;
        cases[i].size = sizeof cases[i];
        assert_int_equal(keel_model_load(HARVEST_PATH, &cases[i], &model, NULL), KEEL_ERROR_USAGE);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_follow_the_data_and_a_warm_run_allocates_nothing),
        cmocka_unit_test(a_failure_undoes_what_an_earlier_operator_wrote),
        cmocka_unit_test(each_allocation_may_fail_around_an_operator),
        cmocka_unit_test(a_damaged_schema_is_refused),
        cmocka_unit_test(incomplete_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
