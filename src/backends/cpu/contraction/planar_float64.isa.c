typedef double element;
#include "backends/cpu/contraction/planar.inc"

const planar_kernels ISA_NAME(planar_float64_table) = {LANES, multiply, copy, NULL};
