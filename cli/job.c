#include "job.h"

#include "base/system.h"
#include "inputs.h"
#include "tensors.h"

static keel_status job_open(job *j, const options *o, keel_error *err) {
    int64_t begin = system_nanoseconds();
    KEEL_TRY(keel_model_load(o->model_path, &o->load, &j->model, err));
    j->load_nanoseconds = system_nanoseconds() - begin;

    KEEL_TRY(keel_model_find_method(j->model, NULL, &j->method, err));
    j->input_count = keel_model_input_count(j->model);
    j->output_count = keel_model_output_count(j->model);
    j->outputs = REGION_NEW(&j->memory, keel_tensor, j->output_count);
    if (!j->outputs) return error_no_memory(err, "the outputs");
    KEEL_TRY(inputs_gather(j->model, o, &j->memory, &j->inputs, err));
    return keel_runner_create(j->model, &j->runner, err);
}

keel_status job_perform(const options *o, job_action action, keel_error *err) {
    job j = {0};
    heap_init(&j.heap, NULL, 0);
    j.memory = region_make(&j.heap);
    keel_status status = job_open(&j, o, err);
    if (status == KEEL_OK) status = action(&j, o, err);
    keel_runner_free(j.runner);
    keel_model_free(j.model);
    region_free(&j.memory);
    return status;
}

keel_status job_run(job *j, const step_observer *observer, keel_error *err) {
    run_request request = {.method = method_of(j->method),
                           .inputs = j->inputs,
                           .input_count = j->input_count,
                           .outputs = j->outputs,
                           .output_count = j->output_count,
                           .observer = observer};
    return runner_run(j->runner, &request, err);
}

keel_status job_copy(job *j, const keel_tensor *tensors, size_t count, keel_tensor **out, keel_error *err) {
    *out = REGION_NEW(&j->memory, keel_tensor, count);
    if (!*out) return error_no_memory(err, "a copy of some tensors");
    for (size_t i = 0; i < count; i++) KEEL_TRY(copy_dense(&tensors[i], &j->memory, &(*out)[i], err));
    return KEEL_OK;
}
