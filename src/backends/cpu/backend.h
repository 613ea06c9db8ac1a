/* The CPU back end. Opening it reads KEEL_ISA, which may name a lower instruction set than the processor's best. */
#ifndef KEEL_BACKENDS_CPU_BACKEND_H
#define KEEL_BACKENDS_CPU_BACKEND_H

#include "backends/backend.h"

extern const backend cpu_backend;

/* NULL, and then each packer that a kernel may wish for, so that a cache of weights can name them by number. */
extern const ir_packer *const cpu_packers[];
extern const size_t cpu_packer_count;

/* `argument` is what follows the colon in the device's name, or NULL. Fails with KEEL_ERROR_DEVICE. */
KEEL_MUST_CHECK keel_status cpu_open(const char *argument, device *out, keel_error *err);

/* pass_fold_constants, for a graph that will run elsewhere. It fixes no constant's layout. */
KEEL_MUST_CHECK keel_status cpu_fold_constants(const device *d, ir_graph *graph, const compile_options *options,
                                               constant_holds *holds, size_t *private_bytes, keel_error *err);

#endif
