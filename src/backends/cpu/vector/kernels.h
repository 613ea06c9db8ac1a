/* The members of cpu_vector_kernels. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_KERNELS_H
#define KEEL_BACKENDS_CPU_VECTOR_KERNELS_H

#include "backends/cpu/kernel.h"

extern const cpu_kernel vector_map_kernel;
extern const cpu_kernel vector_reduce_kernel, vector_arg_reduce_kernel, vector_softmax_kernel, vector_norm_kernel;
extern const cpu_kernel vector_moments_kernel, vector_pool_kernel, vector_bag_kernel, vector_attention_kernel;
extern const cpu_kernel vector_nms_kernel, vector_roi_align_kernel;
extern const cpu_kernel vector_fft_kernel, vector_complex_product_kernel, vector_scan_kernel, vector_random_kernel;

/* Returns the axis order of the input that has the most distinct elements, preferring one that is not a constant. An
 * output in this order keeps a channels-last network channels-last. */
axis_order dominant_order(const cpu_operand *inputs, int count);

/* Asks for an output in `order`, and for a copy in that order of each large input whose own order conflicts with it. */
void request_common_order(const cpu_site *site, axis_order order, cpu_layout_request *request);

#endif
