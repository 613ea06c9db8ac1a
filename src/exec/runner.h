/* Running a model. The contracts are those of the keel_runner functions in keel.h, with `err` never NULL. */
#ifndef KEEL_EXEC_RUNNER_H
#define KEEL_EXEC_RUNNER_H

#include "exec/model.h"
#include "exec/workspace.h"

/* A framework that runs many models in turn, as PyTorch does under torch.compile, supplies what a run otherwise takes
 * from its model and its runner. The program must keep strides. The functions are called on the run's own thread. */
typedef struct run_host {
    int threads;
    shared_arena *arena;

    /* Gives the memory for an output, once the run knows its layout, which is dense. A run that is tried again asks
     * again. */
    keel_status (*allocate)(struct run_host *host, size_t output, keel_dtype dtype, const tensor_layout *layout,
                            void **out, keel_error *err);

    /* The run calls this once for each stage that draws random numbers. */
    keel_status (*draw_seed)(struct run_host *host, uint64_t *out, keel_error *err);

    /* The call that the recorder could not take, if that is why the run failed. */
    const ir_origin *culprit;
} run_host;

typedef struct run_request {
    const model_method *method; /* of the runner's model */
    const keel_tensor *inputs;
    size_t input_count;
    keel_tensor *outputs;
    size_t output_count;
    keel_run_options options;      /* in this version's layout; a zeroed struct has the defaults */
    const step_observer *observer; /* may be NULL */
    run_host *host;                /* may be NULL. With one there are no `outputs` */

    /* The remaining fields are for a script that is called with values. The run then makes the inputs from these, and
     * there are no outputs. */
    script_action action;
    const keel_value *arguments;
    size_t argument_count;
    keel_value **result;
} run_request;

KEEL_MUST_CHECK keel_status runner_create(keel_model *model, keel_runner **out, keel_error *err);
KEEL_MUST_CHECK keel_status runner_clone(const keel_runner *original, keel_runner **out, keel_error *err);
void runner_seed(keel_runner *runner, uint64_t seed);
void runner_free(keel_runner *runner);

/* Checks every tensor in the request. An owned output's data is a detached heap block. */
KEEL_MUST_CHECK keel_status runner_run(keel_runner *runner, const run_request *request, keel_error *err);

/* As keel_method_run: runs on a spare runner, from any thread. */
KEEL_MUST_CHECK keel_status model_run(const run_request *request, keel_error *err);

#endif
