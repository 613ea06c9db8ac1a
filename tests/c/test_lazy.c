/* A call on the lazy device that fails, on its data or for lack of memory, is taken back and costs nothing else. */
#include <string.h>

#include "lazy/session.h"
#include "support/allocator.h"
#include "support/test.h"

#define LENGTH 3
#define MAX_TENSORS 16
#define MAX_ARGUMENTS 8

/* A session whose calls are each repeated after a lack of memory, as a program that frees some would. */
typedef struct fixture {
    lazy_session *session;
    lazy_tensor tensors[MAX_TENSORS];
    size_t count;
    keel_error err;
} fixture;

#define RETRIED(status, expression) \
    do (status) = (expression);     \
    while ((status) == KEEL_ERROR_MEMORY)

static const tensor_layout vector = {{1, {LENGTH}}, {1}};

static aten_value tensor(lazy_tensor *x) { return (aten_value){.kind = ATEN_TENSOR, .tensor = &x->view}; }
static aten_value integer(int64_t i) { return (aten_value){.kind = ATEN_INT, .i = i}; }

static lazy_tensor *upload(fixture *f, const int64_t *values) {
    lazy_tensor *x = &f->tensors[f->count++];
    *x = (lazy_tensor){{.dtype = KEEL_INT64, .layout = vector}};
    while (!x->buffer) x->buffer = lazy_buffer_create(f->session, LENGTH * sizeof *values);
    keel_status status;
    RETRIED(status, lazy_write(f->session, x, values, &vector, &f->err));
    assert_int_equal(status, KEEL_OK);
    return x;
}

/* The one result, or NULL if the call fails on its data. */
static lazy_tensor *call(fixture *f, const char *name, const aten_value *given, size_t count) {
    const lazy_operator *op;
    keel_status status;
    RETRIED(status, lazy_find_operator(f->session, name, &op, &f->err));
    aten_value args[MAX_ARGUMENTS];
    for (size_t i = 0; i < op->op->parameter_count; i++) {
        args[i] = i < count ? given[i] : op->op->parameters[i].default_value;
    }
    lazy_results results;
    RETRIED(status, lazy_call(f->session, op, args, &results, &f->err));
    if (status == KEEL_ERROR_VALUE) return NULL;
    assert_int_equal(status, KEEL_OK);
    f->tensors[f->count] = results.items[0].tensor;
    return &f->tensors[f->count++];
}

#define CALL(f, name, ...) call(f, name, (aten_value[]){__VA_ARGS__}, COUNT_OF(((aten_value[]){__VA_ARGS__})))

static void assert_holds(fixture *f, lazy_tensor *x, const int64_t *expected) {
    int64_t values[LENGTH];
    keel_status status;
    RETRIED(status, lazy_read(f->session, x, values, &vector, &f->err));
    assert_int_equal(status, KEEL_OK);
    assert_memory_equal(values, expected, sizeof values);
}

static bool count_at(fixture *f, lazy_tensor *counts, lazy_tensor *index, lazy_tensor *ones) {
    return CALL(f, "aten.index_add_.default", tensor(counts), integer(0), tensor(index), tensor(ones)) != NULL;
}

static void count_good_and_bad_indices(fixture *f) {
    lazy_tensor *counts = upload(f, (int64_t[]){0, 0, 0}), *ones = upload(f, (int64_t[]){1, 1, 1});
    lazy_tensor *good = upload(f, (int64_t[]){0, 2, 2}), *bad = upload(f, (int64_t[]){0, 1, 3});
    const lazy_controls *controls = lazy_session_controls(f->session);

    /* Ranges decide the first, and probes the next two. */
    assert_true(count_at(f, counts, good, ones));
    assert_true(count_at(f, counts, CALL(f, "aten.sub.Tensor", tensor(bad), tensor(bad)), ones));
    assert_false(count_at(f, counts, bad, ones));
    assert_int_equal(controls->executions, 0);

    /* Only a sync can tell what a product gives: 3, and then 4 less 3. */
    lazy_tensor *three = CALL(f, "aten.dot.default", tensor(ones), tensor(ones));
    assert_false(count_at(f, counts, CALL(f, "aten.mul.Tensor", tensor(ones), tensor(three)), ones));
    lazy_tensor *four = CALL(f, "aten.dot.default", tensor(good), tensor(ones));
    lazy_tensor *one = CALL(f, "aten.sub.Tensor", tensor(four), tensor(three));
    assert_true(count_at(f, counts, CALL(f, "aten.mul.Tensor", tensor(ones), tensor(one)), ones));

    assert_holds(f, counts, (int64_t[]){4, 3, 2});
    assert_int_equal(controls->bad_indices, 2);
}

static void each_allocation_may_fail_around_bad_indices(void **state) {
    (void)state;
    test_allocator allocator = {0};
    keel_allocator hooks = test_allocator_hooks(&allocator);
    size_t successes = 0;
    do {
        fixture f = {0};
        keel_load_options options = {sizeof options, 1, .allocator = &hooks};
        test_allocator_fail_after(&allocator, successes++);
        if (lazy_session_create(&options, &f.session, &f.err) != KEEL_OK) continue;
        count_good_and_bad_indices(&f);
        while (f.count > 0) lazy_buffer_release(f.tensors[--f.count].buffer);
        lazy_session_free(f.session);
        assert_int_equal(allocator.live, 0);
    } while (allocator.failures > 0);
}

static keel_status fail_as_nothing_foresaw(void *context, keel_error *err) {
    (void)context;
    return error_set(err, KEEL_ERROR_INTERNAL, "a fault");
}

static void what_a_failed_sync_was_to_compute_is_never_stale(void **state) {
    (void)state;
    fixture f = {0};
    assert_int_equal(lazy_session_create(&(keel_load_options){sizeof(keel_load_options), 1}, &f.session, &f.err),
                     KEEL_OK);
    int64_t values[LENGTH] = {1, 2, 3};
    lazy_tensor *changed = upload(&f, values), *read = upload(&f, values);
    assert_non_null(CALL(&f, "aten.add_.Tensor", tensor(changed), tensor(read)));
    lazy_session_controls(f.session)->poll = fail_as_nothing_foresaw;
    assert_int_equal(lazy_sync(f.session, &f.err), KEEL_ERROR_INTERNAL);
    lazy_session_controls(f.session)->poll = NULL;

    assert_int_equal(lazy_read(f.session, changed, values, &vector, &f.err), KEEL_ERROR_VALUE);
    assert_null(CALL(&f, "aten.neg.default", tensor(changed)));
    assert_non_null(strstr(f.err.message, "a fault"));
    assert_holds(&f, read, values);
    assert_int_equal(lazy_write(f.session, changed, values, &vector, &f.err), KEEL_OK);
    assert_holds(&f, CALL(&f, "aten.neg.default", tensor(changed)), (int64_t[]){-1, -2, -3});
    while (f.count > 0) lazy_buffer_release(f.tensors[--f.count].buffer);
    lazy_session_free(f.session);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_allocation_may_fail_around_bad_indices),
        cmocka_unit_test(what_a_failed_sync_was_to_compute_is_never_stale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
