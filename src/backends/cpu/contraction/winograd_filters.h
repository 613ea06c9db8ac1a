/* The resident form of 3x3 weights for Winograd's method. First come the transformed filters: float32 panels for each
 * point in turn, padded to whole vectors. Then comes what the guard found, and last the panels of the direct method,
 * which takes what the guard turns away. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_WINOGRAD_FILTERS_H
#define KEEL_BACKENDS_CPU_CONTRACTION_WINOGRAD_FILTERS_H

#include "backends/cpu/contraction/panels.h"

typedef struct winograd_format {
    panel_format direct;
    int32_t size;       /* of a square of outputs: 2 or 4 */
    int32_t is_flipped; /* the convolution is transposed, which at stride 1 reverses its taps */
} winograd_format;

extern const ir_packer winograd_packer;
ir_packing winograd_packing(const winograd_format *format);

/* The output channels, rounded up to a whole vector. */
int64_t winograd_padded_columns(const winograd_format *format);

/* The floats from one point's filters to the next one's. */
int64_t winograd_filter_stride(const winograd_format *format);

/* Of the transformed filters alone. */
size_t winograd_filter_bytes(const winograd_format *format);

/* The parts of the resident form. */
typedef struct winograd_weights {
    const float *filters;   /* NULL if the guard turned them away */
    const float *strengths; /* of the input channels, for the guard */
    const void *panels;
} winograd_weights;

winograd_weights winograd_weights_in(const winograd_format *format, const void *packed);

/* For weights that are made into that form on each run: its size, and the steps that make it. The first is for each
 * panel, and the second follows them all. */
size_t winograd_packed_bytes(const winograd_format *format);
void winograd_pack_panel(const winograd_format *format, const void *plain, void *packed, int64_t panel);
void winograd_judge_filters(const winograd_format *format, void *packed);

#endif
