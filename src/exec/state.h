/* A runner's one copy of the state, which all its methods read and write. One thread at a time. */
#ifndef KEEL_EXEC_STATE_H
#define KEEL_EXEC_STATE_H

#include "base/cancellation.h"

/* Gives a runner room for the state, with no contents yet. Returns false if memory runs out. Call state_free either
 * way. */
KEEL_MUST_CHECK bool state_allocate(keel_runner *runner);

/* These two do nothing to a runner that was never given room. */
void state_free(keel_runner *runner);
void state_reset(keel_runner *runner);

/* Copies the state of another runner of the same model. */
KEEL_MUST_CHECK keel_status state_copy(keel_runner *runner, const keel_runner *original, keel_error *err);

/* Brings to the host whatever is only on an accelerator, so that reading the state has nothing to wait for. */
KEEL_MUST_CHECK keel_status state_fetch(keel_runner *runner, cancellation cancel, keel_error *err);

/* As keel_runner_get_state and keel_runner_set_state, with no pointer NULL. */
KEEL_MUST_CHECK keel_status state_get(keel_runner *runner, const char *name, keel_tensor *out, keel_error *err);
KEEL_MUST_CHECK keel_status state_set(keel_runner *runner, const char *const *names, const keel_tensor *values,
                                      size_t count, keel_error *err);

#endif
