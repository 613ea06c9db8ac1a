/* The reference kernels, and what they share. They are the oracle for the tuned kernels, and the only path for
 * integers, float64 and the rare primitives. They compute in double or int64, and no result depends on the thread
 * count. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_KERNELS_H
#define KEEL_BACKENDS_CPU_REFERENCE_KERNELS_H

#include "backends/cpu/reference/sequence.h"
#include "backends/cpu/work.h"

extern const cpu_kernel reference_bitcast_kernel;
extern const cpu_kernel reference_map_kernel;
extern const cpu_kernel reference_iota_kernel;
extern const cpu_kernel reference_random_kernel;
extern const cpu_kernel reference_concat_kernel;
extern const cpu_kernel reference_update_kernel;
extern const cpu_kernel reference_gather_kernel;
extern const cpu_kernel reference_scatter_kernel;
extern const cpu_kernel reference_reduce_kernel;
extern const cpu_kernel reference_moments_kernel;
extern const cpu_kernel reference_arg_reduce_kernel;
extern const cpu_kernel reference_scan_kernel;
extern const cpu_kernel reference_argsort_kernel;
extern const cpu_kernel reference_matmul_kernel;
extern const cpu_kernel reference_grouped_matmul_kernel;
extern const cpu_kernel reference_conv_kernel;
extern const cpu_kernel reference_pool_kernel;
extern const cpu_kernel reference_softmax_kernel;
extern const cpu_kernel reference_norm_kernel;
extern const cpu_kernel reference_attention_kernel;
extern const cpu_kernel reference_embedding_bag_kernel;
extern const cpu_kernel reference_recurrent_kernel;
extern const cpu_kernel reference_dequantize_kernel;
extern const cpu_kernel reference_nms_kernel;
extern const cpu_kernel reference_roi_pool_kernel;
extern const cpu_kernel reference_complex_map_kernel;
extern const cpu_kernel reference_complex_scan_kernel;
extern const cpu_kernel reference_fft_kernel;
extern const cpu_kernel reference_linalg_kernel;
extern const cpu_kernel reference_call_kernel;
extern const cpu_kernel reference_assert_kernel;

/* IR_NMS takes quadratic time, so its kernels check for cancellation this often. */
#define NMS_BOXES_PER_POLL 256

static inline bool reference_has_input(const cpu_site *site, int input) {
    return input < site->input_count && site->inputs[input].dtype != KEEL_NO_DTYPE;
}

/* The `choose` of a kernel that takes every site as it is. */
bool reference_accept(const cpu_site *site, cpu_layout_request *request);

/* The `choose` of a kernel whose output has its inputs' rank: it lies in memory as the largest of them does. */
bool reference_follow_inputs(const cpu_site *site, cpu_layout_request *request);

/* Copies a kernel's parameters into the plan. False if memory runs out. */
KEEL_MUST_CHECK bool reference_keep(region *memory, const void *params, size_t bytes, cpu_prepared *out);

/* Plans the work for `units` that each touch about `elements`, with `scratch_scalars` of scratch memory for each
 * thread. */
work reference_work(const cpu_site *site, range_task task, int64_t units, double elements, int64_t scratch_scalars);

/* As reference_keep, for parameters that start with their work. It reserves the scratch memory too. */
KEEL_MUST_CHECK bool reference_keep_work(region *memory, const void *params, size_t bytes, cpu_prepared *out);

#endif
