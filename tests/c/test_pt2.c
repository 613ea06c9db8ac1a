#include <string.h>

#include "aten/conditions.h"
#include "formats/pt2.h"
#include "support/allocator.h"
#include "support/test.h"

static const char *const fixtures[] = {KEEL_SOURCE_DIR "/tests/fixtures/torch-2.7.pt2",
                                       KEEL_SOURCE_DIR "/tests/fixtures/torch-2.8.pt2",
                                       KEEL_SOURCE_DIR "/tests/fixtures/torch-2.9.pt2"};

static keel_status read_fixture(const char *path, aten_module *m, keel_error *err) {
    source file;
    assert_int_equal(source_open(path, NULL, &file, err), KEEL_OK);
    keel_status status = pt2_read(&file, m, err);
    source_close(&file);
    return status;
}

/* What tests/fixtures/make_layouts.py exports. */
static void assert_is_the_fixture(const aten_module *m) {
    const program *p = m->forward;
    assert_string_equal(p->name, "forward");
    assert_int_equal(p->gap_count, 0);
    assert_int_equal(m->storage_count, 5);
    assert_int_equal(p->input_count, 2);
    assert_string_equal(p->inputs[1].port.name, "shift");
    assert_int_equal(p->inputs[0].port.max_shape[0], 8);
    assert_string_equal(p->outputs[0].port.name, "y");
    assert_int_equal(p->outputs[0].port.max_shape[0], 8);
    assert_string_equal(p->instructions[0].origin.operator_name, "aten.linear.default");
    assert_string_equal(p->instructions[0].origin.module_path, "first");
    assert_string_equal(m->extra_files[0].bytes, "hello");
    assert_non_null(strstr(p->signature, "\"names\": [\"x\", \"shift\"]"));
    assert_null(conditions_describe(p, 0));
}

static void every_layout_gives_the_same_program(void **state) {
    (void)state;
    heap memory;
    heap_init(&memory, NULL, 0);
    for (size_t i = 0; i < COUNT_OF(fixtures); i++) {
        keel_error err;
        aten_module m = module_make(&memory);
        if (read_fixture(fixtures[i], &m, &err) != KEEL_OK) fail_msg("%s", err.message);
        assert_is_the_fixture(&m);
        assert_non_null(m.forward->examples);
        assert_memory_equal(m.forward->examples[0].data, ((float[]){0, 1, 2, 3, 4, 5}), 6 * sizeof(float));
        assert_int_equal(conditions_check(m.forward, m.forward->examples, &err), KEEL_OK);
        module_free(&m);
    }
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    heap memory;
    test_allocator allocator;
    test_heap_init(&memory, &allocator);
    for (size_t i = 0; i < COUNT_OF(fixtures); i++) {
        size_t successes = 0;
        do {
            keel_error err;
            aten_module m = module_make(&memory);
            test_allocator_fail_after(&allocator, successes++);
            if (read_fixture(fixtures[i], &m, &err) == KEEL_OK) {
                assert_is_the_fixture(&m);
                assert_true(m.forward->examples || m.forward->examples_problem);
            } else {
                assert_int_equal(err.status, KEEL_ERROR_MEMORY);
            }
            module_free(&m);
            assert_int_equal(allocator.live, 0);
        } while (allocator.failures > 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_gives_the_same_program),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
