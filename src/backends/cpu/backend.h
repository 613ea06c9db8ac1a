/* The CPU back end. Opening it reads KEEL_ISA, which may name a lower instruction set than the processor's best. */
#ifndef KEEL_BACKENDS_CPU_BACKEND_H
#define KEEL_BACKENDS_CPU_BACKEND_H

#include "backends/backend.h"

extern const backend cpu_backend;

#endif
