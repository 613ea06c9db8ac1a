/* From the IR to StableHLO text. One thread at a time for a graph. */
#ifndef KEEL_BACKENDS_STABLEHLO_EMIT_H
#define KEEL_BACKENDS_STABLEHLO_EMIT_H

#include "backends/backend.h"

/* Whether stablehlo_emit can express a node with PyTorch's meaning. */
bool stablehlo_supports(const ir_node *node);

/* Appends a module for a graph that has the form of a device_graph's, and rewrites the graph on the way.
 *
 * @main takes the inputs that still have a node, in order, and gives every result. All are flattened to rank 1, so no
 * layout needs to be agreed on. An input that is read and overwritten is donated to its result. */
KEEL_MUST_CHECK keel_status stablehlo_emit(ir_graph *graph, text *out, keel_error *err);

/* Appends a module for each part of a whole graph that a PJRT device would be given. It loads no plugin. `cpu` is an
 * open CPU, which folds the constants. Needs the lock that guards them. */
KEEL_MUST_CHECK keel_status stablehlo_print(const device *cpu, ir_graph *graph, const compile_options *options,
                                            text *out, keel_error *err);

#endif
