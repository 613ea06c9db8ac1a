/* Edits to a tensor's sizes, strides and offset, from which the view operators are made.
 * An axis is already wrapped into range. Overflow and too high a rank are recorded on the call. */
#ifndef KEEL_ATEN_OPS_VIEW_EDIT_H
#define KEEL_ATEN_OPS_VIEW_EDIT_H

#include "aten/call.h"

static inline int view_rank(const aten_tensor *t) { return t->layout.shape.rank; }
static inline int64_t view_size(const aten_tensor *t, int axis) { return t->layout.shape.dims[axis]; }

/* Reads an axis argument of an operator that refuses tensors of rank 0. Gives 0 after an error. */
int view_axis(aten_call *c, aten_name arg, const aten_tensor *t);

/* Reads an index into an axis of `size`, where a negative one counts from the end. Gives 0 after an error. */
int64_t view_index(aten_call *c, aten_name arg, int axis, int64_t size);

typedef struct view_range {
    int64_t start, count, step;
} view_range;

/* The positions that Python's [start:end:step] takes from an axis of `size`. A step that is not positive is an error,
 * and gives an empty range. */
view_range view_slice_range(aten_call *c, int64_t size, int64_t start, int64_t end, int64_t step);

/* An item of a list of tensors, or NULL after an error. */
const aten_tensor *view_list_item(aten_call *c, aten_name arg, size_t index);

/* Refuses an input that was exported as a view, for the operators that address a storage directly. Returns whether the
 * call is still free of errors. */
bool view_require_whole_storage(aten_call *c, const aten_tensor *t);

/* Moves the first element `steps` along an axis. */
void view_advance(aten_call *c, aten_tensor *t, int axis, int64_t steps);

/* Keeps `count` elements of an axis, `step` apart. They must lie within it. */
void view_narrow(aten_call *c, aten_tensor *t, int axis, int64_t start, int64_t count, int64_t step);

/* Python's t[start:end:step] along an axis. */
void view_slice(aten_call *c, aten_tensor *t, int axis, int64_t start, int64_t end, int64_t step);

/* `axis` may equal the rank. */
void view_insert_axis(aten_call *c, aten_tensor *t, int axis, int64_t size, int64_t stride);
void view_unsqueeze(aten_call *c, aten_tensor *t, int axis);
void view_remove_axis(aten_tensor *t, int axis);
void view_swap_axes(aten_tensor *t, int axis, int other_axis);

/* Tensor.expand, where a size of -1 keeps an axis as it is. */
void view_expand(aten_call *c, aten_tensor *t, const tensor_shape *shape);

/* Conjugation does nothing to real numbers. */
static inline void view_conjugate(aten_tensor *view) { view->is_conjugate ^= dtype_is_complex(view->dtype); }

#endif
