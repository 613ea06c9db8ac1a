/* A model with a runner and inputs, as the commands that run one all need. */
#ifndef KEEL_CLI_JOB_H
#define KEEL_CLI_JOB_H

#include "exec/runner.h"
#include "options.h"

typedef struct job {
    heap heap; /* the command's own, so that the model's counts only the model */
    region memory;
    keel_model *model;
    const keel_method *method;
    keel_runner *runner;
    keel_tensor *inputs, *outputs; /* dense; the outputs are the runner's, from the last run */
    size_t input_count, output_count;
    int64_t load_nanoseconds;
} job;

typedef keel_status (*job_action)(job *j, const options *o, keel_error *err);

/* Loads the model and its inputs, does `action`, and frees everything. */
KEEL_MUST_CHECK keel_status job_perform(const options *o, job_action action, keel_error *err);

/* `observer` may be NULL. */
KEEL_MUST_CHECK keel_status job_run(job *j, const step_observer *observer, keel_error *err);

/* Dense copies of `count` tensors, in the job's memory. */
KEEL_MUST_CHECK keel_status job_copy(job *j, const keel_tensor *tensors, size_t count, keel_tensor **out,
                                     keel_error *err);

#endif
