/* The heap and what is built on it: regions, text and hash tables. Also errors. */
#include <string.h>

#include "base/hash.h"
#include "base/region.h"
#include "base/text.h"
#include "support/allocator.h"
#include "support/random.h"
#include "support/test.h"

typedef struct fixture {
    test_allocator allocator;
    heap heap;
} fixture;

static int set_up(void **state) {
    static fixture f;
    test_heap_init(&f.heap, &f.allocator);
    *state = &f;
    return 0;
}

static int expect_no_leak(void **state) {
    fixture *f = *state;
    return f->allocator.live != 0 || f->heap.used != 0;
}

static void blocks_are_aligned_and_counted(void **state) {
    fixture *f = *state;
    static const size_t sizes[] = {0, 1, 100, 3 << 20};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *block = heap_alloc(&f->heap, sizes[i]);
        assert_non_null(block);
        assert_int_equal((uintptr_t)block % TENSOR_ALIGNMENT, 0);
        assert_in_range(f->heap.used, sizes[i], sizes[i] + TENSOR_ALIGNMENT);
        heap_free(&f->heap, block);
    }
    assert_true(f->heap.peak >= 3 << 20);
}

static void impossible_requests_never_reach_the_allocator(void **state) {
    fixture *f = *state;
    assert_null(heap_alloc(&f->heap, SIZE_MAX));
    assert_null(heap_alloc_zeroed(&f->heap, SIZE_MAX / 2 + 1, 2));
    f->heap.limit = 1000;
    assert_null(heap_alloc(&f->heap, 1000));
    assert_int_equal(f->allocator.requests, 0);
}

static void a_detached_block_outlives_its_heap(void **state) {
    fixture *f = *state;
    heap *owner = heap_alloc(&f->heap, sizeof *owner);
    heap_init(owner, &f->heap.allocator, 0);
    void *block = heap_alloc(owner, 10);
    heap_detach(owner, block);
    assert_int_equal(owner->used, 0);
    heap_free(&f->heap, owner);
    assert_int_equal(f->allocator.live, 1);
    heap_free_detached(block);
}

static void buffers_keep_what_is_asked(void **state) {
    fixture *f = *state;
    heap_buffer buffer = {0};
    assert_true(heap_buffer_reserve(&f->heap, &buffer, 4, 0));
    memcpy(buffer.data, "abc", 4);
    test_allocator_fail_after(&f->allocator, 0);
    assert_false(heap_buffer_reserve(&f->heap, &buffer, 5, 4));
    assert_true(heap_buffer_reserve(&f->heap, &buffer, 5, 4));
    assert_string_equal(buffer.data, "abc");
    assert_int_equal(buffer.capacity, 8);
    test_allocator_fail_after(&f->allocator, 0);
    assert_false(heap_buffer_reserve(&f->heap, &buffer, 100, 0));
    assert_null(buffer.data);
}

static void region_items_are_zeroed_and_apart(void **state) {
    fixture *f = *state;
    region r = region_make(&f->heap);
    test_random random = {1};
    enum { COUNT = 1000 };
    unsigned char *items[COUNT];
    size_t sizes[COUNT];
    for (int i = 0; i < COUNT; i++) {
        sizes[i] = (size_t)random_int(&random, 0, i % 100 == 99 ? 100000 : 200);
        items[i] = region_alloc(&r, sizes[i], 1);
        assert_non_null(items[i]);
        assert_int_equal((uintptr_t)items[i] % _Alignof(max_align_t), 0);
        for (size_t at = 0; at < sizes[i]; at++) assert_int_equal(items[i][at], 0);
        memset(items[i], i, sizes[i]);
    }
    for (int i = 0; i < COUNT; i++) {
        for (size_t at = 0; at < sizes[i]; at++) assert_int_equal(items[i][at], i % 256);
    }
    assert_in_range(f->allocator.requests, 1, 30);
    region_free(&r);
}

static void a_region_survives_failures(void **state) {
    fixture *f = *state;
    region r = region_make(&f->heap);
    test_allocator_fail_after(&f->allocator, 0);
    assert_null(region_alloc(&r, 1, 1));
    assert_null(region_alloc(&r, SIZE_MAX, 1));
    assert_null(region_alloc(&r, SIZE_MAX / 2, 4));
    assert_string_equal(region_string(&r, "abcdef", 3), "abc");
    assert_string_equal(region_printf(&r, "%d-%s", 7, "x"), "7-x");
    assert_int_equal(strlen(region_printf(&r, "%500d", 1)), 500);

    int *numbers = NULL;
    size_t capacity = 0;
    for (int i = 0; i < 1000; i++) {
        numbers = region_grow(&r, numbers, (size_t)i, &capacity, sizeof *numbers);
        numbers[i] = i;
    }
    for (int i = 0; i < 1000; i++) assert_int_equal(numbers[i], i);
    region_free(&r);
}

