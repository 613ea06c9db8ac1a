/* IR_QUANTIZED_PRODUCT, apart from depthwise convolutions. */
#include "backends/cpu/contraction/direct_conv.h"
#include "backends/cpu/quantized/finish.h"
#include "backends/cpu/quantized/kernels.h"

static bool has_input(const cpu_site *site, int input) { return site->inputs[input].dtype != KEEL_NO_DTYPE; }

static bool is_linear(const cpu_site *site) { return site->output.layout.shape.rank == 2; }

/* False if the codes' spatial axes do not merge into one. */
static bool format_of_codes(const cpu_site *site, panel_format *out) {
    if (!conv_weight_format(site, out)) return false;
    code_format_complete(out, out->dtype, site->isa);
    return true;
}

/* An input whose channels have to be padded is copied anyway, so it may stay channels-first. */
static bool reads_planes(const cpu_site *site) {
    const tensor_layout *x = &site->inputs[IR_LEFT].layout;
    return !is_linear(site) && x->shape.dims[1] / site->attrs.conv->groups % 4 != 0 && layout_is_dense(x, NULL);
}

/* Scales with one group need no packing, because their dense form is already the packed one. */
static bool scales_need_packing(const cpu_operand *scales) {
    return scales->dtype != KEEL_NO_DTYPE && scales->layout.shape.dims[1] > 1;
}

void quantized_request_layouts(const cpu_site *site, bool stores_once, cpu_layout_request *request) {
    conv_request_channels_last(site, stores_once, request);
    for (int i = IR_LEFT_SCALE; i < IR_QUANTIZED_INPUTS; i++)
        request->inputs[i] = (cpu_input_request){.relayout = has_input(site, i), .order = order_row_major()};
}

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    const cpu_operand *codes = &site->inputs[IR_RIGHT];
    if (codes->layout.shape.dims[1] % 4 != 0) return false;
    bool has_float_tiles = site->inputs[IR_LEFT].dtype == KEEL_FLOAT32 && !site->attrs.quantized->rounds_left;
    quantized_request_layouts(
        site, !has_float_tiles || !gemm_takes_passes(1, site->inputs[IR_LEFT].layout.shape.dims[1]), request);
    if (reads_planes(site)) request->inputs[IR_LEFT].relayout = false;

    panel_format format;
    if (!format_of_codes(site, &format)) {
        request->inputs[IR_RIGHT] = (cpu_input_request){.relayout = true, .order = order_row_major()};
    } else if (operand_packs_whole(codes)) {
        request->inputs[IR_RIGHT].packing = panel_packing(&format);
    }
    for (int i = IR_RIGHT_SCALES; i <= IR_RIGHT_ZEROS; i++) {
        if (!scales_need_packing(&site->inputs[i]) || !operand_packs_whole(&site->inputs[i])) continue;
        panel_format scales = code_scale_format(&format, &site->inputs[i]);
        request->inputs[i] = (cpu_input_request){.packing = panel_packing(&scales)};
    }
    return true;
}

static packed_input prepare_scales(const cpu_site *site, int input, const panel_format *codes, cpu_prepared *out) {
    if (!scales_need_packing(&site->inputs[input])) return packed_input_prepare(site, input, NULL, out);
    panel_format format = code_scale_format(codes, &site->inputs[input]);
    return packed_input_prepare(site, input, &format, out);
}

static const char *name_of(const code_plan *plan, const cpu_site *site) {
    static const char *const names[2][2][2] = {
        {{"matmul_int8", "matmul_int8_thin"}, {"matmul_int4", "matmul_int4_thin"}},
        {{"matmul_int8_weights", "matmul_int8_weights_thin"}, {"matmul_int4_weights", "matmul_int4_weights_thin"}}};
    if (!is_linear(site)) return plan->gemm.problem.windows ? "conv_int8" : "conv_pointwise_int8";
    return names[plan->left.form == LEFT_FLOATS][site->inputs[IR_RIGHT].dtype == KEEL_UINT8]
                [plan->gemm.method != GEMM_TILES];
}

bool product_prepare(const cpu_site *site, region *memory, product_params *params, cpu_prepared *out) {
    const cpu_operand *scales = &site->inputs[IR_RIGHT_SCALES], *left_scale = &site->inputs[IR_LEFT_SCALE];
    window w = window_of_site(site);
    code_problem problem = {
        .groups = has_input(site, IR_RIGHT_SCALES) ? scales->layout.shape.dims[1] : 0,
        .scale_dtype = scales->dtype,
        .has_right_zeros = has_input(site, IR_RIGHT_ZEROS),
        .left_dtype = site->inputs[IR_LEFT].dtype,
        .left_rows = window_input_pixels(&w),
        .left_channels = w.input_channels / w.groups,
        .left_plane = reads_planes(site) ? window_input_pixels(&w) / w.batch : 0,
        .has_row_scales = has_input(site, IR_LEFT_SCALE) && left_scale->layout.shape.dims[0] > 1,
        .rounds_left = site->attrs.quantized->rounds_left,
        .is_rotated = site->attrs.quantized->is_rotated,
        .window = is_linear(site) ? NULL : &w,
    };
    format_of_codes(site, &problem.right);
    if (!quantized_epilogue_prepare(site, memory, &params->epilogue) ||
        !code_plan_make(&problem, site->threads, memory, &params->plan))
        return false;
    reserve_scratch(out, params->plan.scratch_bytes);
    params->codes = packed_input_prepare(site, IR_RIGHT, &problem.right, out);
    params->scales = prepare_scales(site, IR_RIGHT_SCALES, &problem.right, out);
    params->zeros = prepare_scales(site, IR_RIGHT_ZEROS, &problem.right, out);
    return true;
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    product_params *params = REGION_NEW(memory, product_params, 1);
    if (!params || !product_prepare(site, memory, params, out)) return false;
    out->params = params;
    out->name = name_of(&params->plan, site);
    return true;
}

code_operands product_operands(const product_params *params, const cpu_call *call) {
    const panel_format *format = &params->plan.gemm.problem.right;
    return (code_operands){
        .left = call->inputs[IR_LEFT],
        .left_scale = call->inputs[IR_LEFT_SCALE],
        .left_zero = call->inputs[IR_LEFT_ZERO],
        .codes = packed_input_read(&params->codes, call),
        .scales = packed_input_read(&params->scales, call),
        .zeros = packed_input_read(&params->zeros, call),
        .target =
            quantized_target(call->inputs, &params->epilogue, call->output, format->groups.size * format->columns.size),
    };
}

static keel_status run(const cpu_call *call) {
    const product_params *params = call->params;
    code_operands operands = product_operands(params, call);
    return code_product_run(&params->plan, &operands, call);
}

const cpu_kernel quantized_product_kernel = {"quantized_product", IR_QUANTIZED_PRODUCT, choose, prepare, run, NULL};
