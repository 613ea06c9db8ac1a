/* A loaded module with its methods, its device, its plans and its spare runners. Safe from any thread once started. */
#ifndef KEEL_EXEC_MODEL_H
#define KEEL_EXEC_MODEL_H

#include "aten/user_operator.h"
#include "base/sealed_file.h"
#include "exec/budget.h"
#include "exec/method.h"
#include "exec/stage.h"

struct keel_model {
    heap heap;
    user_operators operators;
    aten_module module;
    model_method *methods; /* one for each of the module's programs */
    model_method service;  /* a script's program for reading and setting attributes */
    keel_quantized_weight *quantized_weights;
    size_t quantized_weight_count;
    executor executor;
    sealed_view cache;         /* the file that holds the weights, if they are mapped */
    const char *cache_problem; /* why a requested cache is not in use, or NULL */
    atomic_size_t users;       /* the caller's handle, and each runner that is not a spare */

    /* The thread that last received a large owned output, and how many it has received in a row. */
    atomic_uintptr_t last_receiver;
    atomic_size_t receiver_streak;

    mutex spares_lock;   /* guards the rest */
    keel_runner *spares; /* the most recently used first */
    size_t spares_lent;
};

static inline const device *model_device(const keel_model *model) { return &model->executor.options.device; }

/* Makes a model with an empty module and one user, for a reader to fill in. `options` is whole and not NULL.
 * Fails on a bad option, a device that does not open, or memory. */
KEEL_MUST_CHECK keel_status model_create(const keel_load_options *options, keel_model **out, keel_error *err);

/* Describes the methods and weights of a model whose module has been read. Fails only if memory runs out, or a
 * script's `__setstate__` fails. */
KEEL_MUST_CHECK keel_status model_start(keel_model *model, keel_error *err);

void model_retain(keel_model *model);

/* Frees the model with its last user, whether or not it was started. */
void model_release(keel_model *model);

/* As budget_reclaim, but also frees the spare runners. */
bool model_reclaim(keel_model *model, keel_status status, reclaim_state *reclaimed);

/* As keel_method_prepare. If `summary` is not NULL it gets what keel_method_plan gives, as a detached heap block. */
KEEL_MUST_CHECK keel_status method_prepare(const model_method *m, const keel_tensor *inputs, size_t input_count,
                                           keel_tensor *outputs, size_t output_count, keel_plan **summary,
                                           keel_error *err);

/* Appends the IR of the first stage for these inputs, as the back end's passes leave it. */
KEEL_MUST_CHECK keel_status method_print_ir(const model_method *m, const keel_tensor *inputs, size_t input_count,
                                            listing wanted, keel_error *err);

/* Describes the first stage of a run on these inputs, with the state that the file stores. */
stage_request first_stage_of(const model_method *m, const keel_tensor *inputs);

#endif
