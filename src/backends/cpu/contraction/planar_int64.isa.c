#include <stdint.h>

typedef uint64_t element;
#include "backends/cpu/contraction/planar.inc"

const planar_kernels ISA_NAME(planar_int64_table) = {LANES, multiply, copy, NULL};
