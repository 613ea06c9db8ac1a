#include "backends/cpu/contraction/winograd_filters.h"

#include <string.h>

#include "backends/cpu/contraction/tile.h"
#include "backends/cpu/contraction/winograd_guard.h"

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
    int64_t floats =
        winograd_points((int)format->size) * winograd_padded_columns(format) * winograd_depth(&format->direct);
    return (size_t)floats * sizeof(float);
}

typedef struct verdict {
    int32_t is_accepted;
    float strengths[];
} verdict;

static size_t verdict_bytes(const winograd_format *format) {
    return align_up(sizeof(verdict) + (size_t)winograd_depth(&format->direct) * sizeof(float), TENSOR_ALIGNMENT);
}

static size_t panels_offset(const winograd_format *format) {
    return winograd_filter_bytes(format) + verdict_bytes(format);
}

winograd_weights winograd_weights_in(const winograd_format *format, const void *packed) {
    const verdict *found = (const verdict *)((const char *)packed + winograd_filter_bytes(format));
    return (winograd_weights){found->is_accepted ? packed : NULL, found->strengths,
                              (const char *)packed + panels_offset(format)};
}

static size_t packed_bytes(const ir_packing *packing) {
    winograd_format format = format_in(packing);
    return panels_offset(&format) + panel_format_bytes(&format.direct);
}

static void pack(const ir_packing *packing, const void *plain, void *packed) {
    winograd_format format = format_in(packing);
    const panel_format *direct = &format.direct;
    const winograd_kernels *kernels = ISA_SELECT(winograd_table, direct->isa);
    float *filters = packed;
    char *panels = (char *)packed + panels_offset(&format);
    int64_t channels = direct->depth.size, depth = winograd_depth(direct),
            point_stride = winograd_padded_columns(&format) * depth;
    for (int64_t index = 0; index < panels_per_group(direct); index++) {
        panel_pack(direct, plain, panels, index);
        int64_t column = index * direct->width;
        matrix panel = panel_at(direct, panels, 0, column);
        int64_t width = min_i64(direct->width, winograd_padded_columns(&format) - column);
        for (int64_t first = 0; first < depth; first += channels) {
            matrix slice = matrix_at(&panel, first * WINOGRAD_TAPS * WINOGRAD_TAPS, 0);
            kernels->transform_filters((int)format.size, &slice, channels, filters + column * depth + first * width,
                                       point_stride);
        }
    }
    verdict *found = memset((char *)packed + winograd_filter_bytes(&format), 0, verdict_bytes(&format));
    found->is_accepted =
        ISA_SELECT(winograd_guard_table, direct->isa)->accepts_filters(direct, panels, found->strengths);
}

const ir_packer winograd_packer = {.name = "winograd", .packed_bytes = packed_bytes, .pack = pack};

ir_packing winograd_packing(const winograd_format *format) {
    ir_packing packing = {.packer = &winograd_packer};
    memcpy(packing.params, format, sizeof *format);
    return packing;
}
