/* The public functions that run a model, and the life of runners and owned outputs. */
#include "api/boundary.h"
#include "exec/runner.h"

static keel_status complete_request(run_request *request, const keel_run_options *options, keel_error *err) {
    KEEL_TRY(boundary_require_array(request->inputs, request->input_count, "inputs", err));
    KEEL_TRY(boundary_require_array(request->outputs, request->output_count, "outputs", err));
    return boundary_read_options(options, &request->options, sizeof request->options, err);
}

keel_status keel_model_prepare(keel_model *model, const keel_tensor *inputs, size_t input_count, keel_tensor *outputs,
                               size_t output_count, keel_error *error) {
    keel_error err;
    keel_status status = boundary_require(model, "model", &err);
    if (status == KEEL_OK) status = boundary_require_array(inputs, input_count, "inputs", &err);
    if (status == KEEL_OK) status = model_prepare(model, inputs, input_count, outputs, output_count, NULL, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_model_run(keel_model *model, const keel_tensor *inputs, size_t input_count, keel_tensor *outputs,
                           size_t output_count, const keel_run_options *options, keel_error *error) {
    keel_error err;
    run_request request = {
        .inputs = inputs, .input_count = input_count, .outputs = outputs, .output_count = output_count};
    keel_status status = boundary_require(model, "model", &err);
    if (status == KEEL_OK) status = complete_request(&request, options, &err);
    if (status == KEEL_OK) status = model_run(model, &request, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_runner_run(keel_runner *runner, const keel_tensor *inputs, size_t input_count, keel_tensor *outputs,
                            size_t output_count, const keel_run_options *options, keel_error *error) {
    keel_error err;
    run_request request = {
        .inputs = inputs, .input_count = input_count, .outputs = outputs, .output_count = output_count};
    keel_status status = boundary_require(runner, "runner", &err);
    if (status == KEEL_OK) status = complete_request(&request, options, &err);
    if (status == KEEL_OK) status = runner_run(runner, &request, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_runner_create(keel_model *model, keel_runner **runner, keel_error *error) {
    keel_error err;
    if (runner) *runner = NULL;
    keel_status status = boundary_require(model, "model", &err);
    if (status == KEEL_OK) status = boundary_require(runner, "runner", &err);
    if (status == KEEL_OK) status = runner_create(model, runner, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_runner_clone(const keel_runner *source, keel_runner **runner, keel_error *error) {
    keel_error err;
    if (runner) *runner = NULL;
    keel_status status = boundary_require(source, "source", &err);
    if (status == KEEL_OK) status = boundary_require(runner, "runner", &err);
    if (status == KEEL_OK) status = runner_clone(source, runner, &err);
    return boundary_report(status, &err, error);
}

void keel_runner_reset(keel_runner *runner) {
    if (runner) runner_reset(runner);
}

void keel_runner_seed(keel_runner *runner, uint64_t seed) {
    if (runner) runner_seed(runner, seed);
}

void keel_runner_free(keel_runner *runner) {
    if (runner) runner_free(runner);
}

void keel_tensor_free(keel_tensor *tensor) {
    if (!tensor || !(tensor->flags & KEEL_TENSOR_OWNED)) return;
    if (tensor->data) heap_free_detached(tensor->data);
    *tensor = (keel_tensor){0};
}
