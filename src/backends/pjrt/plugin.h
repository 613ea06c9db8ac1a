/* Reads a PJRT device's name, and finds its plugin and the program that will load it. Safe from any thread. */
#ifndef KEEL_BACKENDS_PJRT_PLUGIN_H
#define KEEL_BACKENDS_PJRT_PLUGIN_H

#include "backends/pjrt/protocol.h"
#include "base/child.h"

/* `name` is "<plugin>[:N][:tf32]", where the plugin is a path, a library's file name, or "cpu", "cuda" or "tpu". It
 * fills in the request fields of `out`, with a path that does not depend on the working folder, and loads nothing. */
KEEL_MUST_CHECK keel_status pjrt_locate(const char *name, pjrt_opening *out, bool *allows_tf32, keel_error *err);

/* Refuses libtpu where loading it would have it query a cloud's metadata server. */
KEEL_MUST_CHECK keel_status pjrt_guard_libtpu(const char *path, keel_error *err);

/* `out` may point into `path`. */
KEEL_MUST_CHECK keel_status pjrt_find_program(package_path *path, child_program *out, keel_error *err);

#endif
