/* The packed form of a weight. Each group's columns are cut into panels, and each panel is stored row by row, so that a
 * tile reads it from start to end. The last panel has its exact width, which makes packing a pure permutation.
 *
 * Elements of one byte are quantised codes. Four codes that are adjacent in depth are stored together, as one word of a
 * row. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_PANELS_H
#define KEEL_BACKENDS_CPU_CONTRACTION_PANELS_H

#include "backends/cpu/contraction/matrix.h"
#include "base/system.h"
#include "ir/constant.h"

/* One axis of the plain form. */
typedef struct panel_axis {
    int64_t size, stride;
} panel_axis;

/* A panel has taps.size * depth.size rows, with the taps outermost. It fills the parameters of an ir_packing. */
typedef struct panel_format {
    panel_axis groups, columns, taps, depth;
    int64_t width;
    int32_t dtype, isa;
} panel_format;

/* Fills in the rest of a format whose axes are set. Equivalent formats then compare equal. */
void panel_format_complete(panel_format *format, keel_dtype dtype, isa_level isa);

ir_packing panel_packing(const panel_format *format);

/* False if the packing is of another kind. */
bool panel_format_of(const ir_packing *packing, panel_format *out);

extern const ir_packer panel_packer;

size_t panel_format_bytes(const panel_format *format);

static inline int64_t panel_rows(const panel_format *format) { return format->taps.size * format->depth.size; }
static inline int64_t panels_per_group(const panel_format *format) {
    return ceil_div(format->columns.size, format->width);
}
static inline int64_t panel_count(const panel_format *format) { return format->groups.size * panels_per_group(format); }

/* The panel that starts at `column` of `group`. Its depth stride is its width. */
static inline matrix panel_at(const panel_format *format, const void *packed, int64_t group, int64_t column) {
    int64_t offset = (group * format->columns.size + column) * panel_rows(format);
    return (matrix){.data = element_at(packed, format->dtype, offset),
                    .dtype = format->dtype,
                    .depth_stride = min_i64(format->width, format->columns.size - column),
                    .column_stride = 1};
}

/* The number of rows whose elements are interleaved in one word. */
static inline int64_t panel_interleave(const panel_format *format) { return element_bytes(format->dtype) == 1 ? 4 : 1; }

/* Packs one panel, counted over all groups, into its place in `packed`. The plain form need not be dense. */
void panel_pack(const panel_format *format, const void *plain, void *packed, int64_t panel);

#endif
