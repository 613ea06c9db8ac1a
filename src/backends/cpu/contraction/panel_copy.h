/* Copies of a matrix into the row-major panels that tiles read. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_PANEL_COPY_H
#define KEEL_BACKENDS_CPU_CONTRACTION_PANEL_COPY_H

#include "backends/cpu/contraction/matrix.h"
#include "backends/cpu/simd/isa_table.h"

typedef struct panel_copy_kernels {
    int lanes;

    /* Converts to float32, with each row padded with zeros to a whole vector. One of the strides must be 1. */
    void (*widen)(float *to, const matrix *from, int64_t depth, int64_t columns);

    /* Transposes without converting, and adds no padding. The depth stride must be 1. Row i * taps + t of `from`
     * becomes row t * depth / taps + i. */
    void (*transpose)(void *to, const matrix *from, int64_t depth, int64_t columns, int64_t taps);
} panel_copy_kernels;

ISA_DECLARE(panel_copy_kernels, panel_copy_table);

/* Returns a panel as tiles read it: in place if it has that form already, and otherwise widened into `spare`. */
static inline const float *panel_as_floats(const panel_copy_kernels *kernels, const matrix *panel, int64_t depth,
                                           int64_t columns, float *spare) {
    bool is_padded =
        panel->column_stride == 1 && panel->depth_stride == columns && (columns & (kernels->lanes - 1)) == 0;
    if (panel->dtype == KEEL_FLOAT32 && is_padded) return panel->data;
    kernels->widen(spare, panel, depth, columns);
    return spare;
}

#endif
