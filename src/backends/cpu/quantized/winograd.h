/* Winograd's F(2x2, 3x3) in integers, for processors that multiply codes as 16-bit pairs anyway. It takes 16 products
 * for a tile of four outputs, where the direct way takes 36. With the weight transform doubled along each axis, every
 * transform is only additions, so the sums are exactly four times the direct ones. */
#ifndef KEEL_BACKENDS_CPU_QUANTIZED_WINOGRAD_H
#define KEEL_BACKENDS_CPU_QUANTIZED_WINOGRAD_H

#include "backends/cpu/quantized/tiles.h"

#define CODE_POINTS 16

/* Four times a sum must fit an int32. */
#define MAX_WINOGRAD_CHANNELS (INT32_MAX / (4 * 9 * 255 * 128))

/* Each writes or reads one value for each point, `point_stride` words apart. */
typedef struct code_transforms {
    /* Transforms the 4x4 pixels under a tile, each `words` long. */
    void (*input)(float *out, int64_t point_stride, const float *const pixels[CODE_POINTS], int64_t words);

    /* Transforms a packed panel of 9 * `channels` codes into one panel for each point, in the form for LEFT_PAIRS. */
    void (*weights)(float *out, int64_t point_stride, const void *panel, int64_t channels, int64_t columns);

    /* Transforms the sums of adjacent tiles into two lines of pixels. Each tile's sums and each pixel take `width`
     * words. */
    void (*output)(float *upper, float *lower, const float *sums, int64_t point_stride, int64_t tiles, int64_t width);
} code_transforms;

ISA_DECLARE(code_transforms, code_transform_table);

#endif
