/* Methods, state and looking inside, through keel.h alone. */
#include <string.h>

#include "keel.h"
#include "support/host.h"
#include "support/test.h"

typedef struct notebook {
    keel_model *model;
    keel_runner *runner;
    const keel_method *write, *read, *weigh;
} notebook;

static float numbers[] = {1, 2, 3, 4};
static const keel_tensor rows = {numbers, KEEL_FLOAT32, 2, {2, 2}};

static notebook open_notebook(uint32_t flags) {
    notebook n = {0};
    keel_load_options options = {.size = sizeof options, .threads = 1, .flags = flags};
    assert_int_equal(keel_model_load(NOTEBOOK_PATH, &options, &n.model, NULL), KEEL_OK);
    assert_int_equal(keel_model_find_method(n.model, "write", &n.write, NULL), KEEL_OK);
    assert_int_equal(keel_model_find_method(n.model, "read", &n.read, NULL), KEEL_OK);
    assert_int_equal(keel_model_find_method(n.model, "weigh", &n.weigh, NULL), KEEL_OK);
    if (!(flags & KEEL_LOAD_INSPECT)) assert_int_equal(keel_runner_create(n.model, &n.runner, NULL), KEEL_OK);
    return n;
}

static void close_notebook(const notebook *n) {
    keel_model_free(n->model);
    keel_runner_free(n->runner);
}

static void write_rows(const notebook *n) {
    assert_int_equal(keel_runner_run_method(n->runner, n->write, &rows, 1, NULL, 0, NULL, NULL), KEEL_OK);
}

static void assert_pair(const keel_tensor *pair, float first, float second) {
    assert_memory_equal(pair->data, ((float[]){first, second}), 2 * sizeof(float));
}

static void assert_reads(const notebook *n, float first, float second) {
    keel_tensor result = {0};
    assert_int_equal(keel_runner_run_method(n->runner, n->read, NULL, 0, &result, 1, NULL, NULL), KEEL_OK);
    assert_pair(&result, first, second);
}

static void assert_error(keel_status status, const keel_error *error, keel_status expected, const char *words) {
    assert_int_equal(status, expected);
    if (!strstr(error->message, words)) fail_msg("expected '%s' in '%s'", words, error->message);
}

static void methods_are_listed_and_described(void **state) {
    (void)state;
    notebook n = open_notebook(0);
    assert_ptr_equal(keel_model_method(n.model, 0), n.write);
    assert_ptr_equal(keel_model_method(n.model, 2), n.weigh);
    assert_null(keel_model_method(n.model, 3));
    assert_true(n.write->input_count == 1 && n.write->output_count == 0 && n.read->input_count == 0);
    assert_true(n.read->flags & KEEL_METHOD_USES_STATE && !(n.weigh->flags & KEEL_METHOD_USES_STATE));
    assert_string_equal(n.weigh->outputs[0]->symbolic_shape[0], "rows.shape[0]");
    assert_null(n.weigh->outputs[0]->symbolic_shape[1]);
    close_notebook(&n);
}

static void a_wrong_method_is_refused(void **state) {
    (void)state;
    notebook n = open_notebook(0), other = open_notebook(0);
    const keel_method *found = n.read;
    keel_tensor y = {0};
    keel_error e;
    assert_error(keel_model_find_method(n.model, "erase", &found, &e), &e, KEEL_ERROR_INPUT,
                 "'write', 'read', 'weigh'");
    assert_null(found);
    assert_int_equal(keel_model_input_count(n.model), 0);
    assert_error(keel_model_run(n.model, &rows, 1, &y, 1, NULL, &e), &e, KEEL_ERROR_USAGE, "'weigh'");
    assert_error(keel_runner_run(n.runner, &rows, 1, &y, 1, NULL, &e), &e, KEEL_ERROR_USAGE, "'weigh'");
    assert_error(keel_method_run(NULL, &rows, 1, &y, 1, NULL, &e), &e, KEEL_ERROR_USAGE, "`method`");
    assert_error(keel_method_run(n.read, NULL, 0, &y, 1, NULL, &e), &e, KEEL_ERROR_USAGE, "runner");
    assert_error(keel_runner_run_method(n.runner, other.weigh, &rows, 1, &y, 1, NULL, &e), &e, KEEL_ERROR_USAGE,
                 "runner's model");
    close_notebook(&other);
    close_notebook(&n);
}

static void methods_share_a_runners_state_and_keep_their_own_outputs(void **state) {
    (void)state;
    notebook n = open_notebook(KEEL_LOAD_POISON);
    keel_tensor weighed = {0};
    assert_int_equal(keel_runner_run_method(n.runner, n.weigh, &rows, 1, &weighed, 1, NULL, NULL), KEEL_OK);
    for (int pages = 0; pages < 900; pages++) {
        assert_reads(&n, (float)(8 * pages * pages), (float)(18 * pages * pages));
        write_rows(&n);
    }
    assert_pair(&weighed, 2, 6);
    close_notebook(&n);
}

