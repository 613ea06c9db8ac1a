/* The primitives that read an image between its pixels. The rules of ir/builder.h apply. */
#ifndef KEEL_IR_SAMPLING_H
#define KEEL_IR_SAMPLING_H

#include "ir/builder.h"

/* ---- IR_RESAMPLE ---- */

/* The weights of a uint8 image are fixed-point numbers with this many bits of fraction. */
#define IR_BYTE_WEIGHT_BITS 22

/* How one axis is resampled. Output i is the sum of weights[i, k] * x[first + k] for each k below `count`. A position
 * outside x reads the nearest end, and a count is clamped to the number of taps.
 *
 * Floats are summed in the weights' dtype, which is dtype_compute of theirs. Bytes have int32 weights, and are rounded
 * to nearest and clamped after each axis. */
typedef struct ir_taps {
    ir_value windows; /* int64 [outputs, 2]: first and count */
    ir_value weights; /* [outputs, taps] */
} ir_taps;

/* Resamples one or two adjacent axes from `axis` on, the later one first. The result has `dtype`, which is x's unless
 * one of them is a half type and the other float32. */
ir_value ir_resample(ir_builder *b, ir_value x, int axis, const ir_taps *taps, int count, keel_dtype dtype);

/* ---- IR_GRID_SAMPLE ---- */

/* Both enums are numbered as in PyTorch. */
typedef enum ir_grid_mode { IR_GRID_LINEAR, IR_GRID_NEAREST, IR_GRID_CUBIC } ir_grid_mode;
typedef enum ir_grid_padding { IR_GRID_ZEROS, IR_GRID_BORDER, IR_GRID_REFLECTION } ir_grid_padding;

/* In cubic mode, `padding` applies to each pixel that a sample reads. In the other modes it is always IR_GRID_ZEROS,
 * and the positions themselves are padded beforehand. */
typedef struct ir_grid_attrs {
    ir_grid_mode mode;
    ir_grid_padding padding;
    int32_t align_corners; /* a reflection is about the centres of the outermost pixels, and not their edges */
} ir_grid_attrs;

/* The pixels that a sample reads along each axis. */
static inline int ir_grid_taps(ir_grid_mode mode) { return mode == IR_GRID_CUBIC ? 4 : mode == IR_GRID_LINEAR ? 2 : 1; }

/* `positions` has one value for each of x's spatial axes. */
ir_value ir_grid_sample(ir_builder *b, ir_value x, const ir_value *positions, ir_grid_attrs attrs);

/* Brings positions, in pixels, inside an axis of `size` as the attributes' padding does. NaN becomes 0. */
ir_value ir_pad_positions(ir_builder *b, ir_value positions, int64_t size, ir_grid_attrs attrs);

/* The parameter of PyTorch's cubic interpolation. */
#define IR_CUBIC_SHARPNESS (-0.75)

/* Keys' cubic convolution kernel with the parameter `a`, at a distance from 0 to 2. */
ir_value ir_cubic_weight(ir_builder *b, ir_value distance, double a);

/* The shape rules of these primitives, and the printer of their attributes. */
keel_status ir_check_resample(const ir_node *node, keel_error *err);
keel_status ir_check_grid_sample(const ir_node *node, keel_error *err);
void ir_print_grid_attrs(text *out, const ir_grid_attrs *attrs);

#endif
