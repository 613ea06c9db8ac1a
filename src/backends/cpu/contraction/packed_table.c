#include "backends/cpu/contraction/packed_table.h"

#include <string.h>

static bool is_axis(const tensor_layout *layout, int axis, panel_axis expected) {
    return layout->shape.dims[axis] == expected.size &&
           (expected.size == 1 || layout->strides[axis] == expected.stride);
}

bool packed_table_of(const ir_packing *packing, keel_dtype dtype, const tensor_layout *layout, packed_table *out) {
    panel_format *format = &out->format;
    if (layout->shape.rank != 2 || !panel_format_of(packing, format)) return false;
    if (format->dtype != (int32_t)dtype || format->groups.size != 1 || format->taps.size != 1) return false;
    out->rows_are_columns = is_axis(layout, 0, format->columns) && is_axis(layout, 1, format->depth);
    if (panel_interleave(format) > 1) return out->rows_are_columns;
    return out->rows_are_columns || (is_axis(layout, 0, format->depth) && is_axis(layout, 1, format->columns));
}

static KEEL_INLINE void copy_strided(char *to, const char *from, int64_t count, int64_t stride, int64_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + i * stride * size, (size_t)size);
}

void packed_table_read_row(const packed_table *table, const void *packed, int64_t row, void *out) {
    const panel_format *format = &table->format;
    if (table->rows_are_columns) {
        matrix panel = panel_at(format, packed, 0, row - row % format->width);
        int64_t together = panel_interleave(format);
        const void *first = matrix_at(&panel, 0, row % format->width * together).data;
        if (element_bytes(format->dtype) == sizeof(double)) {
            copy_strided(out, first, format->depth.size, panel.depth_stride, sizeof(double));
        } else if (!dtype_is_half(format->dtype)) {
            copy_strided(out, first, format->depth.size / together, panel.depth_stride, sizeof(float));
        } else {
            copy_strided(out, first, format->depth.size, panel.depth_stride, sizeof(uint16_t));
        }
        return;
    }
    int64_t size = element_bytes(format->dtype);
    for (int64_t column = 0; column < format->columns.size; column += format->width) {
        matrix panel = panel_at(format, packed, 0, column);
        memcpy((char *)out + column * size, matrix_at(&panel, row, 0).data, (size_t)(panel.depth_stride * size));
    }
}
