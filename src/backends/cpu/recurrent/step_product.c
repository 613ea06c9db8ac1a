#include "backends/cpu/recurrent/step_product.h"

#include "backends/cpu/work.h"

/* Packing takes about as long as a few steps do. */
#define MIN_STEPS_TO_PACK 8

/* `operands` has room for IR_EPILOGUE_END, and must last as long as the result. */
static cpu_site matmul_site(product_site site, int64_t rows, cpu_operand *operands) {
    const cpu_operand *weight = &site.layer->inputs[site.input];
    const int64_t *sizes = weight->layout.shape.dims;
    keel_dtype dtype = site.layer->output.dtype;
    for (int i = 0; i < IR_EPILOGUE_END; i++) operands[i] = (cpu_operand){0};
    operands[IR_LEFT] = (cpu_operand){.dtype = dtype, .layout = layout_dense(&SHAPE(rows, sizes[0]), NULL)};
    operands[IR_RIGHT] = *weight;
    return (cpu_site){.op = IR_MATMUL,
                      .inputs = operands,
                      .input_count = IR_EPILOGUE_END,
                      .output = {.dtype = dtype, .layout = layout_dense(&SHAPE(rows, sizes[1]), NULL)},
                      .isa = site.layer->isa,
                      .threads = 1,
                      .is_recurrent_step = true};
}

static cpu_input_request request_for_weight(product_site site, bool is_packable) {
    cpu_operand operands[IR_EPILOGUE_END];
    cpu_site matmul = matmul_site(site, 1, operands);
    operands[IR_RIGHT].packable = is_packable;
    cpu_input_request requests[IR_EPILOGUE_END] = {0};
    (void)site.matmul->choose(&matmul, &(cpu_layout_request){requests, order_row_major()});
    return requests[IR_RIGHT];
}

cpu_input_request step_product_request(product_site site) {
    return request_for_weight(site, site.layer->inputs[site.input].packable);
}

bool step_product_reads_packing(product_site site, const ir_packing *packing) {
    cpu_operand operands[IR_EPILOGUE_END];
    cpu_site matmul = matmul_site(site, 1, operands);
    return site.matmul->reads_packing(&matmul, IR_RIGHT, packing);
}

step_weight step_weight_prepare(product_site site) {
    int64_t steps = site.layer->output.layout.shape.dims[0];
    if (site.layer->inputs[site.input].packing.packer || steps < MIN_STEPS_TO_PACK) return (step_weight){0};
    return (step_weight){request_for_weight(site, true).packing};
}

void step_weight_reserve(step_weight *weight, cpu_prepared *layer) {
    const ir_packer *packer = weight->packing.packer;
    if (packer) weight->offset = reserve_scratch(layer, packer->packed_bytes(&weight->packing));
}

void step_weight_pack(const step_weight *weight, int input, const cpu_call *layer) {
    const ir_packer *packer = weight->packing.packer;
    if (packer) packer->pack(&weight->packing, layer->inputs[input], (char *)layer->scratch + weight->offset);
}

const void *step_weight_data(const step_weight *weight, int input, const cpu_call *layer) {
    return weight->packing.packer ? (char *)layer->scratch + weight->offset : layer->inputs[input];
}

bool step_product_prepare(product_site site, const step_weight *weight, int64_t rows, int threads, region *memory,
                          cpu_prepared *out) {
    cpu_operand operands[IR_EPILOGUE_END];
    cpu_site matmul = matmul_site(site, rows, operands);
    matmul.threads = threads;
    if (weight->packing.packer) operands[IR_RIGHT].packing = weight->packing;
    return site.matmul->prepare(&matmul, memory, out);
}
