/* Keeps a module's settled weights in a file, so that other processes map them and share their pages. The file's format
 * is private to one build. Its name and its checksum cover the model's file, the build, the instruction set and the
 * options, and one that fails any check is treated as missing. Only for use during a load. */
#ifndef KEEL_EXEC_WEIGHT_CACHE_H
#define KEEL_EXEC_WEIGHT_CACHE_H

#include "base/sealed_file.h"
#include "exec/settle.h"

/* Both functions need the module's fingerprint. After a success, the module's storages and the executor's resident
 * constants lie in `*view`, which the caller unmaps once both are freed. After a failure nothing has changed. */

/* Maps the weights of a module that was read without them. Returns false if the folder has no file for it. */
KEEL_MUST_CHECK bool weight_cache_find(const char *folder, executor *e, aten_module *m, sealed_view *view);

/* Writes and maps the file for a module that settle_weights has just left with this outcome. The module's own copies of
 * the weights are freed. */
KEEL_MUST_CHECK keel_status weight_cache_fill(const char *folder, executor *e, aten_module *m, settling outcome,
                                              sealed_view *view, keel_error *err);

#endif
