/* The packed form of 3x3 weights for Winograd's method. First come the transformed filters: float32 panels for each
 * point in turn, padded to whole vectors. Then comes the result of the guard (winograd_guard.h), and last the panels of
 * the direct method, which computes whatever the guard rejects. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_WINOGRAD_FILTERS_H
#define KEEL_BACKENDS_CPU_CONTRACTION_WINOGRAD_FILTERS_H

#include "backends/cpu/contraction/panels.h"

typedef struct winograd_format {
    panel_format direct;
    int32_t size;       /* the side of an output tile: 2 or 4 */
    int32_t is_flipped; /* the convolution is transposed, which at stride 1 reverses its taps */
} winograd_format;

extern const ir_packer winograd_packer;
ir_packing winograd_packing(const winograd_format *format);

/* The output channels, rounded up to a whole vector. */
int64_t winograd_padded_columns(const winograd_format *format);

/* The floats from one point's filters to the next one's. */
int64_t winograd_filter_stride(const winograd_format *format);

/* The size of the transformed filters alone. */
size_t winograd_filter_bytes(const winograd_format *format);

/* Pointers to the parts of the packed form. */
typedef struct winograd_weights {
    const float *filters;   /* NULL if the guard rejected them */
    const float *strengths; /* how strongly the filters read each input channel, for the guard */
    const void *panels;
} winograd_weights;

winograd_weights winograd_weights_in(const winograd_format *format, const void *packed);

/* These pack weights that are not constant, on each run. Call winograd_pack_panel for every panel, from any threads,
 * and then winograd_check_filters once. */
size_t winograd_packed_bytes(const winograd_format *format);
void winograd_pack_panel(const winograd_format *format, const void *plain, void *packed, int64_t panel);
void winograd_check_filters(const winograd_format *format, void *packed);

#endif
