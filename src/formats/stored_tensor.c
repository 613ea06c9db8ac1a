#include "formats/stored_tensor.h"

keel_status stored_tensor_check(const stored_tensor *tensor, keel_error *err) {
    const tensor_layout *layout = &tensor->layout;
    bool is_valid = shape_is_valid(&layout->shape) && tensor->offset >= 0 && tensor->offset <= SHAPE_MAX_ELEMENTS;
    for (int axis = 0; is_valid && axis < layout->shape.rank; axis++) {
        is_valid = layout->strides[axis] >= 0 && layout->strides[axis] <= SHAPE_MAX_ELEMENTS;
    }
    if (!is_valid) return error_set(err, KEEL_ERROR_FORMAT, "its sizes, strides or offset are out of range");

    int64_t span = layout_span(layout);
    uint64_t available = tensor->entry->size / keel_dtype_size(tensor->dtype);
    if (span == 0 || (span > 0 && (uint64_t)span + (uint64_t)tensor->offset <= available)) return KEEL_OK;
    if (tensor->entry->size == 0) {
        return error_set(err, KEEL_ERROR_FORMAT,
                         "it was saved without data, as a fake or meta tensor is; export the model with real weights");
    }
    return error_set(err, KEEL_ERROR_FORMAT, "%s %s at offset %lld reaches outside the %zu bytes of %s",
                     keel_dtype_name(tensor->dtype), shape_format(&layout->shape).text, (long long)tensor->offset,
                     tensor->entry->size, tensor->entry->name);
}

keel_status stored_tensor_read_storage(const stored_tensor *tensor, void *to, keel_error *err) {
    KEEL_TRY(zip_read(tensor->archive, tensor->entry, to, err));
    unsigned char *bytes = to;
    size_t bools = tensor->dtype == KEEL_BOOL ? tensor->entry->size : 0;
    for (size_t i = 0; i < bools; i++) bytes[i] = bytes[i] != 0;
    return KEEL_OK;
}
