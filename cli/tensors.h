/* Reading and copying valid keel_tensors. */
#ifndef KEEL_CLI_TENSORS_H
#define KEEL_CLI_TENSORS_H

#include "base/dtype.h"
#include "base/region.h"
#include "base/shape.h"

size_t count_of(const keel_tensor *tensor);
size_t bytes_of(const keel_tensor *tensor);

/* An element of a dense tensor, exactly and as a double. */
scalar element_at(const keel_tensor *dense, size_t index);
double value_at(const keel_tensor *dense, size_t index);

/* Makes a dense, writable copy. `out` may be `tensor`. */
KEEL_MUST_CHECK keel_status copy_dense(const keel_tensor *tensor, region *memory, keel_tensor *out, keel_error *err);

/* Changes a dense tensor between float dtypes, or between integer dtypes. Floats are rounded. A value outside the new
 * dtype's range is KEEL_ERROR_INPUT. */
KEEL_MUST_CHECK keel_status convert_dense(keel_tensor *dense, keel_dtype dtype, region *memory, keel_error *err);

#endif
