#include "backends/cpu/vector/kernels.h"

#include "backends/cpu/movement/kernels.h"
#include "backends/cpu/vector/loop.h"

/* From this size on, transposing an input by tiles first beats reading it across its rows. */
#define WORTH_TRANSPOSING 2048

const cpu_kernel *const cpu_vector_kernels[] = {
    &vector_copy_kernel,    &vector_map_kernel,        &vector_concat_kernel,      &vector_gather_kernel,
    &vector_reduce_kernel,  &vector_arg_reduce_kernel, &vector_scan_kernel,        &vector_random_kernel,
    &vector_softmax_kernel, &vector_norm_kernel,       &vector_moments_kernel,     &vector_pool_kernel,
    &vector_bag_kernel,     &vector_attention_kernel,  &vector_fft_kernel,         &vector_complex_product_kernel,
    &vector_nms_kernel,     &vector_roi_align_kernel,  &vector_update_kernel,      &vector_scatter_kernel,
    &radix_sort_kernel,     &vector_resample_kernel,   &vector_grid_sample_kernel, NULL,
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

static bool is_transposed(const tensor_layout *layout, const axis_order *order) {
    const tensor_layout *layouts[] = {layout};
    loop_nest nest = loop_make(layouts, 1, order, LOOP_ALL_AXES);
    if (loop_count(&nest) < WORTH_TRANSPOSING || loop_pop(&nest).strides[0] <= 1) return false;
    bool has_unit_stride = false;
    for (int a = 0; a < nest.rank; a++) has_unit_stride |= nest.axes[a].strides[0] == 1;
    return has_unit_stride;
}

void request_common_order(const cpu_site *site, axis_order order, cpu_layout_request *request) {
    request->output_order = order;
    for (int i = 0; i < site->input_count; i++) {
        bool needs_copy = is_transposed(&site->inputs[i].layout, &order);
        request->inputs[i] = (cpu_input_request){.relayout = needs_copy, .keeps_broadcast = true, .order = order};
    }
}
