/* Which inputs make up each output when one axis is resized, and with what weights. All of it is IR over iotas, which
 * folds to constants. Positions are computed in the same precision as in PyTorch, so that ties fall the same way. */
#ifndef KEEL_ATEN_OPS_RESAMPLE_TAPS_H
#define KEEL_ATEN_OPS_RESAMPLE_TAPS_H

#include "ir/sampling.h"

typedef enum resample_filter {
    RESAMPLE_NEAREST,
    RESAMPLE_NEAREST_EXACT,
    RESAMPLE_LINEAR,
    RESAMPLE_CUBIC,
    RESAMPLE_LANCZOS /* only with antialiasing */
} resample_filter;

static inline bool is_nearest(resample_filter filter) { return filter <= RESAMPLE_NEAREST_EXACT; }

typedef struct resample_axis {
    resample_filter filter;
    keel_dtype precision;    /* float32 or float64 */
    keel_dtype weight_dtype; /* weights are rounded to it, though given in `precision` */
    bool align_corners, antialias;
    int64_t input_size, output_size; /* both at least 1 */
    double scale_factor;             /* as the caller gave it; 0 if it follows from the sizes */
} resample_axis;

/* For the two nearest filters: int64 [outputs]. */
ir_value resample_nearest(ir_builder *b, const resample_axis *axis);

/* For the other filters. PyTorch resizes bytes with weights of its own. */
ir_taps resample_weighted(ir_builder *b, const resample_axis *axis, bool of_bytes);

/* The transpose, for any filter: which outputs read each input, and with what weights. */
ir_taps resample_transposed(ir_builder *b, const resample_axis *axis);

#endif
