/* The affine map between floats and integer codes, which the quantising operators share. The quantisation pass finds
 * these formulas by their steps, so their order matters. Errors are sticky, as in call.h. */
#ifndef KEEL_ATEN_OPS_AFFINE_H
#define KEEL_ATEN_OPS_AFFINE_H

#include "aten/ops/formula.h"

/* The scale and the zero point broadcast against the values, and may have any dtype. `zero` may be NULL. */
typedef struct affine_map {
    ir_value scale, zero;
} affine_map;

/* The least and the greatest code. */
typedef struct code_range {
    double low, high;
} code_range;

/* Reads the arguments `quant_min` and `quant_max`, which must fit `dtype`. An absent one is the dtype's own bound. */
code_range affine_read_range(aten_call *c, keel_dtype dtype);

/* round(x * reciprocal) + zero, not yet clamped, in the dtypes that PyTorch promotes to at each step. */
ir_value affine_position(aten_call *c, ir_value x, ir_value reciprocal, ir_value zero);

/* The same with the zero point added before rounding, which moves ties. */
ir_value affine_position_rounded_last(aten_call *c, ir_value x, ir_value reciprocal, ir_value zero);

/* Clamps positions and casts them to codes. */
ir_value affine_codes(ir_builder *b, ir_value position, code_range range, keel_dtype dtype);

/* (codes - zero) * scale, rounded to `dtype`. The difference never wraps, as PyTorch's can for int8 zero points. */
ir_value affine_values(ir_builder *b, ir_value codes, affine_map map, keel_dtype dtype);

/* Shapes a vector of scales, and one of zero points, to lie along an axis of x. */
affine_map affine_along(aten_call *c, ir_value x, affine_map map, int axis);

/* The least and greatest of x over some axes, which are kept with size 1. The range is extended to include 0. */
typedef struct observed_range {
    ir_value low, high;
} observed_range;

observed_range affine_observe(aten_call *c, ir_value x, uint32_t axes);

/* These choose a map that covers such a range. Its scale is at least `epsilon`, which has rank 0. affine_fit gives the
 * zero point as a float, and affine_symmetric_scale leaves it to the caller. */
affine_map affine_fit(aten_call *c, observed_range values, code_range codes, ir_value epsilon);
ir_value affine_symmetric_scale(aten_call *c, observed_range values, code_range codes, ir_value epsilon);

/* x divided by a Python number, which PyTorch does not round to a half type first. */
ir_value affine_divided(ir_builder *b, ir_value x, double divisor);

#endif
