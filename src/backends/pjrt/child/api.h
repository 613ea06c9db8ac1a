/* Loading and calling a PJRT plugin. It is never unloaded. Safe from any thread. */
#ifndef KEEL_BACKENDS_PJRT_CHILD_API_H
#define KEEL_BACKENDS_PJRT_CHILD_API_H

#include "backends/pjrt/child/abi.h"
#include "base/error.h"

/* Loads and initialises a plugin, once in a process. */
KEEL_MUST_CHECK keel_status pjrt_load(const char *path, const pjrt_api **out, keel_error *err);

/* UNIMPLEMENTED from PJRT_COMPILE is KEEL_ERROR_UNSUPPORTED. */
KEEL_MUST_CHECK keel_status pjrt_call(const pjrt_api *api, pjrt_function function, void *args, keel_error *err);

/* Waits for an event, which may be NULL, and destroys it. */
KEEL_MUST_CHECK keel_status pjrt_await(const pjrt_api *api, void *event, keel_error *err);

/* NULL is ignored, and so is a failure, about which nothing could be done. */
void pjrt_destroy(const pjrt_api *api, pjrt_function function, void *object);

#endif
