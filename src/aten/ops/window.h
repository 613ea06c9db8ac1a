/* The arguments of operators that slide a window over one to three spatial axes. Errors are sticky, as in call.h. */
#ifndef KEEL_ATEN_OPS_WINDOW_H
#define KEEL_ATEN_OPS_WINDOW_H

#include "aten/call.h"

/* Reads one number for each of `rank` axes; a single number serves for all. Each must be at least `minimum` and fit in
 * 32 bits, so that products of two cannot overflow. After an error, `out` holds `minimum`. */
void window_read(aten_call *c, aten_name arg, int rank, int64_t minimum, int64_t *out);

/* Reads the stride, padding and dilation from the arguments of those names. */
ir_window window_arguments(aten_call *c, int rank);

/* The elements from the first of a window to its last. */
int64_t window_extent(aten_call *c, int64_t size, int64_t dilation);

/* How many windows of `size` fit in `length` along `axis`. Fails if none does. */
int64_t window_count(aten_call *c, const ir_window *window, int axis, int64_t length, int64_t size, bool ceil_mode);

/* x as [N, C, spatial...], with a batch axis added if it has none. */
ir_value window_batched(aten_call *c, ir_value x, int rank);

/* Drops the batch axis again, if `original` had none. */
ir_value window_unbatched(ir_builder *b, ir_value result, ir_value original, int rank);

#endif
