/* NVIDIA's GPUs. docs/devices.md describes the argument. */
#ifndef KEEL_BACKENDS_CUDA_BACKEND_H
#define KEEL_BACKENDS_CUDA_BACKEND_H

#include "backends/accelerator.h"

extern const accelerator cuda_accelerator;

#endif
