/* The arguments and the result of a script that is called with values. One thread at a time for a runner. */
#ifndef KEEL_EXEC_VALUES_H
#define KEEL_EXEC_VALUES_H

#include "exec/runner.h"

/* Checks the request's arguments, and makes their tensors its inputs. `ports` becomes a program with one input port for
 * each tensor, and nothing else. Both last until the runner's workspace ends its run. */
KEEL_MUST_CHECK keel_status values_list_inputs(keel_runner *runner, run_request *request, program *ports,
                                               keel_error *err);

/* Makes the result of a last stage, and puts the addresses of its tensors in `outputs`. If it has set `*result`, even
 * on failure, call values_publish_result or values_discard_result afterwards. */
KEEL_MUST_CHECK keel_status values_bind_result(keel_model *model, const replay_stage *last, void **outputs,
                                               keel_value **result, keel_error *err);

/* Hands the result to the caller, who frees it with values_free. Its tensors are KEEL_TENSOR_OWNED. To keep one, the
 * caller copies its struct and zeroes the original. */
keel_value *values_publish_result(heap *memory, keel_value *result);

/* Each ignores NULL. */
void values_discard_result(heap *memory, keel_value *result);
void values_free(keel_value *result);

#endif
