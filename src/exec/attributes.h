/* Reads and sets a script's attributes by name, and calls its `__setstate__`. Each of these is a run of the script's
 * `service` program, so a failure undoes it. One thread at a time for a runner. */
#ifndef KEEL_EXEC_ATTRIBUTES_H
#define KEEL_EXEC_ATTRIBUTES_H

#include "base/error.h"

/* As keel_runner_get_attribute. */
KEEL_MUST_CHECK keel_status attributes_get(keel_runner *runner, const char *name, keel_value **out, keel_error *err);

/* As keel_runner_set_attributes, from `values`, or from `tensors` if that is NULL. */
KEEL_MUST_CHECK keel_status attributes_set(keel_runner *runner, const char *const *names, const keel_value *values,
                                           const keel_tensor *tensors, size_t count, keel_error *err);

/* Calls each `__setstate__`, and stores the attributes that they set in the module. Call it only during a load, before
 * settling. */
KEEL_MUST_CHECK keel_status attributes_restore(keel_model *model, keel_error *err);

#endif
