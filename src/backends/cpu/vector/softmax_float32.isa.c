#define REAL_BITS 32
#include "backends/cpu/vector/softmax.inc"

const along_tasks ISA_NAME(softmax_float32_tasks) = {softmax_rows, softmax_columns};
