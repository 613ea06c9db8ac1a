/* A loaded model with one method, a runner and inputs: what every command that runs a model needs. A job owns its model
 * and runner. One thread at a time. */
#ifndef KEEL_CLI_JOB_H
#define KEEL_CLI_JOB_H

#include "arguments.h"

typedef struct job {
    keel_model *model;
    const keel_method *method;
    keel_runner *runner;
    keel_tensor *inputs, *outputs;  /* dense; the outputs are the runner's, from the last run */
    keel_value *arguments, *result; /* a script has these instead */
    int64_t load_nanoseconds;
} job;

typedef keel_status (*job_action)(job *j, const options *o, keel_error *err);

/* Loads the model as `load` says and makes a runner, but leaves the inputs alone. Call job_close afterwards, even after
 * a failure. */
keel_status job_load(job *j, const options *o, const keel_load_options *load, keel_error *err);
void job_close(job *j);

/* Loads the model and its inputs, does `action`, and closes the job. */
keel_status job_perform(const options *o, job_action action, keel_error *err);

/* `run_options` may be NULL. */
keel_status job_run(job *j, const keel_run_options *run_options, keel_error *err);

/* Returns a job that holds only copies of the inputs as they are now. */
job job_copy_inputs(const job *j);

/* Lists the inputs that a run may write to. `j` may be a copy from job_copy_inputs. */
leaves job_written_inputs(const keel_method *method, const job *j);

/* Lists the outputs of the last run. */
leaves job_outputs(const job *j);

#endif
