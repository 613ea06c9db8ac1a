/* Finding, loading and calling a PJRT plugin. A plugin is never unloaded, since it leaves threads behind. */
#ifndef KEEL_BACKENDS_PJRT_PLUGIN_H
#define KEEL_BACKENDS_PJRT_PLUGIN_H

#include "backends/pjrt/abi.h"
#include "base/packages.h"

/* `name` is a path, a library's file name, or "cpu", "cuda" or "tpu". It loads nothing, and refuses libtpu where
 * loading would have it wait for a cloud's metadata server. Safe from any thread. */
KEEL_MUST_CHECK keel_status pjrt_locate(const char *name, package_path *out, keel_error *err);

/* Loads and initialises a plugin, unless that has been done. Calls must not overlap. */
KEEL_MUST_CHECK keel_status pjrt_load(const char *path, const pjrt_api **out, keel_error *err);

/* The rest is safe from any thread. UNIMPLEMENTED from PJRT_COMPILE is KEEL_ERROR_UNSUPPORTED. */
KEEL_MUST_CHECK keel_status pjrt_call(const pjrt_api *api, pjrt_function function, void *args, keel_error *err);

/* Waits for an event, which may be NULL, and destroys it. */
KEEL_MUST_CHECK keel_status pjrt_await(const pjrt_api *api, void *event, keel_error *err);

/* NULL is ignored, and so is a failure, about which nothing could be done. */
void pjrt_destroy(const pjrt_api *api, pjrt_function function, void *object);

#endif