static void state_moves_to_another_model(void **state) {
    (void)state;
    notebook from = open_notebook(0), to = open_notebook(0);
    write_rows(&from);
    const char *names[] = {keel_model_state(from.model, 0)->name, keel_model_state(from.model, 1)->name};
    assert_null(keel_model_state(from.model, 2));
    int64_t buffer;
    keel_tensor values[] = {{0}, {&buffer, .capacity = sizeof buffer}};
    for (int i = 0; i < 2; i++)
        assert_int_equal(keel_runner_get_state(from.runner, names[i], &values[i], NULL), KEEL_OK);
    keel_runner_free(from.runner);

    assert_int_equal(keel_runner_set_state(to.runner, names, values, 2, NULL), KEEL_OK);
    keel_model_free(from.model);
    write_rows(&to);
    assert_reads(&to, 32, 72);
    assert_pair(&values[0], 8, 18);
    keel_tensor_free(&values[0]);
    close_notebook(&to);
}

static void a_wrong_value_of_state_changes_nothing(void **state) {
    (void)state;
    notebook n = open_notebook(0);
    write_rows(&n);
    const struct {
        const char *name;
        keel_tensor value;
        const char *words;
    } cases[] = {{"weight", {numbers, KEEL_FLOAT32, 1, {2}}, "it has 'total', 'pages'"},
                 {"total", {numbers, KEEL_INT32, 1, {2}}, "int32"},
                 {"total", {numbers, KEEL_FLOAT32, 1, {3}}, "[3]"},
                 {"total", {numbers, KEEL_FLOAT32, 99}, "99"},
                 {"total", {NULL, KEEL_FLOAT32, 1, {2}}, "no data"},
                 {"total", {numbers, KEEL_FLOAT32, 1, {2}, .device_type = 2}, "host's memory"}};
    keel_error e;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *names[] = {"pages", cases[i].name};
        keel_tensor values[] = {{&(int64_t){7}, KEEL_INT64}, cases[i].value};
        assert_error(keel_runner_set_state(n.runner, names, values, 2, &e), &e, KEEL_ERROR_INPUT, cases[i].words);
        assert_reads(&n, 8, 18);
    }
    float small;
    keel_tensor value = {&small, .capacity = sizeof small};
    assert_error(keel_runner_get_state(n.runner, "total", &value, &e), &e, KEEL_ERROR_CAPACITY, "8 bytes");
    assert_error(keel_runner_get_state(n.runner, "weight", &value, &e), &e, KEEL_ERROR_INPUT, "'weight'");
    close_notebook(&n);
}

static void an_inspected_model_is_planned_but_never_run(void **state) {
    (void)state;
    notebook n = open_notebook(KEEL_LOAD_INSPECT);
    keel_plan *plan;
    char *listing;
    keel_statistics statistics = {.size = sizeof statistics};
    keel_error e;
    assert_int_equal(keel_method_plan(n.write, &rows, 1, &plan, &e), KEEL_OK);
    assert_int_equal(keel_method_listing(n.write, &rows, 1, KEEL_LISTING_IR, &listing, &e), KEEL_OK);
    assert_int_equal(keel_model_statistics(n.model, &statistics, &e), KEEL_OK);
    assert_true(statistics.weight_count == 3 && statistics.weight_bytes == 24 && statistics.threads == 1);
    assert_true(statistics.memory_bytes > 24 && statistics.peak_memory_bytes >= statistics.memory_bytes);
    assert_error(keel_model_statistics(n.model, &(keel_statistics){0}, &e), &e, KEEL_ERROR_USAGE, "size");
    assert_error(keel_runner_create(n.model, &n.runner, &e), &e, KEEL_ERROR_USAGE, "KEEL_LOAD_INSPECT");
    assert_error(keel_method_run(n.weigh, &rows, 1, &(keel_tensor){0}, 1, NULL, &e), &e, KEEL_ERROR_USAGE, "INSPECT");
    close_notebook(&n);

    assert_true(plan->is_whole && plan->step_count > 0 && plan->fallback_count == 0);
    assert_non_null(strstr(listing, "reduce"));
    keel_free(plan);
    keel_free(listing);
}

typedef struct steps_seen {
    size_t count;
    int64_t end;
    bool are_in_order;
} steps_seen;

static void see_step(void *context, const keel_step *step) {
    steps_seen *seen = context;
    seen->are_in_order &= seen->end <= step->begin_nanoseconds && step->begin_nanoseconds <= step->end_nanoseconds;
    seen->end = step->end_nanoseconds;
    seen->count += step->kernel[0] != '\0';
}

static void each_step_of_a_plan_is_reported(void **state) {
    (void)state;
    notebook n = open_notebook(0);
    steps_seen seen = {.are_in_order = true};
    keel_run_options options = {.size = sizeof options, .on_step = see_step, .step_context = &seen};
    keel_plan *plan;
    assert_int_equal(keel_runner_run_method(n.runner, n.write, &rows, 1, NULL, 0, &options, NULL), KEEL_OK);
    assert_int_equal(keel_method_plan(n.write, &rows, 1, &plan, NULL), KEEL_OK);
    assert_true(seen.count == plan->step_count && seen.are_in_order);
    keel_free(plan);
    close_notebook(&n);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(methods_are_listed_and_described),
        cmocka_unit_test(a_wrong_method_is_refused),
        cmocka_unit_test(methods_share_a_runners_state_and_keep_their_own_outputs),
        cmocka_unit_test(state_moves_to_another_model),
        cmocka_unit_test(a_wrong_value_of_state_changes_nothing),
        cmocka_unit_test(an_inspected_model_is_planned_but_never_run),
        cmocka_unit_test(each_step_of_a_plan_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
