#include "backends/cpu/quantized/finish.h"

#include <math.h>

#include "ir/quantization.h"

static float rounded(const ir_rounding *r, float x) {
    return fminf(fmaxf(nearbyintf(x * r->reciprocal) + r->zero, r->low), r->high);
}

bool quantized_epilogue_prepare(const cpu_site *site, region *memory, epilogue *out) {
    if (!epilogue_prepare(site, memory, out)) return false;
    const ir_quantized_attrs *attrs = site->attrs.quantized;
    out->addend_dtype = site->inputs[IR_EPILOGUE_RESIDUAL].dtype;
    out->addend_scale = attrs->residual_scale;
    out->addend_zero = attrs->residual_zero;
    out->rounds = dtype_is_byte(site->output.dtype);
    if (!out->rounds) return true;

    /* Rounding is monotonic, so a clamp before it can be folded into the rounding's own bounds. */
    out->rounding = attrs->rounding;
    if (out->has_low) out->rounding.low = rounded(&attrs->rounding, out->low);
    if (out->has_high) out->rounding.high = rounded(&attrs->rounding, out->high);
    out->has_low = out->has_high = false;
    return true;
}

epilogue_target quantized_target(const void *const *inputs, const epilogue *program, void *out, int64_t columns) {
    epilogue_target s = target_of_inputs(inputs, program, program->rounds ? NULL : out, columns);
    if (program->rounds) s.codes = out;
    if (!dtype_is_byte(program->addend_dtype)) return s;
    s.addend_codes = inputs[IR_EPILOGUE_RESIDUAL];
    s.addend = NULL;
    return s;
}
