/* The public API's handling of its arguments, and its answers about a model. */
#include <stdio.h>
#include <string.h>

#include "keel.h"
#include "support/test.h"

#define STEP KEEL_SOURCE_DIR "/tests/fixtures/api/step.pt2"

static int load_step(void **state) { return (int)keel_model_load(STEP, NULL, (keel_model **)state, NULL); }

static int free_step(void **state) {
    keel_model_free(*state);
    return 0;
}

static void assert_error(keel_status status, const keel_error *error, keel_status expected, const char *words) {
    assert_int_equal(status, expected);
    assert_int_equal(error->status, expected);
    if (!strstr(error->message, words)) fail_msg("expected '%s' in '%s'", words, error->message);
}

static void the_version_is_the_headers(void **state) {
    (void)state;
    char expected[32];
    snprintf(expected, sizeof expected, "%d.%d.%d", KEEL_VERSION_MAJOR, KEEL_VERSION_MINOR, KEEL_VERSION_PATCH);
    assert_string_equal(keel_version(), expected);
}

static void null_arguments_are_named(void **state) {
    keel_model *model = *state, *loaded = model;
    keel_runner *runner;
    keel_tensor tensors[3] = {0};
    keel_error e;
    size_t index;
    assert_error(keel_model_load(NULL, NULL, &loaded, &e), &e, KEEL_ERROR_USAGE, "`path`");
    assert_null(loaded);
    assert_error(keel_model_load(STEP, NULL, NULL, &e), &e, KEEL_ERROR_USAGE, "`model`");
    assert_error(keel_model_load_memory(NULL, 9, NULL, &loaded, &e), &e, KEEL_ERROR_USAGE, "`bytes`");
    assert_error(keel_model_find_input(model, NULL, &index, &e), &e, KEEL_ERROR_USAGE, "`name`");
    assert_error(keel_model_find_output(model, "next", NULL, &e), &e, KEEL_ERROR_USAGE, "`index`");
    assert_error(keel_model_example_inputs(model, NULL, 1, &e), &e, KEEL_ERROR_USAGE, "`inputs`");
    assert_error(keel_model_prepare(NULL, tensors, 1, NULL, 0, &e), &e, KEEL_ERROR_USAGE, "`model`");
    assert_error(keel_model_run(model, NULL, 1, tensors, 3, NULL, &e), &e, KEEL_ERROR_USAGE, "`inputs`");
    assert_error(keel_model_run(model, tensors, 1, NULL, 3, NULL, &e), &e, KEEL_ERROR_USAGE, "`outputs`");
    assert_error(keel_runner_create(NULL, &runner, &e), &e, KEEL_ERROR_USAGE, "`model`");
    assert_error(keel_runner_clone(NULL, &runner, &e), &e, KEEL_ERROR_USAGE, "`source`");
    assert_null(runner);
    assert_error(keel_runner_run(NULL, tensors, 1, tensors, 3, NULL, &e), &e, KEEL_ERROR_USAGE, "`runner`");
}

static void null_handles_are_empty(void **state) {
    (void)state;
    keel_model_free(NULL);
    keel_runner_free(NULL);
    keel_runner_reset(NULL);
    keel_runner_seed(NULL, 1);
    keel_tensor_free(NULL);
    assert_int_equal(keel_model_input_count(NULL), 0);
    assert_int_equal(keel_model_has_state(NULL), 0);
    assert_null(keel_model_output(NULL, 0));
    assert_null(keel_model_extra_file_name(NULL, 0));
    assert_null(keel_model_extra_file(NULL, "note.txt", NULL));
}

static void the_error_record_is_optional_and_untouched_by_success(void **state) {
    (void)state;
    keel_model *model;
    assert_int_equal(keel_model_load("no such file.pt2", NULL, &model, NULL), KEEL_ERROR_FILE);
    assert_int_equal(keel_model_load_memory(NULL, 0, NULL, &model, NULL), KEEL_ERROR_FORMAT);

    keel_error error = {KEEL_ERROR_DEVICE, "earlier"};
    assert_int_equal(keel_model_load(STEP, NULL, &model, &error), KEEL_OK);
    assert_error(KEEL_ERROR_DEVICE, &error, KEEL_ERROR_DEVICE, "earlier");
    keel_model_free(model);
}

