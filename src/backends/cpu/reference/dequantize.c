/* IR_DEQUANTIZE. */
#include "backends/cpu/quantized/weight_codes.h"
#include "backends/cpu/reference/kernels.h"

typedef struct dequantize_params {
    work work; /* split over rows */
    code_format format;
    int64_t row_bytes, groups;
} dequantize_params;

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    for (int i = 0; i < site->input_count; i++)
        request->inputs[i] = (cpu_input_request){.relayout = true, .order = order_row_major()};
    return true;
}

static bool dequantize_rows(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const dequantize_params *p = call->params;
    const uint16_t *scales = call->inputs[1];
    for (int64_t row = begin; row < end; row++) {
        const char *codes = (const char *)call->inputs[0] + row * p->row_bytes;
        int64_t depth = p->format.depth, first = row * depth;
        if (scales) {
            dequantize_row(&p->format, codes, scales + row * p->groups, (float *)call->output + first);
            continue;
        }
        for (int64_t i = 0; i < depth; i++) ((int8_t *)call->output)[first + i] = (int8_t)code_at(codes, KEEL_UINT8, i);
    }
    return true;
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    const cpu_operand *codes = &site->inputs[0];
    const tensor_shape *shape = &site->output.layout.shape;
    dequantize_params p = {.row_bytes = codes->layout.shape.dims[1],
                           .groups = reference_has_input(site, 1) ? site->inputs[1].layout.shape.dims[1] : 1};
    p.format = (code_format){codes->dtype, shape->dims[1], code_count(codes->dtype, p.row_bytes) / p.groups,
                             site->attrs.dequantize->is_rotated != 0};
    p.work = reference_work(site, dequantize_rows, shape->dims[0], (double)shape->dims[1], 0);
    return reference_keep_work(memory, &p, sizeof p, out);
}

const cpu_kernel reference_dequantize_kernel = {"dequantize", IR_DEQUANTIZE, choose, prepare, work_run, NULL};
