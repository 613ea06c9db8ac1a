#include "tensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

size_t count_of(const keel_tensor *tensor) {
    tensor_shape shape = tensor_shape_of(tensor);
    return (size_t)shape_count(&shape);
}

size_t bytes_of(const keel_tensor *tensor) { return count_of(tensor) * keel_dtype_size(tensor->dtype); }

scalar element_at(const keel_tensor *dense, size_t index) {
    return scalar_load((const char *)dense->data + index * keel_dtype_size(dense->dtype), dense->dtype);
}

double value_at(const keel_tensor *dense, size_t index) {
    scalar element = element_at(dense, index);
    return dtype_is_float(dense->dtype) ? element.f : (double)element.i;
}

/* Aligned as Keel's own tensors are, so that timings do not depend on where an input happened to land. */
static char *allocate_aligned(region *memory, size_t bytes) {
    char *block = region_alloc(memory, bytes + TENSOR_ALIGNMENT, 1);
    return block ? block + (TENSOR_ALIGNMENT - (uintptr_t)block % TENSOR_ALIGNMENT) : NULL;
}

keel_status copy_dense(const keel_tensor *tensor, region *memory, keel_tensor *out, keel_error *err) {
    tensor_shape shape = tensor_shape_of(tensor);
    tensor_layout dense = layout_dense(&shape, NULL), given = dense;
    if (tensor->strides) memcpy(given.strides, tensor->strides, (size_t)shape.rank * sizeof(int64_t));

    keel_tensor copy = {.data = allocate_aligned(memory, bytes_of(tensor)), .dtype = tensor->dtype, .rank = shape.rank};
    if (!copy.data) return error_no_memory(err, "a tensor");
    memcpy(copy.shape, shape.dims, sizeof copy.shape);
    layout_copy(copy.data, &dense, tensor->data, &given, keel_dtype_size(tensor->dtype));
    *out = copy;
    return KEEL_OK;
}

keel_status convert_dense(keel_tensor *dense, keel_dtype dtype, region *memory, keel_error *err) {
    size_t count = count_of(dense), width = keel_dtype_size(dtype);
    char *data = allocate_aligned(memory, count * width);
    if (!data) return error_no_memory(err, "a tensor");
    const char *name = keel_dtype_name(dtype);
    for (size_t i = 0; i < count; i++) {
        scalar old = element_at(dense, i), converted = scalar_cast(old, dense->dtype, dtype);
        if (dtype_is_float(dtype) && isfinite(old.f) && !isfinite(converted.f)) {
            return error_set(err, KEEL_ERROR_INPUT, "element %zu is %g, which does not fit %s", i, old.f, name);
        }
        if (!dtype_is_float(dtype) && old.i != converted.i) {
            return error_set(err, KEEL_ERROR_INPUT, "element %zu is %" PRId64 ", which does not fit %s", i, old.i,
                             name);
        }
        scalar_store(data + i * width, dtype, converted);
    }
    dense->data = data;
    dense->dtype = dtype;
    return KEEL_OK;
}
