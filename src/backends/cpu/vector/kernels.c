#include "backends/cpu/vector/kernels.h"

#include "backends/cpu/movement/kernels.h"

const cpu_kernel *const cpu_vector_kernels[] = {
    &vector_copy_kernel,        &vector_map_kernel,
    &vector_concat_kernel,      &vector_gather_kernel,
    &vector_reduce_kernel,      &vector_arg_reduce_kernel,
    &vector_softmax_kernel,     &vector_norm_kernel,
    &vector_moments_kernel,     &vector_pool_kernel,
    &vector_bag_kernel,         &vector_attention_kernel,
    &vector_fft_kernel,         &vector_complex_product_kernel,
    &vector_nms_kernel,         &vector_roi_align_kernel,
    &vector_update_kernel,      &vector_scatter_kernel,
    &radix_sort_kernel,         &vector_resample_kernel,
    &vector_grid_sample_kernel, NULL,
};

axis_order dominant_order(const cpu_operand *inputs, int count) {
    axis_order order = order_row_major();
    int64_t best = 0;
    for (int i = 0; i < count; i++) {
        int64_t weight = 2 * layout_distinct_count(&inputs[i].layout) + !inputs[i].packable;
        if (weight <= best) continue;
        best = weight;
        order = layout_order(&inputs[i].layout);
    }
    return order;
}
