#include "aten/value.h"

bool aten_value_is_complex(const aten_value *value) {
    for (uint32_t i = 0; value->kind == ATEN_LIST && i < value->count; i++) {
        if (aten_value_is_complex(&value->items[i])) return true;
    }
    if (value->kind == ATEN_TENSOR) return dtype_is_complex(value->tensor->dtype);
    return value->kind == ATEN_DTYPE ? dtype_is_complex((keel_dtype)value->i) : aten_kind_of(value) == ATEN_COMPLEX;
}
