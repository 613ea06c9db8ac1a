/* The CUDA back end's pool, faults and callers' memory, on the stand-ins. */
#include <stdio.h>
#include <string.h>

#include "backends/cuda/libraries.h"
#include "support/cuda_controls.h"
#include "support/host.h"
#include "support/test.h"

#define DLPACK_CUDA 2

static cuda_controls *stand_in;

static int open_driver(void **state) {
    (void)state;
    shared_library *driver;
    keel_error err;
    if (shared_library_open(STAND_IN_DRIVER, LIBRARY_UNTIL_EXIT, &driver, &err) != KEEL_OK) return 1;
    stand_in = (cuda_controls *)shared_library_find(driver, "stand_in");
    return !stand_in;
}

static keel_status load_tagger(const char *device, keel_model **tagger, keel_error *err) {
    keel_load_options options = {sizeof options, 1, KEEL_LOAD_NO_FALLBACK, device};
    return keel_model_load(TAGGER_PATH, &options, tagger, err);
}

static void threads_older_than_the_library_share_a_few_handles(void **state) {
    (void)state;
    /* Keel keeps a note of each device for good, which would count as a leak once the library has gone. */
    shared_library *pinned;
    keel_error err;
    assert_int_equal(shared_library_open(KEEL_SHARED_LIBRARY, LIBRARY_UNTIL_EXIT, &pinned, &err), KEEL_OK);
    keel_load_options options = {sizeof options, 1, KEEL_LOAD_NO_FALLBACK, "cuda"};
    assert_int_equal(host_run_older_threads(&host_tagger, &options, 160), 160);
    assert_in_range(stand_in->handles_made, 1, HOST_THREADS);
    assert_int_equal(stand_in->live_objects, 0);
}

static void a_warm_run_is_one_graph_and_moves_no_weight(void **state) {
    (void)state;
    keel_model *tagger;
    keel_error err;
    assert_int_equal(load_tagger("cuda:capture", &tagger, &err), KEEL_OK);
    for (int run = 0; run < 2; run++) assert_int_equal(tagger_check(&linked_keel, tagger, 2, run, &err), KEEL_OK);
    stand_in->kernel_launches = stand_in->graph_launches = stand_in->bytes_copied = 0;
    assert_int_equal(tagger_check(&linked_keel, tagger, 2, 5, &err), KEEL_OK);
    assert_int_equal(stand_in->kernel_launches, 0);
    assert_int_equal(stand_in->graph_launches, 1);
    assert_in_range(stand_in->bytes_copied, 1, 128);
    keel_model_free(tagger);
}

/* A capture would fail any thread that synchronised the GPU meanwhile. */
static void by_default_nothing_is_captured_and_no_capture_is_spoiled(void **state) {
    (void)state;
    stand_in->captures = 0;
    stand_in->another_is_capturing = true;
    for (int load = 0; load < 2; load++) {
        keel_model *tagger;
        keel_error err;
        stand_in->handles_made = 0;
        assert_int_equal(load_tagger("cuda", &tagger, &err), KEEL_OK);
        for (int run = 0; run < 3; run++) assert_int_equal(tagger_check(&linked_keel, tagger, 2, run, &err), KEEL_OK);
        keel_model_free(tagger);
    }
    stand_in->another_is_capturing = false;
    assert_int_equal(stand_in->captures, 0);
    assert_int_equal(stand_in->handles_made, 0);
}

static void blocks_can_be_allocated_apart(void **state) {
    (void)state;
    keel_model *tagger;
    keel_error err;
    int64_t objects[2];
    for (int is_apart = 0; is_apart < 2; is_apart++) {
        stand_in->live_objects = 0;
        assert_int_equal(load_tagger(is_apart ? "cuda:noarena" : "cuda", &tagger, &err), KEEL_OK);
        for (int run = 0; run < 3; run++) assert_int_equal(tagger_check(&linked_keel, tagger, 2, run, &err), KEEL_OK);
        objects[is_apart] = stand_in->live_objects;
        keel_model_free(tagger);
        assert_int_equal(stand_in->live_objects, 0);
    }
    assert_true(objects[1] > objects[0]);
}

