/* Which inputs make up each output when one axis is resized, and with what weights. All of it is IR over iotas, which
 * folds to constants. Positions are computed in the same precision as in PyTorch, so that ties fall the same way. */
#ifndef KEEL_ATEN_OPS_RESAMPLE_TAPS_H
#define KEEL_ATEN_OPS_RESAMPLE_TAPS_H

#include "ir/builder.h"

typedef enum resample_filter {
    RESAMPLE_NEAREST,
    RESAMPLE_NEAREST_EXACT,
    RESAMPLE_LINEAR,
    RESAMPLE_CUBIC,
    RESAMPLE_LANCZOS /* only with antialiasing */
} resample_filter;

typedef struct resample_axis {
    resample_filter filter;
    keel_dtype precision;    /* float32 or float64 */
    keel_dtype weight_dtype; /* weights are rounded to it, though given in `precision` */
    bool align_corners, antialias;
    int64_t input_size, output_size; /* both at least 1 */
    double scale_factor;             /* as the caller gave it; 0 if it follows from the sizes */
} resample_axis;

/* Each is [taps, outputs]. */
typedef struct resample_taps {
    ir_value index, weight;
    ir_value used; /* NULL if all are; an unused tap has a valid index and a weight of 0 */
} resample_taps;

/* For the two nearest filters: int64 [outputs]. */
ir_value resample_nearest(ir_builder *b, const resample_axis *axis);

/* For the other filters. */
resample_taps resample_weighted(ir_builder *b, const resample_axis *axis);

/* Keys' cubic convolution kernel, with PyTorch's parameter, at a distance from 0 to 2. */
ir_value resample_cubic_weight(ir_builder *b, ir_value distance);

#endif
