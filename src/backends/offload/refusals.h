/* Finds the nodes behind a refusal that a device gives only when it compiles. One thread at a time for a graph. */
#ifndef KEEL_BACKENDS_OFFLOAD_REFUSALS_H
#define KEEL_BACKENDS_OFFLOAD_REFUSALS_H

#include "backends/backend.h"
#include "backends/offload/shared_device.h"

/* Compiles the suspects, which are nodes of `graph`, each on inputs of its own, and halves each group that is refused.
 * Sets `is_refused`, by id, for those that are refused alone; if none is, for them all. The caller must have entered
 * the device. */
KEEL_MUST_CHECK keel_status find_refusals(const shared_device *d, const ir_graph *graph, const compile_options *options,
                                          const ir_value *suspects, size_t count, bool *is_refused, keel_error *err);

#endif