static void an_old_driver_or_gpu_asks_for_cuda_12(void **state) {
    (void)state;
    for (int is_gpu = 0; is_gpu < 2; is_gpu++) {
        keel_model *tagger;
        keel_error err;
        *(is_gpu ? &stand_in->architecture : &stand_in->driver_version) = is_gpu ? 70 : 12080;
        keel_status status = load_tagger(is_gpu ? "cuda:3998" : "cuda:3999", &tagger, &err);
        stand_in->architecture = stand_in->driver_version = 0;
        assert_int_equal(status, KEEL_ERROR_DEVICE);
        assert_non_null(strstr(err.message, "needs CUDA 12's libraries"));
    }
}

static void the_libraries_run_out_of_memory_as_keel_does(void **state) {
    (void)state;
    cuda_api api = {0};
    keel_error err;
    assert_int_equal(cuda_status(&api, 3, "cublasLtCreate", &err), KEEL_ERROR_MEMORY);
    assert_int_equal(cuda_status(&api, 4003, "cudnnCreate", &err), KEEL_ERROR_MEMORY);
    assert_int_equal(cuda_status(&api, 4004, "cudnnBackendFinalize", &err), KEEL_ERROR_MEMORY);
    assert_int_equal(cuda_status(&api, 3, "nvrtcCompileProgram", &err), KEEL_ERROR_DEVICE);
}

static void graphs_can_be_turned_off(void **state) {
    (void)state;
    keel_model *tagger;
    keel_error err;
    assert_int_equal(load_tagger("cuda:nograph", &tagger, &err), KEEL_ERROR_DEVICE);
    assert_int_equal(load_tagger("cuda:nographs", &tagger, &err), KEEL_OK);
    stand_in->graph_launches = 0;
    for (int run = 0; run < 3; run++) assert_int_equal(tagger_check(&linked_keel, tagger, 2, run, &err), KEEL_OK);
    assert_int_equal(stand_in->graph_launches, 0);
    keel_model_free(tagger);
}

static void tf32_is_used_only_when_allowed(void **state) {
    (void)state;
    for (int is_allowed = 0; is_allowed < 2; is_allowed++) {
        keel_model *tagger;
        keel_error err;
        stand_in->tf32_choices = 0;
        assert_int_equal(load_tagger(is_allowed ? "cuda:0:tf32" : "cuda:0", &tagger, &err), KEEL_OK);
        assert_int_equal(tagger_check(&linked_keel, tagger, 2, 0, &err), KEEL_OK);
        assert_int_equal(stand_in->tf32_choices > 0, is_allowed);
        keel_model_free(tagger);
    }
}

/* How the stand-ins mark the memory of a device. */
static void *on_device(void *memory, int device) {
    return (void *)((uintptr_t)memory | (uintptr_t)(device + 1) << 48); // NOLINT(performance-no-int-to-ptr)
}

static void a_callers_device_memory_is_used_where_it_is(void **state) {
    (void)state;
    keel_model *tagger;
    keel_error err;
    assert_int_equal(load_tagger("cuda", &tagger, &err), KEEL_OK);
    _Alignas(16) int64_t ids[3] = {3, 3, 3};
    _Alignas(16) float expected[16], scores[17];
    keel_tensor input = {ids, KEEL_INT64, 1, {2}}, output = {expected, .capacity = sizeof expected};
    assert_int_equal(keel_model_run(tagger, &input, 1, &output, 1, NULL, &err), KEEL_OK);
    for (int shift = 0; shift < 2; shift++) {
        input = (keel_tensor){on_device(ids + shift, 0), KEEL_INT64, 1, {2}, .device_type = DLPACK_CUDA};
        output = (keel_tensor){on_device(scores + shift, 0), .capacity = sizeof expected, .device_type = DLPACK_CUDA};
        stand_in->bytes_copied = stand_in->default_stream_waits = 0;
        assert_int_equal(keel_model_run(tagger, &input, 1, &output, 1, NULL, &err), KEEL_OK);
        assert_memory_equal(scores + shift, expected, sizeof expected);
        assert_true(stand_in->default_stream_waits > 0);
        if (shift == 0) assert_int_equal(stand_in->bytes_copied, 2 * sizeof(int64_t)); /* the range of the ids */
    }
    input.data = on_device(ids, 1);
    assert_int_equal(keel_model_run(tagger, &input, 1, &output, 1, NULL, &err), KEEL_ERROR_INPUT);
    keel_model_free(tagger);
}

