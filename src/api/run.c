/* The public functions that run a model, and those that create and free runners and owned outputs. */
#include <string.h>

#include "api/boundary.h"
#include "base/system.h"
#include "exec/attributes.h"
#include "exec/runner_state.h"
#include "exec/state.h"
#include "exec/values.h"

keel_status keel_method_prepare(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                keel_tensor *outputs, size_t output_count, keel_error *error) {
    keel_error err;
    keel_status status = boundary_require(method, "method", &err);
    if (status == KEEL_OK) status = boundary_require_array(inputs, input_count, "inputs", &err);
    if (status == KEEL_OK)
        status = method_prepare(method_of(method), inputs, input_count, outputs, output_count, NULL, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_model_prepare(keel_model *model, const keel_tensor *inputs, size_t input_count, keel_tensor *outputs,
                               size_t output_count, keel_error *error) {
    const keel_method *forward;
    KEEL_TRY(keel_model_find_method(model, NULL, &forward, error));
    return keel_method_prepare(forward, inputs, input_count, outputs, output_count, error);
}

static keel_status require_runnable(const keel_model *model, keel_error *err) {
    if (!(model->executor.options.flags & KEEL_LOAD_INSPECT)) return KEEL_OK;
    return error_set(err, KEEL_ERROR_USAGE, "the model was loaded with KEEL_LOAD_INSPECT, so it cannot run");
}

typedef struct step_relay {
    const keel_run_options *options;
    int64_t start;
} step_relay;

static void relay_step(void *context, const step_info *info, int64_t begin, int64_t end) {
    const step_relay *relay = context;
    const ir_origin *origin = info->origin ? info->origin : &(ir_origin){"", "", ""};
    keel_step step = {
        .kernel = info->kernel,
        .module = origin->module_path,
        .node = origin->node_name,
        .operator_name = origin->operator_name,
        .dtype = info->dtype,
        .rank = info->shape.rank,
        .flops = info->flops,
        .bytes = info->bytes,
        .begin_nanoseconds = begin - relay->start,
        .end_nanoseconds = end - relay->start,
    };
    memcpy(step.shape, info->shape.dims, (size_t)step.rank * sizeof *step.shape);
    relay->options->on_step(relay->options->step_context, &step);
}

/* Runs on one of the model's spares if `runner` is NULL. */
static keel_status check_and_run(keel_runner *runner, run_request request, const keel_run_options *options,
                                 keel_error *err) {
    KEEL_TRY(boundary_require(request.method, "method", err));
    KEEL_TRY(boundary_require_array(request.inputs, request.input_count, "inputs", err));
    KEEL_TRY(boundary_require_array(request.outputs, request.output_count, "outputs", err));
    KEEL_TRY(boundary_read_options(options, &request.options, sizeof request.options, err));
    if (runner && runner->model != request.method->model) {
        return error_set(err, KEEL_ERROR_USAGE, "the method '%s' is not of the runner's model",
                         request.method->description.name);
    }
    KEEL_TRY(require_runnable(request.method->model, err));

    step_relay relay = {&request.options, request.options.on_step ? system_nanoseconds() : 0};
    step_observer observer = {relay_step, &relay};
    if (request.options.on_step) request.observer = &observer;
    return runner ? runner_run(runner, &request, err) : model_run(&request, err);
}

keel_status keel_method_run(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                            keel_tensor *outputs, size_t output_count, const keel_run_options *options,
                            keel_error *error) {
    keel_error err;
    run_request request = {method_of(method), inputs, input_count, outputs, output_count};
    return boundary_report(check_and_run(NULL, request, options, &err), &err, error);
}

keel_status keel_model_run(keel_model *model, const keel_tensor *inputs, size_t input_count, keel_tensor *outputs,
                           size_t output_count, const keel_run_options *options, keel_error *error) {
    const keel_method *forward;
    KEEL_TRY(keel_model_find_method(model, NULL, &forward, error));
    return keel_method_run(forward, inputs, input_count, outputs, output_count, options, error);
}

keel_status keel_runner_run_method(keel_runner *runner, const keel_method *method, const keel_tensor *inputs,
                                   size_t input_count, keel_tensor *outputs, size_t output_count,
                                   const keel_run_options *options, keel_error *error) {
    keel_error err;
    run_request request = {method_of(method), inputs, input_count, outputs, output_count};
    keel_status status = boundary_require(runner, "runner", &err);
    if (status == KEEL_OK) status = check_and_run(runner, request, options, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_runner_run(keel_runner *runner, const keel_tensor *inputs, size_t input_count, keel_tensor *outputs,
                            size_t output_count, const keel_run_options *options, keel_error *error) {
    const keel_method *forward = NULL;
    if (runner) KEEL_TRY(keel_model_find_method(runner->model, NULL, &forward, error));
    return keel_runner_run_method(runner, forward, inputs, input_count, outputs, output_count, options, error);
}

static keel_status require_script(const keel_model *model, keel_error *err) {
    if (model->module.script) return KEEL_OK;
    return error_set(err, KEEL_ERROR_USAGE,
                     "only a TorchScript file has values and attributes, and this model is a .pt2");
}

static keel_status check_and_call(keel_runner *runner, const keel_method *method, const keel_value *arguments,
                                  size_t count, keel_value **result, const keel_run_options *options, keel_error *err) {
    KEEL_TRY(boundary_require(result, "result", err));
    *result = NULL;
    KEEL_TRY(boundary_require(method, "method", err));
    KEEL_TRY(boundary_require_array(arguments, count, "arguments", err));
    KEEL_TRY(require_script(method_of(method)->model, err));
    run_request request = {method_of(method), .action = SCRIPT_RUN_VALUES, .arguments = arguments,
                           .argument_count = count, .result = result};
    return check_and_run(runner, request, options, err);
}

keel_status keel_method_call(const keel_method *method, const keel_value *arguments, size_t count, keel_value **result,
                             const keel_run_options *options, keel_error *error) {
    keel_error err;
    return boundary_report(check_and_call(NULL, method, arguments, count, result, options, &err), &err, error);
}

keel_status keel_runner_call(keel_runner *runner, const keel_method *method, const keel_value *arguments, size_t count,
                             keel_value **result, const keel_run_options *options, keel_error *error) {
    keel_error err;
    if (result) *result = NULL;
    keel_status status = boundary_require(runner, "runner", &err);
    if (status == KEEL_OK) status = check_and_call(runner, method, arguments, count, result, options, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_runner_get_attribute(keel_runner *runner, const char *name, keel_value **value, keel_error *error) {
    keel_error err;
    if (value) *value = NULL;
    keel_status status = boundary_require(runner, "runner", &err);
    if (status == KEEL_OK) status = boundary_require(name, "name", &err);
    if (status == KEEL_OK) status = boundary_require(value, "value", &err);
    if (status == KEEL_OK) status = require_script(runner->model, &err);
    if (status == KEEL_OK) status = attributes_get(runner, name, value, &err);
    return boundary_report(status, &err, error);
}

static keel_status check_named_values(const keel_runner *runner, const char *const *names, const void *values,
                                      size_t count, keel_error *err) {
    KEEL_TRY(boundary_require(runner, "runner", err));
    KEEL_TRY(boundary_require_array(names, count, "names", err));
    KEEL_TRY(boundary_require_array(values, count, "values", err));
    for (size_t i = 0; i < count; i++) KEEL_TRY(boundary_require(names[i], "names[i]", err));
    return KEEL_OK;
}

keel_status keel_runner_set_attributes(keel_runner *runner, const char *const *names, const keel_value *values,
                                       size_t count, keel_error *error) {
    keel_error err;
    keel_status status = check_named_values(runner, names, values, count, &err);
    if (status == KEEL_OK) status = require_script(runner->model, &err);
    if (status == KEEL_OK) status = attributes_set(runner, names, values, NULL, count, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_runner_get_state(keel_runner *runner, const char *name, keel_tensor *value, keel_error *error) {
    keel_error err;
    keel_status status = boundary_require(runner, "runner", &err);
    if (status == KEEL_OK) status = boundary_require(name, "name", &err);
    if (status == KEEL_OK) status = boundary_require(value, "value", &err);
    if (status == KEEL_OK) status = state_get(runner, name, value, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_runner_set_state(keel_runner *runner, const char *const *names, const keel_tensor *values,
                                  size_t count, keel_error *error) {
    keel_error err;
    keel_status status = check_named_values(runner, names, values, count, &err);
    if (status == KEEL_OK) status = state_set(runner, names, values, count, &err);
    return boundary_report(status, &err, error);
}

keel_status keel_runner_create(keel_model *model, keel_runner **runner, keel_error *error) {
    keel_error err;
    if (runner) *runner = NULL;
    keel_status status = boundary_require(model, "model", &err);
    if (status == KEEL_OK) status = boundary_require(runner, "runner", &err);
    if (status == KEEL_OK) status = require_runnable(model, &err);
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
    if (runner) state_reset(runner);
}

void keel_runner_seed(keel_runner *runner, uint64_t seed) {
    if (runner) runner_seed(runner, seed);
}

void keel_runner_free(keel_runner *runner) {
    if (runner) runner_free(runner);
}

void keel_value_free(keel_value *result) { values_free(result); }

void keel_tensor_free(keel_tensor *tensor) {
    if (!tensor || !(tensor->flags & KEEL_TENSOR_OWNED)) return;
    if (tensor->data) heap_free_detached(tensor->data);
    *tensor = (keel_tensor){0};
}
