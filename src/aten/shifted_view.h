/* Reads and writes through a view that has a `shift`, as a gather or a scatter of rows of its storage. They cost only
 * the view's elements. Errors are the builder's. */
#ifndef KEEL_ATEN_SHIFTED_VIEW_H
#define KEEL_ATEN_SHIFTED_VIEW_H

#include "aten/storage.h"

/* Moves the view's first element by `steps` times `stride`. `steps` is an int64 of rank 0, and is not negative. */
void shifted_view_advance(ir_builder *b, aten_tensor *view, ir_value steps, int64_t stride);

/* `memory` holds the storage's elements in the view's dtype, such that its row-major order is their order in memory.
 * The view must not be empty. */
ir_value shifted_view_read(ir_builder *b, ir_value memory, const aten_tensor *view);

/* Returns the new contents of `memory`, in any shape. The view must not repeat an element. */
ir_value shifted_view_write(ir_builder *b, ir_value memory, const aten_tensor *view, ir_value value);

#endif
