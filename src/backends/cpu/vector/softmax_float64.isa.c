#define REAL_BITS 64
#include "backends/cpu/vector/softmax.inc"

const along_tasks ISA_NAME(softmax_float64_tasks) = {softmax_rows, softmax_columns};
