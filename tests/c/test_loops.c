/* Loops and recurrent layers: their plans do not grow with their steps, and a failure in any step changes nothing. */
#include "exec/model.h"
#include "support/allocator.h"
#include "support/host.h"
#include "support/test.h"

enum { MAX_ROWS = 16000 };

typedef struct fixture {
    test_allocator allocator;
    keel_model *model;
    keel_runner *runner;
    int calls; /* that have succeeded */
    keel_error err;
} fixture;

static void open_stepper(fixture *f) {
    keel_allocator hooks = test_allocator_hooks(&f->allocator);
    keel_load_options options = {sizeof options, 2, .allocator = &hooks};
    assert_int_equal(keel_model_load(STEPPER_PATH, &options, &f->model, &f->err), KEEL_OK);
    assert_int_equal(keel_runner_create(f->model, &f->runner, &f->err), KEEL_OK);
    f->calls = 0;
}

static void close_stepper(fixture *f) {
    keel_runner_free(f->runner);
    keel_model_free(f->model);
    assert_int_equal(f->allocator.live, 0);
}

/* The answer counts the calls that succeeded, so a failed one must have left the state alone. */
static keel_status step(fixture *f, int64_t rows, int64_t position, const keel_run_options *options) {
    static float x[MAX_ROWS];
    for (int64_t i = 0; i < rows; i++) x[i] = (float)(i % 2 == 0 ? 2 * i + 1 : -2 * i - 1);
    keel_tensor inputs[] = {{x, KEEL_FLOAT32, 1, {rows}}, {&position, KEEL_INT64}}, outputs[2] = {0};
    keel_status status = keel_runner_run(f->runner, inputs, 2, outputs, 2, options, &f->err);
    if (status == KEEL_OK) assert_true(*(float *)outputs[0].data == (float)((position + 1) * ++f->calls));
    return status;
}

static size_t count_plans(const fixture *f) {
    size_t count = 0;
    for (const lru_entry *plan = f->model->executor.plans.plans.newest; plan; plan = plan->older) count++;
    return count;
}

static void neither_steps_nor_positions_add_plans(void **state) {
    (void)state;
    size_t plans[2];
    for (int i = 0; i < 2; i++) {
        fixture f = {0};
        open_stepper(&f);
        int64_t rows = i == 0 ? 8 : MAX_ROWS;
        assert_int_equal(step(&f, rows, 2, NULL), KEEL_OK);
        plans[i] = count_plans(&f);
        assert_int_equal(step(&f, rows, rows - 1, NULL), KEEL_OK);
        assert_int_equal(count_plans(&f), plans[i]);
        assert_int_equal(step(&f, rows, rows, NULL), KEEL_ERROR_INPUT);
        close_stepper(&f);
    }
    assert_int_equal(plans[1], plans[0]);
}

static void a_warm_loop_allocates_nothing(void **state) {
    (void)state;
    fixture f = {0};
    open_stepper(&f);
    assert_int_equal(step(&f, 50, 2, NULL), KEEL_OK);
    test_allocator_fail_after(&f.allocator, 0);
    assert_int_equal(step(&f, 50, 7, NULL), KEEL_OK);
    assert_int_equal(f.allocator.failures, 0);
    close_stepper(&f);
}

static void each_allocation_of_a_loop_may_fail(void **state) {
    (void)state;
    fixture f = {0};
    size_t successes = 0;
    for (bool has_failed = true; has_failed; successes++) {
        open_stepper(&f);
        test_allocator_fail_after(&f.allocator, successes);
        keel_status status = step(&f, 9, 5, NULL);
        assert_true(status == KEEL_OK || status == KEEL_ERROR_MEMORY);
        has_failed = f.allocator.failures > 0;
        test_allocator_never_fail(&f.allocator);
        assert_int_equal(step(&f, 9, 8, NULL), KEEL_OK);
        close_stepper(&f);
    }
    assert_true(successes > 50);
}

static int count_down(void *context) { return --*(int *)context == 0; }

static void a_loop_can_be_cancelled_at_any_step(void **state) {
    (void)state;
    fixture f = {0};
    open_stepper(&f);
    assert_int_equal(step(&f, 6, 3, NULL), KEEL_OK);
    int polls = 0, left;
    keel_run_options options = {sizeof options, .interrupt = count_down, .interrupt_context = &left};
    for (keel_status status = KEEL_ERROR_CANCELLED; status != KEEL_OK;) {
        left = ++polls;
        status = step(&f, 6, 5, &options);
        assert_true(status == KEEL_OK || status == KEEL_ERROR_CANCELLED);
    }
    assert_true(polls > 2 * 6);
    close_stepper(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neither_steps_nor_positions_add_plans),
        cmocka_unit_test(a_warm_loop_allocates_nothing),
        cmocka_unit_test(each_allocation_of_a_loop_may_fail),
        cmocka_unit_test(a_loop_can_be_cancelled_at_any_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
