/* Views at positions that are deferred numbers. Each function edits `view` as PyTorch's operator would, and gives it a
 * shift. A position out of range fails the run. Errors are recorded on the call. */
#ifndef KEEL_ATEN_OPS_POSITION_H
#define KEEL_ATEN_OPS_POSITION_H

#include "aten/call.h"

/* Tensor.select, at the argument `index`. */
void position_select(aten_call *c, aten_tensor *view, int axis);

/* Tensor.narrow, from the argument `start`. */
void position_narrow(aten_call *c, aten_tensor *view, int axis, int64_t length);

/* Whether either bound of a range is deferred. */
static inline bool position_has_deferred_bound(const aten_call *c) {
    return aten_is_deferred(c, "start?") || aten_is_deferred(c, "end");
}

/* Python's [start:end:step], from the arguments of those names. It demands the length. */
void position_slice(aten_call *c, aten_tensor *view, int axis);

/* Recognises where(arange(n) == index, row, x), which is how PyTorch decomposes select_scatter. It gives a write of one
 * row, which can be done in place, or NULL if the operands have another form. */
ir_value position_replace_row(ir_builder *b, ir_value condition, ir_value row, ir_value x);

/* Demands the view's shift, if it has one, and moves that into its offset. */
void position_demand_shift(aten_call *c, aten_tensor *view);

#endif
