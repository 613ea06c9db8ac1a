#include "backends/cpu/contraction/kernels.h"

const cpu_kernel *const cpu_contraction_kernels[] = {&matmul_kernel, &depthwise_conv_kernel, &winograd_conv_kernel,
                                                     &direct_conv_kernel, NULL};
