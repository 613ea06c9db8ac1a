/* The CPU back end. Opening it reads KEEL_ISA, which may name a lower instruction set than the processor's best. Safe
 * from any thread. */
#ifndef KEEL_BACKENDS_CPU_BACKEND_H
#define KEEL_BACKENDS_CPU_BACKEND_H

#include "backends/backend.h"

extern const backend cpu_backend;

/* Lists NULL and then every packer that a kernel may request, so that a weight cache can name a packer by its index. */
extern const ir_packer *const cpu_packers[];
extern const size_t cpu_packer_count;

/* `argument` is what follows the colon in the device's name, or NULL. Fails with KEEL_ERROR_DEVICE. */
KEEL_MUST_CHECK keel_status cpu_open(const char *argument, device *out, keel_error *err);

/* Runs pass_fold_constants on the CPU, for a graph that will run on another device. It fixes no constant's layout. */
KEEL_MUST_CHECK keel_status cpu_fold_constants(const device *d, ir_graph *graph, const compile_options *options,
                                               constant_holds *holds, size_t *private_bytes, keel_error *err);

#endif
