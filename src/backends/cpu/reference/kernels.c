#include "backends/cpu/reference/kernels.h"

#include <math.h>

#include "backends/cpu/movement/kernels.h"

#define CYCLES_PER_ELEMENT 2

const cpu_kernel *cpu_reference_kernel(ir_op op) {
    static const cpu_kernel *const kernels[IR_OP_COUNT] = {
        [IR_BITCAST] = &reference_bitcast_kernel,
        [IR_MAP] = &reference_map_kernel,
        [IR_IOTA] = &reference_iota_kernel,
        [IR_RANDOM] = &reference_random_kernel,
        [IR_CONCAT] = &reference_concat_kernel,
        [IR_UPDATE] = &reference_update_kernel,
        [IR_GATHER] = &reference_gather_kernel,
        [IR_SCATTER] = &reference_scatter_kernel,
        [IR_REDUCE] = &reference_reduce_kernel,
        [IR_MOMENTS] = &reference_moments_kernel,
        [IR_ARG_REDUCE] = &reference_arg_reduce_kernel,
        [IR_SCAN] = &reference_scan_kernel,
        [IR_ARGSORT] = &reference_argsort_kernel,
        [IR_ARGSELECT] = &argselect_kernel,
        [IR_DENSE_RANK] = &dense_rank_kernel,
        [IR_SEARCH] = &search_kernel,
        [IR_NONZERO] = &nonzero_kernel,
        [IR_RESAMPLE] = &plain_resample_kernel,
        [IR_GRID_SAMPLE] = &plain_grid_sample_kernel,
        [IR_MATMUL] = &reference_matmul_kernel,
        [IR_GROUPED_MATMUL] = &reference_grouped_matmul_kernel,
        [IR_CONV] = &reference_conv_kernel,
        [IR_POOL] = &reference_pool_kernel,
        [IR_SOFTMAX] = &reference_softmax_kernel,
        [IR_NORM] = &reference_norm_kernel,
        [IR_ATTENTION] = &reference_attention_kernel,
        [IR_EMBEDDING_BAG] = &reference_embedding_bag_kernel,
        [IR_RECURRENT] = &reference_recurrent_kernel,
        [IR_DEQUANTIZE] = &reference_dequantize_kernel,
        [IR_NMS] = &reference_nms_kernel,
        [IR_ROI_POOL] = &reference_roi_pool_kernel,
        [IR_COMPLEX_MAP] = &reference_complex_map_kernel,
        [IR_COMPLEX_SCAN] = &reference_complex_scan_kernel,
        [IR_FFT] = &reference_fft_kernel,
        [IR_LINALG] = &reference_linalg_kernel,
        [IR_CALL] = &reference_call_kernel,
        [IR_ASSERT] = &reference_assert_kernel,
    };
    return kernels[op];
}

bool reference_accept(const cpu_site *site, cpu_layout_request *request) {
    (void)site;
    (void)request;
    return true;
}

bool reference_follow_inputs(const cpu_site *site, cpu_layout_request *request) {
    int64_t largest = 0;
    for (int i = 0; i < site->input_count; i++) {
        const tensor_layout *layout = &site->inputs[i].layout;
        if (layout_distinct_count(layout) <= largest) continue;
        largest = layout_distinct_count(layout);
        request->output_order = layout_order(layout);
    }
    return true;
}

bool reference_keep(region *memory, const void *params, size_t bytes, cpu_prepared *out) {
    out->params = region_copy(memory, params, bytes);
    return out->params != NULL;
}

work reference_work(const cpu_site *site, range_task task, int64_t units, double elements, int64_t scratch_scalars) {
    double cycles = CYCLES_PER_ELEMENT * (double)units * fmax(elements, 1);
    return work_make(task, units, cycles, (size_t)scratch_scalars * sizeof(scalar), site->threads);
}

bool reference_keep_work(region *memory, const void *params, size_t bytes, cpu_prepared *out) {
    out->scratch_bytes = ((const work *)params)->scratch_bytes;
    return reference_keep(memory, params, bytes, out);
}
