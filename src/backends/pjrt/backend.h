/* XLA's devices, through a PJRT plugin that runs in a child process. */
#ifndef KEEL_BACKENDS_PJRT_BACKEND_H
#define KEEL_BACKENDS_PJRT_BACKEND_H

#include "backends/accelerator.h"

extern const accelerator pjrt_accelerator;

#endif
