#include "backends/cpu/contraction/kernels.h"

#include "backends/cpu/quantized/kernels.h"

const cpu_kernel *const cpu_contraction_kernels[] = {&matmul_kernel,
                                                     &winograd_conv_kernel,
                                                     &planar_conv_kernel,
                                                     &depthwise_conv_kernel,
                                                     &direct_conv_kernel,
                                                     &recurrent_kernel,
                                                     &float64_attention_kernel,
                                                     &linalg_kernel,
                                                     &quantized_depthwise_kernel,
                                                     &quantized_winograd_kernel,
                                                     &quantized_product_kernel,
                                                     &grouped_matmul_kernel,
                                                     NULL};

const cpu_pairing cpu_pairings[] = {
    {&direct_conv_kernel, &depthwise_conv_kernel, &expanded_depthwise_kernel},
    {&quantized_product_kernel, &quantized_depthwise_kernel, &quantized_expanded_depthwise_kernel},
    {NULL}};
