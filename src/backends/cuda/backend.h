/* NVIDIA's GPUs. The argument is the GPU's number, "tf32", or both with a colon between them. */
#ifndef KEEL_BACKENDS_CUDA_BACKEND_H
#define KEEL_BACKENDS_CUDA_BACKEND_H

#include "backends/accelerator.h"

extern const accelerator cuda_accelerator;

#endif
