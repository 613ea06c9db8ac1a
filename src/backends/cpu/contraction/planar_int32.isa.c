#include <stdint.h>

typedef uint32_t element;
#include "backends/cpu/contraction/planar.inc"

const planar_kernels ISA_NAME(planar_int32_table) = {LANES, multiply, copy, NULL};
