#include "backends/cpu/vector/bag.h"

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/vector/kernels.h"
#include "ir/quantization.h"

static int64_t group_size(const cpu_site *site) {
    const cpu_operand *codes = &site->inputs[BAG_TABLE];
    return code_count(codes->dtype, codes->layout.shape.dims[1]) / site->inputs[BAG_SCALES].layout.shape.dims[1];
}

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    const tensor_layout *table = &site->inputs[BAG_TABLE].layout;
    if (site->output.dtype != KEEL_FLOAT32 || (table->shape.dims[1] > 1 && table->strides[1] != 1)) return false;
    bool has_codes = reference_has_input(site, BAG_SCALES);
    if (has_codes && (group_size(site) & (group_size(site) - 1)) != 0) return false;
    for (int i = has_codes ? BAG_TABLE : BAG_INDICES; i <= BAG_SCALES; i++) {
        if (!reference_has_input(site, i)) continue;
        request->inputs[i].relayout = !layout_is_dense(&site->inputs[i].layout, NULL);
        request->inputs[i].order = order_row_major();
    }
    return true;
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    bag_params *p = REGION_NEW(memory, bag_params, 1);
    cpu_prepared reference = {0};
    if (!p || !reference_embedding_bag_kernel.prepare(site, memory, &reference)) return false;
    const tensor_layout *table = &site->inputs[BAG_TABLE].layout;
    *p = (bag_params){.attrs = *site->attrs.bag,
                      .table_dtype = site->inputs[BAG_TABLE].dtype,
                      .rows = table->shape.dims[0],
                      .width = site->output.layout.shape.dims[1],
                      .row_stride = table->strides[0],
                      .index_count = site->inputs[BAG_INDICES].layout.shape.dims[0],
                      .reference_params = reference.params};
    if (reference_has_input(site, BAG_WEIGHTS)) p->weight_dtype = site->inputs[BAG_WEIGHTS].dtype;
    if (reference_has_input(site, BAG_SCALES)) {
        p->groups = site->inputs[BAG_SCALES].layout.shape.dims[1];
        p->group_shift = __builtin_ctzll((uint64_t)group_size(site));
    }

    /* Rows mostly come from beyond the caches. */
    double cost = 2 * (double)p->index_count * (double)(p->width + 16);
    p->work = work_make(*ISA_SELECT(bag_task, site->isa), site->output.layout.shape.dims[0], CYCLES_PER_ADDITION * cost,
                        0, site->threads);
    out->params = p;
    out->scratch_bytes = reference.scratch_bytes;
    return true;
}

static keel_status run(const cpu_call *call) {
    if (work_run(call) == KEEL_OK) return KEEL_OK;
    cpu_call again = *call;
    again.params = ((const bag_params *)call->params)->reference_params;
    return reference_embedding_bag_kernel.run(&again);
}

const cpu_kernel vector_bag_kernel = {"embedding bag", IR_EMBEDDING_BAG, choose, prepare, run, NULL};
