#include "backends/cpu/contraction/depthwise.h"

#include "backends/cpu/contraction/sink_simd.h"

/* The output pixels that are summed together, for one vector of channels. */
#define PIXELS 8
#define MAX_UNROLLED_TAPS 7

/* Up to PIXELS pixels of a line. */
typedef struct stretch {
    const depthwise_line *line;
    int64_t first, count;
    sink sink;
} stretch;

static KEEL_INLINE void clear(vf32 sums[PIXELS]) {
    KEEL_UNROLL
    for (int i = 0; i < PIXELS; i++) sums[i] = vf32_zero();
}

/* For any geometry, and any number of lanes. */
static void convolve_channels(const stretch *s, int64_t channel, int64_t lanes) {
    const depthwise_line *line = s->line;
    vf32 sums[PIXELS];
    clear(sums);
    for (int64_t tap = 0; tap < line->width.taps; tap++) {
        int64_t columns[PIXELS];
        KEEL_UNROLL
        for (int i = 0; i < PIXELS; i++) {
            columns[i] = i < s->count ? window_source(&line->width, line->transposed, s->first + i, tap) : -1;
        }
        for (int64_t row = 0; row < line->source_count; row++) {
            const float *input = line->sources[row].input + channel;
            vf32 weight = load_lanes(line->sources[row].weights + tap * line->channels + channel, lanes);
            KEEL_UNROLL
            for (int i = 0; i < PIXELS; i++) {
                if (columns[i] < 0) continue;
                sums[i] = vf32_fma(load_lanes(input + columns[i] * line->channels, lanes), weight, sums[i]);
            }
        }
    }
    sink_store(&s->sink, channel, lanes, sums, PIXELS, s->count);
}

/* Loads each input once, for all the pixels that use it. Bit j of `present` says whether column start + j exists. */
static KEEL_INLINE void add_source(vf32 sums[PIXELS], const depthwise_source *source, int64_t channels, int64_t channel,
                                   int64_t start, uint32_t present, int taps, int stride) {
    vf32 weights[MAX_UNROLLED_TAPS];
    KEEL_UNROLL
    for (int tap = 0; tap < taps; tap++) weights[tap] = vf32_load(source->weights + tap * channels + channel);
    int64_t offset = start * channels + channel;
    KEEL_UNROLL
    for (int j = 0; j < (PIXELS - 1) * stride + taps; j++, offset += channels) {
        if (!(present >> j & 1)) continue;
        vf32 x = vf32_load(source->input + offset);
        KEEL_UNROLL
        for (int i = 0; i < PIXELS; i++) {
            int tap = j - i * stride;
            if (tap >= 0 && tap < taps) sums[i] = vf32_fma(x, weights[tap], sums[i]);
        }
    }
}

/* Computes the whole vectors of channels, and returns how many channels that is. */
static KEEL_INLINE int64_t convolve_unrolled(const stretch *s, int taps, int stride) {
    const depthwise_line *line = s->line;
    int64_t start = s->first * stride - line->width.padding, channels = line->channels;
    int64_t span = (s->count - 1) * stride + taps;
    int64_t begin = max_i64(-start, 0), end = min_i64(line->width.input - start, span);
    if (begin >= end) return 0;
    uint32_t present = (1U << end) - (1U << begin);

    int64_t channel = 0;
    for (; channel + VF32_LANES <= channels; channel += VF32_LANES) {
        vf32 sums[PIXELS];
        clear(sums);
        for (int64_t row = 0; row < line->source_count; row++) {
            add_source(sums, &line->sources[row], channels, channel, start, present, taps, stride);
        }
        sink_store(&s->sink, channel, VF32_LANES, sums, PIXELS, s->count);
    }
    return channel;
}

static int64_t convolve_common(const stretch *s) {
    const window_axis *width = &s->line->width;
    if (s->line->transposed || width->dilation != 1 || width->stride > 2) return 0;
    bool is_strided = width->stride == 2;
    switch (width->taps) {
    case 3: return is_strided ? convolve_unrolled(s, 3, 2) : convolve_unrolled(s, 3, 1);
    case 5: return is_strided ? convolve_unrolled(s, 5, 2) : convolve_unrolled(s, 5, 1);
    case 7: return is_strided ? convolve_unrolled(s, 7, 2) : convolve_unrolled(s, 7, 1);
    default: return 0;
    }
}

static void convolve_line(const depthwise_line *line) {
    for (int64_t first = line->begin; first < line->end; first += PIXELS) {
        stretch s = {line, first, min_i64(PIXELS, line->end - first), sink_at(&line->sink, first, 0)};
        for (int64_t channel = convolve_common(&s); channel < line->channels; channel += VF32_LANES) {
            convolve_channels(&s, channel, min_i64(VF32_LANES, line->channels - channel));
        }
        sink_activate(&s.sink, s.count, line->channels);
    }
}

const depthwise_kernels ISA_NAME(depthwise_table) = {.lanes = VF32_LANES, .convolve_line = convolve_line};
