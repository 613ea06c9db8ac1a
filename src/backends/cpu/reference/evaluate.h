/* What each map opcode means: one instruction over a block of values. Tuned kernels fall back on it. Pure. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_EVALUATE_H
#define KEEL_BACKENDS_CPU_REFERENCE_EVALUATE_H

#include "backends/cpu/reference/block.h"
#include "base/error.h"
#include "ir/map.h"

/* Evaluates instruction `at` of a checked program, which is not MAP_INPUT, for `count` elements. `operands` has a block
 * for each of the instruction's operands, as block_load gives them. `out` may be one of them, and is left rounded to
 * the instruction's dtype. False, with garbage in `out`, if an integer was divided by zero. */
KEEL_MUST_CHECK bool evaluate_instruction(map_program program, int at, const scalar *const *operands, scalar *out,
                                          int64_t count);

/* One operation on floats of `dtype`, before its result is rounded. An opcode with one operand ignores y. */
double evaluate_float(map_opcode opcode, keel_dtype dtype, double x, double y);

/* The error of a run in which evaluate_instruction failed. */
keel_status evaluate_error(keel_error *err);

#endif
