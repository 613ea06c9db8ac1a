/* A device clamps or ignores a bad index where PyTorch raises, and has no empty tensors. This pass makes up for both.
 * One thread at a time for a graph. */
#ifndef KEEL_BACKENDS_OFFLOAD_CHECKS_H
#define KEEL_BACKENDS_OFFLOAD_CHECKS_H

#include "backends/offload/shared_device.h"

/* Whether the device can run a node that is not an input or a constant. The caller must have entered the device. */
bool device_takes(const shared_device *d, ir_value node);

/* Adds a check for each of the device's nodes that can fail. The device reduces all that is checked to a few numbers,
 * and the CPU tests those. Empty values become literals, and are dropped where they make no difference. As for any
 * pass, the graph is still valid after a failure. */
KEEL_MUST_CHECK keel_status pass_add_checks(const shared_device *d, ir_graph *graph, keel_error *err);

/* Whether a node is the CPU's half of a check, which does not count as a fallback. */
bool is_cpu_check(ir_value node);

#endif
