/* IR_GROUPED_MATMUL with a float32 result, on floats or on codes. Each group that has rows is one product on the GEMM
 * driver. How many rows it has is data, so that product is planned during the run, which allocates nothing. */
#include "ir/grouped_matmul.h"

#include <string.h>

#include "backends/cpu/contraction/widen.h"
#include "backends/cpu/quantized/kernels.h"

typedef struct grouped_params {
    code_problem problem; /* of one group, without its rows. Floats use only `right` */
    bool is_quantized, is_packed;
    int threads;
    int64_t rows, groups;
    size_t group_bytes, group_scale_bytes; /* from one group's matrix to the next */
    size_t product_scratch_bytes;
    widening left;
    packed_input codes, scales;
} grouped_params;

/* ---- Running ---- */

/* For floats, only `gemm` and `scratch_bytes` are set. */
static code_plan plan_product(const grouped_params *p, int64_t rows) {
    code_plan plan;
    code_problem codes = p->problem;
    codes.left_rows = rows;
    if (p->is_quantized && code_plan_make(&codes, p->threads, NULL, &plan)) return plan;
    gemm_problem floats = {
        .rows = rows, .left_stride = codes.left_channels, .right = codes.right, .is_packed = p->is_packed};
    plan.gemm = gemm_plan_make(&floats, p->threads);
    plan.scratch_bytes = plan.gemm.work.scratch_bytes;
    return plan;
}

/* Scratch memory is reserved for every number of rows that is a power of two. Any other number that needs more is done
 * in pieces. */
static code_plan plan_first_rows(const grouped_params *p, int64_t rows) {
    code_plan plan = plan_product(p, rows);
    if (plan.scratch_bytes <= p->product_scratch_bytes) return plan;
    int64_t power = 1;
    while (2 * power <= rows) power *= 2;
    return plan_product(p, power);
}

static keel_status multiply_group(const cpu_call *call, const code_operands *all, int64_t group, int64_t row,
                                  int64_t end) {
    const grouped_params *p = call->params;
    while (row < end) {
        code_plan plan = plan_first_rows(p, end - row);
        code_operands own = {.left = (const float *)all->left + row * p->problem.left_channels,
                             .codes = (const char *)all->codes + (size_t)group * p->group_bytes,
                             .target = target_at(&all->target, row, 0)};
        if (p->is_quantized) {
            own.scales = (const char *)all->scales + (size_t)group * p->group_scale_bytes;
            KEEL_TRY(code_product_run(&plan, &own, call));
        } else {
            gemm_run(&plan.gemm, &(gemm_operands){.left = own.left, .right = own.codes, .target = own.target}, call);
        }
        row += plan.gemm.problem.rows;
    }
    return KEEL_OK;
}

static keel_status run(const cpu_call *call) {
    static const epilogue nothing = {0};
    const grouped_params *p = call->params;
    int64_t columns = p->problem.right.columns.size, row = 0;
    code_operands all = {.left = widened_input(&p->left, call),
                         .codes = packed_input_read(&p->codes, call),
                         .scales = packed_input_read(&p->scales, call),
                         .target = {.out = call->output, .stride = columns, .program = &nothing}};

    /* Most of these products are followed by another group, so they must not prefetch the next step's weights. */
    cpu_call own = *call;
    own.upcoming_weights = NULL;
    const int64_t *ends = call->inputs[IR_GROUP_ENDS];
    for (int64_t group = 0; group < p->groups; group++) {
        int64_t end = min_i64(max_i64(ends[group], row), p->rows);
        KEEL_TRY(multiply_group(&own, &all, group, row, end));
        row = end;
    }
    memset(all.target.out + row * columns, 0, (size_t)((p->rows - row) * columns) * sizeof(float));
    return KEEL_OK;
}

/* ---- Planning ---- */

static bool is_quantized(const cpu_site *site) { return site->inputs[IR_GROUP_SCALES].dtype != KEEL_NO_DTYPE; }

