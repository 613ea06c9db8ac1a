/* The inner loop of a depthwise convolution whose input is a few channels wide and in the first-level cache. It slides
 * along each line with the weights in registers, and so loads each input once for each line of taps. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_DEPTHWISE_BAND_H
#define KEEL_BACKENDS_CPU_CONTRACTION_DEPTHWISE_BAND_H

#include "backends/cpu/contraction/window.h"

/* Some adjacent lines of the output, for the channels of one panel. */
typedef struct depthwise_band {
    /* The input lines under the band, from the first line's first tap on. A line of padding is zeros. */
    const float *const *inputs;
    int64_t input_pitch; /* the stride between pixels; each pixel is readable up to a whole vector */
    int64_t lines, channels;
    window_axis width;    /* the height has the same taps and stride */
    const float *weights; /* [taps, taps, target.stride]; the target's scale is applied to these, and not to the sums */
    epilogue_target target; /* at the first pixel; it has no addend */
} depthwise_band;

static inline bool depthwise_band_supports(const window_axis *height, const window_axis *width) {
    return height->taps == width->taps && height->stride == width->stride && height->dilation == 1 &&
           width->dilation == 1 && (width->taps == 3 || width->taps == 5) && width->stride <= 2;
}

/* Computes the band and runs its epilogue. */
typedef void (*band_convolver)(const depthwise_band *band);

ISA_DECLARE(band_convolver, convolve_band);

#endif
