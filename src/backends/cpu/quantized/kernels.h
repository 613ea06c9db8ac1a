/* The kernels of IR_QUANTIZED_PRODUCT, and what they share. The rules of kernel.h apply. */
#ifndef KEEL_BACKENDS_CPU_QUANTIZED_KERNELS_H
#define KEEL_BACKENDS_CPU_QUANTIZED_KERNELS_H

#include "backends/cpu/contraction/packed_input.h"
#include "backends/cpu/quantized/product.h"

extern const cpu_kernel quantized_product_kernel, quantized_winograd_kernel, quantized_depthwise_kernel,
    quantized_expanded_depthwise_kernel;

/* IR_GROUPED_MATMUL, whose matrices may be codes or floats. */
extern const cpu_kernel grouped_matmul_kernel;

typedef struct product_params {
    code_plan plan;
    epilogue epilogue;
    packed_input codes, scales, zeros;
} product_params;

/* These prepare a quantized_product_kernel and gather the operands of its run. The other kernels build on them. */
KEEL_MUST_CHECK bool product_prepare(const cpu_site *site, region *memory, product_params *params, cpu_prepared *out);
code_operands product_operands(const product_params *params, const cpu_call *call);

/* Asks for the output and what is shaped like it to be channels-last, and for the vectors to be dense. */
void quantized_request_layouts(const cpu_site *site, bool stores_once, cpu_layout_request *request);

#endif
