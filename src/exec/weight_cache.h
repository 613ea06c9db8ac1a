/* Keeps a module's settled weights in a file, so that other processes map them and share their pages. The file is no
 * stored format. Its name and its seal cover the model's file, the build, the instruction set and the options, and one
 * that fails any check is as good as missing. Only for use during a load. */
#ifndef KEEL_EXEC_WEIGHT_CACHE_H
#define KEEL_EXEC_WEIGHT_CACHE_H

#include "base/sealed_file.h"
#include "exec/settle.h"

/* Both need the module's fingerprint. After a success, the module's storages and the executor's resident constants lie
 * in `*view`, which the caller unmaps once both are freed. After a failure nothing has changed. */

/* For a hollow module. False if the folder has nothing for it. */
KEEL_MUST_CHECK bool weight_cache_find(const char *folder, executor *e, aten_module *m, sealed_view *view);

/* For a module that has just been settled, with this outcome. Its own copies of the weights are freed. */
KEEL_MUST_CHECK keel_status weight_cache_fill(const char *folder, executor *e, aten_module *m, settling outcome,
                                              sealed_view *view, keel_error *err);

#endif
