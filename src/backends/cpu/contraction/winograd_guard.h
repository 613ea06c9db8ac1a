/* The guard finds the filters and patches for which Winograd's method is as accurate as the direct one.
 *
 * A direct convolution rounds each output in proportion to the terms that it sums. Winograd's transforms mix a whole
 * patch and a whole filter, so every output of a tile is rounded in proportion to all of those. The two are alike only
 * if each window holds a fair share of its patch, and each filter spreads its weight over its taps and channels. That
 * is so in trained networks, and not around a masked region or an outlier, or for a sparse or a hand-made filter.
 *
 * Channels may have any units, so both tests weigh each input channel by how strongly the filters read it. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_WINOGRAD_GUARD_H
#define KEEL_BACKENDS_CPU_CONTRACTION_WINOGRAD_GUARD_H

#include "backends/cpu/contraction/panels.h"
#include "backends/cpu/contraction/winograd.h"

static inline int64_t winograd_slices(const panel_format *format) {
    return format->taps.size / WINOGRAD_TAPS / WINOGRAD_TAPS;
}

/* The terms that each point's product sums: the channels of every slice. */
static inline int64_t winograd_depth(const panel_format *format) {
    return winograd_slices(format) * format->depth.size;
}

typedef struct winograd_guard {
    /* Whether every filter in the packed panels suits the method. If so, `strengths` has one for each input channel of
     * each slice. */
    bool (*accepts_filters)(const panel_format *format, const void *panels, float *strengths);

    /* Whether the patches of all slices together suit the method, for the first `height` by `width` outputs of its
     * tile. An accepted patch is finite, and gives finite sums with accepted filters. */
    bool (*accepts_patch)(int size, const float *const *pixels, const float *strengths, int64_t slices,
                          int64_t channels, int64_t height, int64_t width);
} winograd_guard;

ISA_DECLARE(winograd_guard, winograd_guard_table);

#endif