static void options_may_be_older_or_newer(void **state) {
    (void)state;
    struct {
        keel_load_options known;
        size_t unknown;
    } options = {{.size = offsetof(keel_load_options, device), .device = "beyond an older caller's struct"}};
    keel_model *model;
    keel_error e;
    assert_int_equal(keel_model_load(STEP, &options.known, &model, &e), KEEL_OK);
    keel_model_free(model);

    options.known = (keel_load_options){.size = sizeof options};
    assert_int_equal(keel_model_load(STEP, &options.known, &model, &e), KEEL_OK);
    keel_model_free(model);

    options.unknown = 1;
    assert_error(keel_model_load(STEP, &options.known, &model, &e), &e, KEEL_ERROR_USAGE, "does not have");
    options.known.size = 0;
    assert_error(keel_model_load(STEP, &options.known, &model, &e), &e, KEEL_ERROR_USAGE, "sizeof");
}

static void ports_have_names_dtypes_and_ranges(void **state) {
    const keel_model *model = *state;
    assert_int_equal(keel_model_input_count(model), 1);
    assert_int_equal(keel_model_output_count(model), 3);
    assert_null(keel_model_input(model, 1));
    assert_false(keel_model_has_state(model));

    const keel_port *x = keel_model_input(model, 0);
    assert_string_equal(x->name, "x");
    assert_int_equal(x->dtype, KEEL_FLOAT32);
    assert_int_equal(x->rank, 2);
    assert_int_equal(x->max_shape[0], 64);
    assert_int_equal(x->min_shape[1], 8);

    size_t index;
    keel_error e;
    assert_int_equal(keel_model_find_output(model, "same", &index, &e), KEEL_OK);
    assert_int_equal(index, 2);
    assert_error(keel_model_find_output(model, "y", &index, &e), &e, KEEL_ERROR_INPUT, "'y'; it has 'next', 'again'");
}

static void examples_and_extra_files_come_back(void **state) {
    const keel_model *model = *state;
    keel_tensor x;
    keel_error e;
    assert_error(keel_model_example_inputs(model, &x, 0, &e), &e, KEEL_ERROR_INPUT, "`count` is 0");
    assert_int_equal(keel_model_example_inputs(model, &x, 1, &e), KEEL_OK);
    assert_int_equal(x.flags, KEEL_TENSOR_READ_ONLY);
    assert_true(((const float *)x.data)[15] == 15.0f);

    size_t size;
    assert_string_equal(keel_model_extra_file_name(model, 0), "note.txt");
    assert_null(keel_model_extra_file_name(model, 1));
    assert_string_equal(keel_model_extra_file(model, "note.txt", &size), "hello");
    assert_int_equal(size, 5);
    assert_null(keel_model_extra_file(model, "other.txt", &size));
}

static void preparing_gives_shapes_without_data(void **state) {
    keel_tensor x = {.dtype = KEEL_FLOAT32, .rank = 2, .shape = {5, 8}}, outputs[3] = {0};
    keel_error e;
    assert_int_equal(keel_model_prepare(*state, &x, 1, outputs, 3, &e), KEEL_OK);
    assert_int_equal(outputs[0].shape[0], 5);
    assert_int_equal(outputs[0].capacity, sizeof(float[5][8]));
    assert_null(outputs[0].data);

    x.shape[0] = 65;
    assert_error(keel_model_prepare(*state, &x, 1, NULL, 0, &e), &e, KEEL_ERROR_INPUT, "65");
}

static void preparing_leaves_a_buffer_on_its_device(void **state) {
    enum { DLPACK_CUDA = 2 };
    float buffer[5][8];
    keel_tensor x = {.dtype = KEEL_FLOAT32, .rank = 2, .shape = {5, 8}};
    keel_tensor outputs[3] = {{.data = buffer, .device_type = DLPACK_CUDA, .device_index = 1}};
    assert_int_equal(keel_model_prepare(*state, &x, 1, outputs, 3, NULL), KEEL_OK);
    assert_ptr_equal(outputs[0].data, buffer);
    assert_int_equal(outputs[0].device_type, DLPACK_CUDA);
    assert_int_equal(outputs[0].device_index, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_version_is_the_headers),
                                       cmocka_unit_test(null_arguments_are_named),
                                       cmocka_unit_test(null_handles_are_empty),
                                       cmocka_unit_test(the_error_record_is_optional_and_untouched_by_success),
                                       cmocka_unit_test(options_may_be_older_or_newer),
                                       cmocka_unit_test(ports_have_names_dtypes_and_ranges),
                                       cmocka_unit_test(examples_and_extra_files_come_back),
                                       cmocka_unit_test(preparing_gives_shapes_without_data),
                                       cmocka_unit_test(preparing_leaves_a_buffer_on_its_device)};
    return cmocka_run_group_tests(tests, load_step, free_step);
}
