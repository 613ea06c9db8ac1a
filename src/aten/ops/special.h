/* What the special functions share. They work in float64, so that a composed formula is exact enough for any dtype.
 * Errors are the builder's, and sticky. */
#ifndef KEEL_ATEN_OPS_SPECIAL_H
#define KEEL_ATEN_OPS_SPECIAL_H

#include "aten/ops/formula.h"

/* The operand of a function that turns integers into floats, as float64. */
static inline ir_value aten_read_precise(aten_call *c, aten_name arg) {
    return ir_cast(c->b, aten_read_real(c, arg), KEEL_FLOAT64);
}

/* exp(-|x|) times the modified Bessel function of the first kind, of order 0 or 1. */
ir_value aten_scaled_bessel_i(ir_builder *b, ir_value x, int order);

#endif
