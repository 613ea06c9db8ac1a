/* Runs from C: where outputs go, that nothing stale leaks between runs, and that a warm run allocates nothing. */
#include <math.h>
#include <string.h>

#include "keel.h"
#include "support/allocator.h"
#include "support/test.h"

#define FIXTURES KEEL_SOURCE_DIR "/tests/fixtures/api/"

enum { WIDTH = 8, MAX_BATCH = 64, ROUNDS = 3 };
enum { NEXT, AGAIN, SAME, OUTPUTS };

typedef struct fixture {
    test_allocator allocator;
    keel_model *model;
    keel_runner *runner;
    keel_error error;
} fixture;

/* An input with its own storage. */
typedef struct batch {
    int64_t rows;
    float values[MAX_BATCH * WIDTH];
} batch;

static int open_fixture(void **state, const char *path) {
    fixture *f = test_calloc(1, sizeof *f);
    keel_allocator hooks = test_allocator_hooks(&f->allocator);
    keel_load_options options = {.size = sizeof options, .threads = 2, .flags = KEEL_LOAD_POISON, .allocator = &hooks};
    assert_int_equal(keel_model_load(path, &options, &f->model, &f->error), KEEL_OK);
    assert_int_equal(keel_runner_create(f->model, &f->runner, &f->error), KEEL_OK);
    *state = f;
    return 0;
}

static int open_step(void **state) { return open_fixture(state, FIXTURES "step.pt2"); }
static int open_counter(void **state) { return open_fixture(state, FIXTURES "counter.pt2"); }

static int close_fixture(void **state) {
    fixture *f = *state;
    keel_model_free(f->model);
    keel_runner_free(f->runner);
    assert_int_equal(f->allocator.live, 0);
    test_free(f);
    return 0;
}

static batch make_batch(int64_t rows, int seed) {
    batch b = {.rows = rows};
    for (int i = 0; i < rows * WIDTH; i++) b.values[i] = sinf((float)(seed * 1000 + i));
    return b;
}

static keel_tensor view_of(batch *b) {
    return (keel_tensor){.data = b->values, .dtype = KEEL_FLOAT32, .rank = 2, .shape = {b->rows, WIDTH}};
}

static size_t bytes_of(const batch *b) { return (size_t)b->rows * WIDTH * sizeof(float); }

/* One row of x @ weight.T, for the weight that make.py gives Step. */
static void multiply(const double *x, double *y) {
    for (int row = 0; row < WIDTH; row++) {
        y[row] = 0;
        for (int column = 0; column < WIDTH; column++) y[row] += x[column] * ((3 * row + 5 * column) % 7 - 3) / 4;
    }
}

static void assert_next_row(const float *x, const float *next) {
    double a[WIDTH], b[WIDTH];
    for (int i = 0; i < WIDTH; i++) a[i] = x[i];
    multiply(a, b);
    for (int i = 0; i < WIDTH; i++) b[i] = fmax(b[i], 0);
    multiply(b, a);
    for (int i = 0; i < WIDTH; i++) assert_true(fabs(next[i] - tanh(a[i])) < 1e-5);
}

static bool overlap(const void *a, const void *b, size_t bytes) {
    return (uintptr_t)a < (uintptr_t)b + bytes && (uintptr_t)b < (uintptr_t)a + bytes;
}

/* `x` is a copy of the input, which was at `input`. */
static void assert_outputs(const batch *x, const void *input, const keel_tensor *outputs) {
    for (int i = 0; i < OUTPUTS; i++) {
        assert_int_equal(outputs[i].dtype, KEEL_FLOAT32);
        assert_int_equal(outputs[i].shape[0], x->rows);
        assert_false(overlap(outputs[i].data, input, bytes_of(x)));
        for (int j = 0; j < i; j++) assert_false(overlap(outputs[i].data, outputs[j].data, bytes_of(x)));
    }
    const float *next = outputs[NEXT].data;
    for (int64_t row = 0; row < x->rows; row++) assert_next_row(&x->values[row * WIDTH], &next[row * WIDTH]);
    assert_memory_equal(outputs[AGAIN].data, next, bytes_of(x));
    assert_memory_equal(outputs[SAME].data, x->values, bytes_of(x));
}

static void run_and_check(fixture *f, int64_t rows, int seed, keel_tensor *outputs) {
    batch x = make_batch(rows, seed), before = x;
    keel_tensor input = view_of(&x);
    assert_int_equal(keel_runner_run(f->runner, &input, 1, outputs, OUTPUTS, NULL, &f->error), KEEL_OK);
    assert_memory_equal(x.values, before.values, sizeof x.values);
    assert_outputs(&before, x.values, outputs);

    /* The caller may do as it likes with its results. */
    for (int i = 0; i < OUTPUTS; i++) memset(outputs[i].data, 0xff, bytes_of(&x));
}

static void run_rounds(fixture *f, keel_tensor *outputs) {
    for (int round = 0; round < ROUNDS; round++) {
        run_and_check(f, 5, 0, outputs);
        run_and_check(f, round % 2 ? 1 : MAX_BATCH, round + 1, outputs);
    }
}

static void assert_warm_rounds_allocate_nothing(fixture *f, keel_tensor *outputs) {
    run_rounds(f, outputs);
    size_t requests = f->allocator.requests;
    run_rounds(f, outputs);
    assert_int_equal(f->allocator.requests, requests);
}

static void managed_outputs(void **state) {
    keel_tensor outputs[OUTPUTS] = {0};
    assert_warm_rounds_allocate_nothing(*state, outputs);
    assert_int_equal(outputs[NEXT].flags, KEEL_TENSOR_MANAGED);
}