/* Returns the format of the weights, the codes or the scales, with a group of panels for each matrix. */
static panel_format format_of(const cpu_site *site, int input) {
    const cpu_operand *operand = &site->inputs[input];
    const int64_t *sizes = operand->layout.shape.dims, *strides = operand->layout.strides;
    int64_t groups = site->inputs[IR_GROUP_ENDS].layout.shape.dims[0], columns = site->output.layout.shape.dims[1];
    panel_format format = {.taps.size = 1, .depth = {sizes[1], strides[1]}};
    if (is_quantized(site)) {
        format.groups = (panel_axis){groups, columns * strides[0]};
        format.columns = (panel_axis){columns, strides[0]};
        code_format_complete(&format, operand->dtype, site->isa);
    } else {
        format.groups = (panel_axis){groups, strides[0]};
        format.columns = (panel_axis){columns, strides[2]};
        panel_format_complete(&format, operand->dtype, site->isa);
    }
    return format;
}

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    if (site->output.dtype != KEEL_FLOAT32) return false;
    const cpu_input_request row_major = {.relayout = true, .order = order_row_major()};
    request->inputs[IR_LEFT] = request->inputs[IR_GROUP_ENDS] = row_major;
    const int packed_inputs[] = {IR_RIGHT, IR_GROUP_SCALES};
    for (int i = 0; i < (is_quantized(site) ? 2 : 1); i++) {
        int input = packed_inputs[i];
        panel_format format = format_of(site, input);
        if (operand_packs_whole(&site->inputs[input])) {
            request->inputs[input].packing = panel_packing(&format);
        } else if (format.columns.stride != 1 && format.depth.stride != 1) {
            request->inputs[input] = row_major;
        }
    }
    return true;
}

static size_t bytes_of_group(panel_format format) { return panel_format_bytes(&format) / (size_t)format.groups.size; }

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    grouped_params *p = REGION_NEW(memory, grouped_params, 1);
    if (!p) return false;
    const cpu_operand *left = &site->inputs[IR_LEFT], *scales = &site->inputs[IR_GROUP_SCALES];
    panel_format format = format_of(site, IR_RIGHT);
    p->is_quantized = is_quantized(site);
    p->is_packed = p->is_quantized || site->inputs[IR_RIGHT].packing.packer != NULL;
    p->threads = site->threads;
    p->rows = left->layout.shape.dims[0];
    p->groups = format.groups.size;
    p->group_bytes =
        p->is_packed ? bytes_of_group(format) : (size_t)format.groups.stride * keel_dtype_size(format.dtype);
    p->problem = (code_problem){.right = format,
                                .groups = p->is_quantized ? scales->layout.shape.dims[1] : 0,
                                .scale_dtype = scales->dtype,
                                .left_dtype = KEEL_FLOAT32,
                                .left_channels = left->layout.shape.dims[1],
                                .rounds_left = true,
                                .is_rotated = site->attrs.dequantize->is_rotated != 0};
    p->problem.right.groups = (panel_axis){1, 1};

    for (int64_t rows = 1; rows < 2 * p->rows; rows *= 2) {
        size_t bytes = plan_product(p, min_i64(rows, p->rows)).scratch_bytes;
        p->product_scratch_bytes = max_size(p->product_scratch_bytes, bytes);
    }
    reserve_scratch(out, p->product_scratch_bytes);
    p->left = widening_prepare(site, IR_LEFT, out);
    p->codes = packed_input_prepare(site, IR_RIGHT, p->is_quantized ? &format : NULL, out);
    if (p->is_quantized) {
        format = format_of(site, IR_GROUP_SCALES);
        p->scales = packed_input_prepare(site, IR_GROUP_SCALES, &format, out);
        p->group_scale_bytes = bytes_of_group(format);
        out->name = site->inputs[IR_RIGHT].dtype == KEEL_UINT8 ? "grouped_matmul_int4" : "grouped_matmul_int8";
    }
    out->params = p;
    return true;
}

static bool reads_packing(const cpu_site *site, int input, const ir_packing *packing) {
    if (input != IR_RIGHT && input != IR_GROUP_SCALES) return false;
    panel_format format = format_of(site, input);
    ir_packing own = panel_packing(&format);
    return packings_equal(&own, packing);
}

const cpu_kernel grouped_matmul_kernel = {"grouped_matmul", IR_GROUPED_MATMUL, choose, prepare, run, reads_packing};
