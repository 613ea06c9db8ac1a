/* Memory gives way and comes back, and no caller waits for another's plan. */
#include "base/platform.h"
#include "exec/executor.h"
#include "ir/builder.h"
#include "support/host.h"
#include "support/test.h"

#define CALLERS 6
#define LARGE_ROWS 64
#define HUGE_ROWS 2200

static keel_model *load_tagger(size_t limit, const keel_allocator *allocator) {
    keel_load_options options = {sizeof options, 1, .allocator = allocator, .memory_limit = limit};
    keel_model *model;
    keel_model_load(TAGGER_PATH, &options, &model, NULL);
    return model;
}

static keel_status call(keel_model *model, int64_t rows) {
    keel_error err;
    return tagger_check(&linked_keel, model, rows, rows, &err);
}

static size_t memory_of(const keel_model *model) {
    keel_statistics statistics = {.size = sizeof statistics};
    assert_int_equal(keel_model_statistics(model, &statistics, NULL), KEEL_OK);
    return statistics.memory_bytes;
}

typedef struct burst {
    keel_model *model;
    int64_t least_rows, calls;
    atomic_int started, right, wrong;
} burst;

static void *take_part(void *context) {
    burst *b = context;
    int number = b->started++;
    while (b->started < CALLERS) thread_yield();
    for (int64_t i = 0; i < b->calls; i++) {
        keel_status status = call(b->model, b->least_rows + (i * 37 + number * 11) % 32);
        b->right += status == KEEL_OK;
        b->wrong += status != KEEL_OK && status != KEEL_ERROR_MEMORY;
    }
    return NULL;
}

static void run_burst(keel_model *model, int64_t least_rows, int64_t calls) {
    burst b = {model, least_rows, calls};
    native_thread threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) assert_true(thread_start(&threads[i], take_part, &b));
    for (int i = 0; i < CALLERS; i++) thread_join(threads[i]);
    assert_true(b.right > 0);
    assert_int_equal(b.wrong, 0);
}

/* To the byte. */
static size_t least_limit_for(int64_t rows) {
    size_t fails = 1, fits = (size_t)4 << 20;
    while (fits - fails > 1) {
        size_t limit = (fails + fits) / 2;
        keel_model *fresh = load_tagger(limit, NULL);
        *(fresh && call(fresh, rows) == KEEL_OK ? &fits : &fails) = limit;
        keel_model_free(fresh);
    }
    return fits;
}

static void what_fits_a_fresh_model_fits_an_idle_one(void **state) {
    (void)state;
    keel_model *model = load_tagger(least_limit_for(LARGE_ROWS), NULL);
    for (int64_t rows = 1; rows < LARGE_ROWS; rows++) assert_int_equal(call(model, rows), KEEL_OK);
    assert_int_equal(call(model, LARGE_ROWS), KEEL_OK);
    run_burst(model, 1, 20);
    assert_int_equal(call(model, LARGE_ROWS), KEEL_OK);
    assert_int_equal(call(model, TAGGER_MAX_ROWS), KEEL_ERROR_MEMORY);
    assert_int_equal(call(model, LARGE_ROWS), KEEL_OK);
    keel_model_free(model);
}

static void memory_comes_back_after_a_huge_request_or_a_burst(void **state) {
    (void)state;
    keel_model *model = load_tagger(0, NULL);
    assert_int_equal(call(model, 2), KEEL_OK);
    size_t before = memory_of(model), plans = (size_t)1 << 20;
    assert_int_equal(call(model, HUGE_ROWS), KEEL_OK);
    size_t arena = memory_of(model) - before;
    assert_true(arena > 8 * plans);
    run_burst(model, HUGE_ROWS - 32, 1);
    assert_true(memory_of(model) < before + arena + plans);
    for (int i = 0; i < 40; i++) assert_int_equal(call(model, 2), KEEL_OK);
    assert_true(memory_of(model) < before + plans);
    keel_model_free(model);
}

static atomic_bool stops_next_allocation, has_stopped, may_go_on;

static void *allocate_or_stop(void *context, size_t bytes, size_t alignment) {
    if (atomic_exchange(&stops_next_allocation, false)) {
        has_stopped = true;
        while (!may_go_on) thread_nap();
    }
    return platform_allocator().allocate(context, bytes, alignment);
}

static void *plan_seven_rows(void *model) {
    keel_tensor ids = {.dtype = KEEL_INT64, .rank = 1, .shape = {7}};
    return keel_model_prepare(model, &ids, 1, NULL, 0, NULL) == KEEL_OK ? model : NULL;
}

static void a_plan_in_progress_delays_no_other_shape(void **state) {
    (void)state;
    keel_model *model = load_tagger(0, &(keel_allocator){allocate_or_stop, platform_allocator().release});
    stops_next_allocation = true;
    native_thread planner;
    assert_true(thread_start(&planner, plan_seven_rows, model));
    while (!has_stopped) thread_nap();
    assert_int_equal(call(model, 8), KEEL_OK);

    /* A caller who needs that very plan waits for it, but no longer than its deadline. */
    keel_tensor ids = {(int64_t[7]){0}, KEEL_INT64, 1, {7}}, scores = {0};
    keel_run_options options = {sizeof options, 0.01};
    assert_int_equal(keel_model_run(model, &ids, 1, &scores, 1, &options, NULL), KEEL_ERROR_CANCELLED);
    may_go_on = true;
    thread_join(planner);
    assert_int_equal(call(model, 7), KEEL_OK);
    keel_model_free(model);
}

static keel_status cancel_at_once(void *context, keel_error *err) {
    (void)context;
    return error_set(err, KEEL_ERROR_CANCELLED, "cancelled");
}

static void folding_can_be_cancelled(void **state) {
    (void)state;
    heap memory;
    engine_options options;
    executor e;
    keel_error err;
    heap_init(&memory, NULL, 0);
    assert_int_equal(engine_options_resolve(&(keel_load_options){0}, &options, &err), KEEL_OK);
    executor_init(&e, &memory, &options);
    ir_graph graph = ir_graph_make(&memory);
    ir_builder b = ir_builder_make(&graph, &err);
    ir_add_result(&b, ir_reduce(&b, ir_iota(&b, 1000), IR_SUM, 1), IR_NO_INPUT);
    compile_options cancelled = executor_compile_options(&e, (cancellation){cancel_at_once});
    assert_int_equal(executor_compile(&e, &graph, &cancelled, &(cached_plan){0}, &err), KEEL_ERROR_CANCELLED);
    ir_graph_free(&graph);
    assert_int_equal(memory.used, 0);
    executor_destroy(&e);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_fits_a_fresh_model_fits_an_idle_one),
        cmocka_unit_test(memory_comes_back_after_a_huge_request_or_a_burst),
        cmocka_unit_test(a_plan_in_progress_delays_no_other_shape),
        cmocka_unit_test(folding_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
