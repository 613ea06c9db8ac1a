#include "backends/cpu/contraction/winograd_filters.h"

#include <string.h>

#include "backends/cpu/contraction/tile.h"
#include "backends/cpu/contraction/winograd.h"

_Static_assert(sizeof(winograd_format) <= sizeof((ir_packing){0}.params), "a format must fit in a packing");

static winograd_format format_in(const ir_packing *packing) {
    winograd_format format;
    memcpy(&format, packing->params, sizeof format);
    return format;
}

int64_t winograd_padded_columns(const winograd_format *format) {
    return round_up(format->direct.columns.size, ISA_SELECT(tile_table, format->direct.isa)->lanes);
}

size_t winograd_filter_bytes(const winograd_format *format) {
    int64_t floats = winograd_points((int)format->size) * winograd_padded_columns(format) * format->direct.depth.size;
    return (size_t)floats * sizeof(float);
}

static size_t packed_bytes(const ir_packing *packing) {
    winograd_format format = format_in(packing);
    return winograd_filter_bytes(&format) + panel_format_bytes(&format.direct);
}

static void pack(const ir_packing *packing, const void *plain, void *packed) {
    winograd_format format = format_in(packing);
    const panel_format *direct = &format.direct;
    const winograd_kernels *kernels = ISA_SELECT(winograd_table, direct->isa);
    float *filters = packed;
    char *panels = (char *)packed + winograd_filter_bytes(&format);
    int64_t depth = direct->depth.size, point_stride = winograd_padded_columns(&format) * depth;
    for (int64_t index = 0; index < panels_per_group(direct); index++) {
        panel_pack(direct, plain, panels, index);
        int64_t column = index * direct->width;
        matrix panel = panel_at(direct, panels, 0, column);
        kernels->transform_filters((int)format.size, &panel, depth, filters + column * depth, point_stride);
    }
}

static const ir_packer winograd_packer = {.name = "winograd", .packed_bytes = packed_bytes, .pack = pack};

ir_packing winograd_packing(const winograd_format *format) {
    ir_packing packing = {.packer = &winograd_packer};
    memcpy(packing.params, format, sizeof *format);
    return packing;
}
