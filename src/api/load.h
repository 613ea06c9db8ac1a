/* Loading for Keel's own tools, which also look at models that cannot run. Safe from any thread. */
#ifndef KEEL_API_LOAD_H
#define KEEL_API_LOAD_H

#include "exec/model.h"

/* As keel_model_load, but a model with gaps loads too. Such a model may only be described, and freed. */
KEEL_MUST_CHECK keel_status load_with_gaps(const char *path, const keel_load_options *options, keel_model **out,
                                           keel_error *err);

#endif
