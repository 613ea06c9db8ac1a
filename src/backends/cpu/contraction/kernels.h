/* The members of cpu_contraction_kernels and cpu_pairings. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_KERNELS_H
#define KEEL_BACKENDS_CPU_CONTRACTION_KERNELS_H

#include "backends/cpu/kernel.h"

extern const cpu_kernel matmul_kernel;
extern const cpu_kernel depthwise_conv_kernel, winograd_conv_kernel, planar_conv_kernel, direct_conv_kernel;
extern const cpu_kernel expanded_depthwise_kernel;
extern const cpu_kernel recurrent_kernel, float64_attention_kernel;
extern const cpu_kernel linalg_kernel;

#endif
