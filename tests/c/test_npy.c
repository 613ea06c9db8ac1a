/* Damage and failed allocations in NumPy's files. tests/python/test_cli.py compares with NumPy itself. */
#include <string.h>

#include "arrays/npy.h"
#include "support/allocator.h"
#include "support/test.h"

typedef struct file {
    unsigned char bytes[1024];
    size_t size;
} file;

static void append(void *context, const void *bytes, size_t size) {
    file *f = context;
    assert_true(size <= sizeof f->bytes - f->size);
    memcpy(f->bytes + f->size, bytes, size);
    f->size += size;
}

static file make_file(bool as_archive) {
    int16_t values[] = {1, -2, 3, -4, 5, -6};
    keel_tensor tensor = {.data = values, .dtype = KEEL_INT16, .rank = 2, .shape = {2, 3}};
    file f = {0};
    keel_error err;
    if (as_archive) {
        npy_array arrays[] = {{"first", tensor}, {"second", tensor}};
        assert_int_equal(npy_write_archive(arrays, 2, NULL, &(npy_stream){append, &f}, &err), KEEL_OK);
    } else {
        npy_write(&tensor, &(npy_stream){append, &f});
    }
    return f;
}

/* Reads from a block of exactly the file's size, so that a sanitizer sees any overrun. */
static keel_status try_read(const file *f, heap *memory, int16_t *last_value) {
    unsigned char *exact = test_malloc(f->size);
    memcpy(exact, f->bytes, f->size);
    npy_file *read;
    keel_error err;
    keel_status status = npy_read(exact, f->size, NULL, &memory->allocator, &read, &err);
    if (status == KEEL_OK && last_value) *last_value = ((const int16_t *)read->arrays[read->count - 1].tensor.data)[5];
    npy_free(read);
    test_free(exact);
    return status;
}

static void damage_is_refused_or_harmless(void **state) {
    (void)state;
    test_allocator allocator;
    heap memory;
    test_heap_init(&memory, &allocator);
    for (int as_archive = 0; as_archive <= 1; as_archive++) {
        const file whole = make_file(as_archive);
        for (size_t i = 0; i < whole.size; i++) {
            file damaged = whole;
            damaged.size = i;
            assert_int_equal(try_read(&damaged, &memory, NULL), KEEL_ERROR_FORMAT);
            damaged.size = whole.size;
            for (const char *byte = "9'(,\x02\xff"; *byte; byte++) {
                damaged.bytes[i] = (unsigned char)*byte;
                keel_status status = try_read(&damaged, &memory, NULL);
                assert_true(status == KEEL_OK || status == KEEL_ERROR_FORMAT || status == KEEL_ERROR_UNSUPPORTED);
            }
        }
    }
    assert_int_equal(allocator.live, 0);
}

static void every_allocation_may_fail(void **state) {
    (void)state;
    test_allocator allocator;
    heap memory;
    test_heap_init(&memory, &allocator);
    for (int as_archive = 0; as_archive <= 1; as_archive++) {
        const file whole = make_file(as_archive);
        int16_t last_value = 0;
        for (size_t successes = 0; last_value == 0; successes++) {
            test_allocator_fail_after(&allocator, successes);
            keel_status status = try_read(&whole, &memory, &last_value);
            assert_int_equal(status, allocator.failures > 0 ? KEEL_ERROR_MEMORY : KEEL_OK);
            assert_int_equal(allocator.live, 0);
        }
        assert_int_equal(last_value, -6);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(damage_is_refused_or_harmless),
                                       cmocka_unit_test(every_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