static void a_buffer_must_name_the_models_gpu(void **state) {
    (void)state;
    keel_model *tagger;
    keel_error err;
    assert_int_equal(load_tagger("cuda:1", &tagger, &err), KEEL_OK);
    _Alignas(16) int64_t ids[2] = {3, 3};
    _Alignas(16) float scores[16];
    keel_tensor input = {on_device(ids, 1), KEEL_INT64, 1, {2}, .device_type = DLPACK_CUDA, .device_index = 1};
    keel_tensor output = {on_device(scores, 1), .capacity = sizeof scores, .device_type = DLPACK_CUDA,
                          .device_index = 1};
    assert_int_equal(keel_model_run(tagger, &input, 1, &output, 1, NULL, &err), KEEL_OK);
    output.device_index = 2;
    assert_int_equal(keel_model_run(tagger, &input, 1, &output, 1, NULL, &err), KEEL_ERROR_USAGE);
    assert_non_null(strstr(err.message, "is on GPU 2, but the model is on GPU 1"));
    input.device_index = 0;
    assert_int_equal(keel_model_run(tagger, &input, 1, &output, 1, NULL, &err), KEEL_ERROR_INPUT);
    assert_non_null(strstr(err.message, "is on GPU 0, but the model is on GPU 1"));
    keel_model_free(tagger);
}

static void a_gpu_that_cudnn_refuses_is_a_device_error(void **state) {
    (void)state;
    keel_model *tagger;
    keel_error err;
    stand_in->is_refused_by_cudnn = true;
    keel_status status = load_tagger("cuda:2:nographs", &tagger, &err);
    if (status == KEEL_OK) status = tagger_check(&linked_keel, tagger, 1, 0, &err);
    stand_in->is_refused_by_cudnn = false;
    assert_int_equal(status, KEEL_ERROR_DEVICE);
    assert_non_null(strstr(err.message, "cudnnCreate"));
    keel_model_free(tagger);
}

static void each_call_may_fail(void **state) {
    (void)state;
    int position = 0;
    stand_in->has_few_engines = true;
    do {
        char device[32];
        snprintf(device, sizeof device, "cuda:%d", ++position);
        stand_in->live_objects = 0;
        stand_in->calls_until_failure = position;
        stand_in->failed_call = "";
        keel_model *tagger;
        keel_error err;
        keel_status status = load_tagger(device, &tagger, &err);
        for (int run = 0; status == KEEL_OK && run < 3; run++)
            status = tagger_check(&linked_keel, tagger, 1, run, &err);
        if (status != KEEL_OK) {
            assert_int_equal(status, KEEL_ERROR_DEVICE);
            assert_non_null(strstr(err.message, stand_in->failed_call));
            if (tagger) assert_int_equal(tagger_check(&linked_keel, tagger, 1, 0, &err), KEEL_OK);
        }
        keel_model_free(tagger);
        /* With no context, nothing can be given back. */
        bool had_no_context =
            strstr(stand_in->failed_call, "cuCtxPushCurrent") || strstr(stand_in->failed_call, "CaptureMode");
        if (status != KEEL_OK || !had_no_context) assert_int_equal(stand_in->live_objects, 0);
    } while (stand_in->calls_until_failure <= 0);
    stand_in->calls_until_failure = 0;
    assert_true(position > 200);
}

#ifdef KEEL_SANITIZE_ADDRESS
/* What each_call_may_fail cannot give back. The stand-ins count their own objects. */
const char *__lsan_default_suppressions(void);
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) { return "leak:libcuda.so\n"; }
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_older_than_the_library_share_a_few_handles),
        cmocka_unit_test(a_warm_run_is_one_graph_and_moves_no_weight),
        cmocka_unit_test(by_default_nothing_is_captured_and_no_capture_is_spoiled),
        cmocka_unit_test(blocks_can_be_allocated_apart),
        cmocka_unit_test(an_old_driver_or_gpu_asks_for_cuda_12),
        cmocka_unit_test(the_libraries_run_out_of_memory_as_keel_does),
        cmocka_unit_test(graphs_can_be_turned_off),
        cmocka_unit_test(tf32_is_used_only_when_allowed),
        cmocka_unit_test(a_callers_device_memory_is_used_where_it_is),
        cmocka_unit_test(a_buffer_must_name_the_models_gpu),
        cmocka_unit_test(a_gpu_that_cudnn_refuses_is_a_device_error),
        cmocka_unit_test(each_call_may_fail),
    };
    return cmocka_run_group_tests(tests, open_driver, NULL);
}