static void text_escapes_json_and_remembers_a_failure(void **state) {
    fixture *f = *state;
    text t = text_make(&f->heap);
    assert_string_equal(text_string(&t), "");
    text_printf(&t, "%d:", 1);
    text_json_string(&t, "a\"\\\n\x01\xce\xb1");
    const char *expected = "1:\"a\\\"\\\\\\n\\u0001\xce\xb1\"";
    assert_string_equal(text_string(&t), expected);

    test_allocator_fail_after(&f->allocator, 0);
    text_printf(&t, "%1000d", 1);
    text_append(&t, "x", 1);
    assert_true(t.failed);
    assert_string_equal(text_string(&t), expected);
    text_free(&t);
}

static void hashes_depend_on_order_and_length(void **state) {
    (void)state;
    hash128 zero = {0};
    static const char zeros[32];
    assert_false(hash_equal(hash_word(zero, 0), zero));
    assert_false(hash_equal(hash_word(hash_word(zero, 1), 2), hash_word(hash_word(zero, 2), 1)));
    assert_false(
        hash_equal(hash_bytes(hash_bytes(zero, "ab", 2), "c", 1), hash_bytes(hash_bytes(zero, "a", 1), "bc", 2)));
    for (size_t size = 0; size < sizeof zeros; size++) {
        char changed[32] = {0};
        changed[size] = 1;
        assert_false(hash_equal(hash_bytes(zero, zeros, size), hash_bytes(zero, zeros, size + 1)));
        assert_false(hash_equal(hash_bytes(zero, zeros, size + 1), hash_bytes(zero, changed, size + 1)));
    }
}

static void a_table_agrees_with_an_array(void **state) {
    fixture *f = *state;
    enum { KEYS = 200 };
    bool is_present[KEYS] = {0};
    hash_table table = {0};
    test_random random = {2};
    for (int step = 0; step < 20000; step++) {
        uint64_t k = (uint64_t)random_int(&random, 0, KEYS - 1);
        hash128 key = {k % 13 - 6, k}; /* few homes, around the table's end, so that runs are long and wrap */
        assert_ptr_equal(hash_table_find(&table, key), is_present[k] ? &is_present[k] : NULL);
        if (step % 3 == 0) test_allocator_fail_after(&f->allocator, 0);
        if (random_int(&random, 0, 1)) {
            is_present[k] |= hash_table_put(&f->heap, &table, key, &is_present[k]);
        } else {
            hash_table_remove(&table, key);
            is_present[k] = false;
        }
        test_allocator_never_fail(&f->allocator);
    }
    size_t count = 0;
    for (int k = 0; k < KEYS; k++) count += is_present[k];
    assert_int_equal(table.count, count);
    hash_table_free(&f->heap, &table);
}

static void errors_gain_context(void **state) {
    (void)state;
    keel_error err;
    assert_int_equal(error_no_memory(&err, "a plan"), KEEL_ERROR_MEMORY);
    assert_int_equal(error_context(&err, "node %d", 3), KEEL_ERROR_MEMORY);
    error_append(&err, "!");
    error_set(&err, KEEL_ERROR_INPUT, "(%s)", err.message);
    assert_string_equal(err.message, "(node 3: out of memory for a plan!)");
}

static void long_errors_are_cut_between_characters(void **state) {
    (void)state;
    for (int padding = 0; padding < 3; padding++) {
        keel_error err;
        error_set(&err, KEEL_ERROR_INPUT, "%*s", padding, "");
        for (int i = 0; i < 1000; i++) error_append(&err, "\xe4\xb8\xad");
        error_context(&err, "a");
        assert_string_equal(err.message + strlen(err.message) - 6, "\xe4\xb8\xad...");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(blocks_are_aligned_and_counted, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(impossible_requests_never_reach_the_allocator, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(a_detached_block_outlives_its_heap, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(buffers_keep_what_is_asked, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(region_items_are_zeroed_and_apart, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(a_region_survives_failures, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(text_escapes_json_and_remembers_a_failure, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(hashes_depend_on_order_and_length, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(a_table_agrees_with_an_array, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(errors_gain_context, set_up, expect_no_leak),
        cmocka_unit_test_setup_teardown(long_errors_are_cut_between_characters, set_up, expect_no_leak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
