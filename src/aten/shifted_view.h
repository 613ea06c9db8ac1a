/* Reads and writes through a view that has a `shift`, as a gather or a scatter of rows of its storage. They cost only
 * the view's elements. Errors are the builder's. */
#ifndef KEEL_ATEN_SHIFTED_VIEW_H
#define KEEL_ATEN_SHIFTED_VIEW_H

#include "aten/storage.h"

/* Moves the view's first element by `steps` times `stride`. `steps` is an int64 of rank 0, and is not negative. */
void shifted_view_advance(ir_builder *b, aten_tensor *view, ir_value steps, int64_t stride);

/* `memory` has the storage's elements in the view's dtype, with a row-major order that is their order in memory. The
 * view is not empty. */
ir_value shifted_view_read(ir_builder *b, ir_value memory, const aten_tensor *view);

/* Gives the new memory, in some shape. The view repeats no element. */
ir_value shifted_view_write(ir_builder *b, ir_value memory, const aten_tensor *view, ir_value value);

#endif
