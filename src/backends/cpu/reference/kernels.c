#include "backends/cpu/reference/kernels.h"

#include <math.h>

/* The elements that make a task worth another thread's while. */
#define TASK_COST 16384.0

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
        [IR_ARG_REDUCE] = &reference_arg_reduce_kernel,
        [IR_SCAN] = &reference_scan_kernel,
        [IR_ARGSORT] = &reference_argsort_kernel,
        [IR_MATMUL] = &reference_matmul_kernel,
        [IR_CONV] = &reference_conv_kernel,
        [IR_POOL] = &reference_pool_kernel,
        [IR_SOFTMAX] = &reference_softmax_kernel,
        [IR_NORM] = &reference_norm_kernel,
        [IR_ATTENTION] = &reference_attention_kernel,
        [IR_EMBEDDING_BAG] = &reference_embedding_bag_kernel,
        [IR_ASSERT] = &reference_assert_kernel,
    };
    return kernels[op];
}

bool reference_accept(const cpu_site *site, cpu_wishes *wishes) {
    (void)site;
    (void)wishes;
    return true;
}

bool reference_follow_inputs(const cpu_site *site, cpu_wishes *wishes) {
    int64_t largest = 0;
    for (int i = 0; i < site->input_count; i++) {
        const tensor_layout *layout = &site->inputs[i].layout;
        if (layout_distinct_count(layout) <= largest) continue;
        largest = layout_distinct_count(layout);
        wishes->output_order = layout_order(layout);
    }
    return true;
}

bool reference_keep(region *memory, const void *params, size_t bytes, cpu_prepared *out) {
    out->params = region_copy(memory, params, bytes);
    return out->params != NULL;
}

static size_t slot_bytes(const workload *work) {
    return align_up((size_t)work->scratch_scalars * sizeof(scalar), TENSOR_ALIGNMENT);
}

static int64_t items_per_task(const workload *work) { return (int64_t)ceil(TASK_COST / fmax(work->item_cost, 1)); }
static int64_t task_count(const workload *work) { return ceil_div(work->items, items_per_task(work)); }

bool workload_keep(const cpu_site *site, region *memory, const void *params, size_t bytes, cpu_prepared *out) {
    const workload *work = params;
    int64_t tasks = task_count(work);
    out->scratch_bytes = slot_bytes(work) * (size_t)(tasks > 1 ? site->threads : tasks);
    return reference_keep(memory, params, bytes, out);
}

typedef struct workload_progress {
    const cpu_call *call;
    int64_t items_per_task;
    atomic_bool failed;
} workload_progress;

static void run_task(void *context, int64_t index, int slot) {
    workload_progress *progress = context;
    const cpu_call *call = progress->call;
    const workload *work = call->params;
    int64_t first = index * progress->items_per_task;
    int64_t end = min_i64(first + progress->items_per_task, work->items);
    void *scratch = work->scratch_scalars > 0 ? (char *)call->scratch + (size_t)slot * slot_bytes(work) : NULL;
    if (!work->task(call, first, end, scratch)) atomic_store(&progress->failed, true);
}

keel_status workload_run(const cpu_call *call) {
    const workload *work = call->params;
    workload_progress progress = {.call = call, .items_per_task = items_per_task(work)};
    int64_t tasks = task_count(work);
    if (tasks == 1) run_task(&progress, 0, 0);
    if (tasks > 1) team_run(call->team, tasks, run_task, &progress);
    return atomic_load(&progress.failed) ? KEEL_ERROR_VALUE : KEEL_OK;
}
