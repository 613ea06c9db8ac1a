/* Any convolution, as the product of its windows and its weights. Other convolution kernels fall back on this. The
 * rules of kernel.h apply. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_DIRECT_CONV_H
#define KEEL_BACKENDS_CPU_CONTRACTION_DIRECT_CONV_H

#include "backends/cpu/contraction/gemm.h"

/* Asks for a channels-last input, output and residual. `stores_once` is as for epilogue_request_layouts. */
void conv_request_channels_last(const cpu_site *site, bool stores_once, cpu_layout_request *request);

/* Describes the weight as panels. Returns false if its spatial axes do not merge into one. */
bool conv_weight_format(const cpu_site *site, panel_format *out);

/* Plans the product for packed weights. What the plan points to goes in `memory`. False if that runs out. */
KEEL_MUST_CHECK bool direct_conv_plan(const cpu_site *site, region *memory, gemm_plan *out);

#endif
