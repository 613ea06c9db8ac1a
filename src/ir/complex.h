/* Complex values, as pairs of real ones. The rules of ir/builder.h apply.
 *
 * A complex value is an IR_COMPLEX node, which names its parts and is in no graph. The builder's own functions take
 * such values and give them, and add only real nodes. So no pass and no back end sees a complex dtype. An operation
 * fails with KEEL_ERROR_UNSUPPORTED if it has no meaning for complex numbers, as sorting has none, or if the builder
 * has no rule for it. A graph holds a complex input, constant or result as real pairs. */
#ifndef KEEL_IR_COMPLEX_H
#define KEEL_IR_COMPLEX_H

#include "ir/builder.h"

static inline bool ir_is_complex(ir_value x) { return x && x->op == IR_COMPLEX; }

/* The parts are both float32 or both float64, and broadcast against each other. */
ir_value ir_complex(ir_builder *b, ir_value real, ir_value imaginary);

/* A complex literal of rank 0. */
ir_value ir_complex_number(ir_builder *b, keel_dtype dtype, double real, double imaginary);

/* These take real values too. */
ir_value ir_real_part(ir_builder *b, ir_value z);
ir_value ir_imaginary_part(ir_builder *b, ir_value z);
ir_value ir_conjugate(ir_builder *b, ir_value z);

/* The parts side by side, along one more axis of size 2, as view_as_real shows them. A real value stays as it is. */
ir_value ir_pairs(ir_builder *b, ir_value z);
ir_value ir_from_pairs(ir_builder *b, ir_value pairs);

/* Multiplies each part by a real factor, which is cheaper than a complex product, and takes a real z too. */
ir_value ir_scale_parts(ir_builder *b, ir_value z, ir_value factor);

/* |z|^2, as a real value. */
ir_value ir_squared_magnitude(ir_builder *b, ir_value z);

/* ---- Fourier transforms along one axis, of any length from 1, in O(n log n). `scale` multiplies the result. ---- */

/* x is real or complex. The inverse only has the other sign in its exponent. */
ir_value ir_fft(ir_builder *b, ir_value x, int axis, bool is_inverse, double scale);

/* The first n / 2 + 1 terms of the transform of a real x. */
ir_value ir_real_fft(ir_builder *b, ir_value x, int axis, double scale);

/* The real signal of `length` whose transform begins with the length / 2 + 1 terms of z. */
ir_value ir_inverse_real_fft(ir_builder *b, ir_value z, int axis, int64_t length, double scale);

#endif
