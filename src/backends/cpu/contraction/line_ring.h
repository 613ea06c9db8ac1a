/* A depthwise convolution whose input is computed a few lines at a time, just before it is read. Each panel of its
 * channels passes through a ring of a few lines of floats, which stay in the first-level cache. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_LINE_RING_H
#define KEEL_BACKENDS_CPU_CONTRACTION_LINE_RING_H

#include "backends/cpu/contraction/depthwise_band.h"

/* What a kernel does for one panel of one image. `state` is its own, and pixels are counted over the batch. */
typedef struct ring_stages {
    /* Writes some pixels of the input, a panel's width apart. */
    void (*fill)(void *state, float *out, int64_t first_pixel, int64_t count);

    /* Fills in the band's weights and target, and computes the band. */
    void (*convolve)(void *state, depthwise_band *band, int64_t first_pixel);
} ring_stages;

/* One unit of work: one panel of channels, over one strip of an image's lines. */
typedef struct ring_task {
    int64_t image, strip, column, columns;
    float *ring;
    float *spare; /* scratch memory for the kernel */
} ring_task;

/* Immutable once made. */
typedef struct line_ring {
    work work; /* split over images * strips * panel blocks */
    window window;
    int64_t width;                  /* the channels of a panel: whole vectors */
    int64_t band_lines, ring_lines; /* the output lines of a band, and the input lines under them */
    int64_t line_floats;
    partition strips, panel_blocks; /* these divide one image's output lines, and the panels */

    /* The kernel's function for one task. It sets up the kernel's state, and calls line_ring_pass. */
    void (*begin)(const cpu_call *call, const ring_task *at);
} line_ring;

/* Whether the convolution has one channel in each group, and a window that depthwise_band.h supports.
 * is_common_depthwise in passes/quantize.c quantises only convolutions that pass this test. */
bool line_ring_supports(const window *w);

/* line_ring_make sizes the ring, and its result must be the first member of the kernel's parameters. line_ring_share
 * then plans the tasks. `pixel_bytes` is what `fill` reads for a pixel over all panels, and `panel_cycles` is the time
 * of both stages for one pixel of one panel. */
line_ring line_ring_make(const window *w, int64_t width, void (*begin)(const cpu_call *, const ring_task *));
void line_ring_share(line_ring *ring, int64_t pixel_bytes, double panel_cycles, size_t spare_bytes, int threads);

void line_ring_pass(const line_ring *ring, const ring_task *at, const ring_stages *stages, void *state);

/* Returns the prefetch with which a product that fills the ring from a packed panel of `rows` fetches the next
 * panel. */
tile_prefetch line_ring_prefetch(const line_ring *ring, const panel_piece *panel, int64_t rows);

#endif