static void callers_buffers(void **state) {
    batch buffers[OUTPUTS];
    keel_tensor outputs[OUTPUTS];
    for (int i = 0; i < OUTPUTS; i++) {
        outputs[i] = (keel_tensor){.data = buffers[i].values, .capacity = sizeof buffers[i].values};
    }
    assert_warm_rounds_allocate_nothing(*state, outputs);
    for (int i = 0; i < OUTPUTS; i++) assert_ptr_equal(outputs[i].data, buffers[i].values);
}

static void a_managed_output_is_the_next_input(void **state) {
    fixture *f = *state;
    batch x = make_batch(7, 0);
    keel_tensor input = view_of(&x), outputs[OUTPUTS] = {0};
    size_t warm_requests = 0;
    for (int round = 0; round < 3 * ROUNDS; round++) {
        if (round == 1) warm_requests = f->allocator.requests;
        batch before = {.rows = x.rows};
        memcpy(before.values, input.data, bytes_of(&x));
        assert_int_equal(keel_runner_run(f->runner, &input, 1, outputs, OUTPUTS, NULL, &f->error), KEEL_OK);
        assert_outputs(&before, input.data, outputs);
        input = outputs[round % OUTPUTS];
    }
    assert_int_equal(f->allocator.requests, warm_requests);
}

static void a_warm_call_on_the_model_allocates_nothing(void **state) {
    fixture *f = *state;
    batch x = make_batch(3, 0), buffers[OUTPUTS];
    keel_tensor input = view_of(&x), outputs[OUTPUTS];
    for (int i = 0; i < OUTPUTS; i++) outputs[i] = (keel_tensor){.data = buffers[i].values, .capacity = bytes_of(&x)};
    size_t warm_requests = 0;
    for (int round = 0; round < ROUNDS; round++) {
        assert_int_equal(keel_model_run(f->model, &input, 1, outputs, OUTPUTS, NULL, &f->error), KEEL_OK);
        assert_outputs(&x, x.values, outputs);
        if (round == 0) warm_requests = f->allocator.requests;
    }
    assert_int_equal(f->allocator.requests, warm_requests);
}

static void owned_outputs_outlive_the_model(void **state) {
    fixture *f = *state;
    batch x = make_batch(3, 0);
    keel_tensor input = view_of(&x), outputs[OUTPUTS] = {0};
    assert_int_equal(keel_model_run(f->model, &input, 1, outputs, OUTPUTS, NULL, &f->error), KEEL_OK);
    assert_int_equal(keel_model_run(f->model, &input, 1, outputs, OUTPUTS, NULL, &f->error), KEEL_ERROR_USAGE);
    keel_runner_free(f->runner);
    keel_model_free(f->model);
    f->runner = NULL;
    f->model = NULL;

    assert_outputs(&x, x.values, outputs);
    for (int i = 0; i < OUTPUTS; i++) {
        assert_int_equal(outputs[i].flags, KEEL_TENSOR_OWNED);
        keel_tensor_free(&outputs[i]);
        assert_null(outputs[i].data);
    }
}

static void a_small_buffer_is_told_the_size_needed(void **state) {
    fixture *f = *state;
    batch x = make_batch(5, 0), buffer;
    keel_tensor input = view_of(&x), outputs[OUTPUTS] = {{.data = buffer.values, .capacity = bytes_of(&x) - 1}};
    assert_int_equal(keel_runner_run(f->runner, &input, 1, outputs, OUTPUTS, NULL, &f->error), KEEL_ERROR_CAPACITY);
    assert_non_null(strstr(f->error.message, "160"));
    assert_int_equal(outputs[NEXT].rank, 0);
    assert_null(outputs[AGAIN].data);
}

static keel_status count(fixture *f, int64_t index, float *total, float *result) {
    keel_tensor inputs[] = {{.data = &index, .dtype = KEEL_INT64, .rank = 1, .shape = {1}},
                            {.data = total, .dtype = KEEL_FLOAT32, .rank = 1, .shape = {1}}};
    keel_tensor output = {.data = result, .capacity = sizeof *result};
    return keel_runner_run(f->runner, inputs, COUNT_OF(inputs), &output, 1, NULL, &f->error);
}

static void state_changes_only_when_a_run_succeeds(void **state) {
    fixture *f = *state;
    float total = 0, result = 0;
    assert_int_equal(count(f, 0, &total, &result), KEEL_OK);
    assert_true(total == 2 && result == 12);
    size_t warm_requests = f->allocator.requests;

    assert_int_equal(count(f, 3, &total, &result), KEEL_ERROR_VALUE);
    assert_true(total == 2);
    assert_int_equal(count(f, 2, &total, &result), KEEL_OK);
    assert_true(total == 5 && result == 33);

    keel_runner_reset(f->runner);
    assert_int_equal(count(f, 1, &total, &result), KEEL_OK);
    assert_true(total == 7 && result == 22);
    assert_int_equal(f->allocator.requests, warm_requests);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(managed_outputs, open_step, close_fixture),
        cmocka_unit_test_setup_teardown(callers_buffers, open_step, close_fixture),
        cmocka_unit_test_setup_teardown(a_managed_output_is_the_next_input, open_step, close_fixture),
        cmocka_unit_test_setup_teardown(a_warm_call_on_the_model_allocates_nothing, open_step, close_fixture),
        cmocka_unit_test_setup_teardown(owned_outputs_outlive_the_model, open_step, close_fixture),
        cmocka_unit_test_setup_teardown(a_small_buffer_is_told_the_size_needed, open_step, close_fixture),
        cmocka_unit_test_setup_teardown(state_changes_only_when_a_run_succeeds, open_counter, close_fixture)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
