#include "backends/cpu/movement/grid_sample.h"

#include "backends/cpu/movement/widening.h"
#include "backends/cpu/vector/lanes.h"

typedef struct corner_block {
    int32_t offsets[GRID_MAX_CORNERS][GRID_BLOCK]; /* negative outside the image */
    float weights[GRID_MAX_CORNERS][GRID_BLOCK];
    float starts[GRID_BLOCK]; /* of each sum: 0 or NaN */
} corner_block;

typedef struct sample_tap {
    vi32 offset;
    vf32 weight;
} sample_tap;

static vf32 padded(const grid_params *p, vf32 pixel, int64_t size) {
    if (p->attrs.padding == IR_GRID_ZEROS) return pixel;
    if (p->attrs.padding == IR_GRID_REFLECTION && size > 1) {
        reflection r = grid_reflection(p, size);
        vf32 low = vf32_splat((float)r.low), period = vf32_splat((float)(2 * r.span));
        vf32 distance = vf32_abs(vf32_sub(pixel, low));
        vf32 phase = vf32_fnma(vf32_trunc(vf32_div(distance, period)), period, distance);
        pixel = vf32_add(vf32_min(phase, vf32_sub(period, phase)), low);
    }
    pixel = vf32_select(vf32_gt(pixel, vf32_zero()), pixel, vf32_zero());
    return vf32_at_most(pixel, vf32_splat((float)(size - 1)));
}

static KEEL_INLINE sample_tap make_tap(vf32 pixel, vf32 weight, int64_t size, int64_t stride) {
    vmask inside = vmask_and(vf32_ge(pixel, vf32_zero()), vf32_lt(pixel, vf32_splat((float)size)));
    vi32 offset = vi32_mul(vf32_to_int(vf32_select(inside, pixel, vf32_zero())), vi32_splat((int32_t)stride));
    return (sample_tap){vi32_select(inside, offset, vi32_splat(-1)), weight};
}

static KEEL_INLINE vf32 cubic(vf32 x, float third, float second, float first, float constant) {
    vf32 sum = vf32_add(vf32_mul(x, vf32_splat(third)), vf32_splat(second));
    return vf32_add(vf32_mul(vf32_add(vf32_mul(sum, x), vf32_splat(first)), x), vf32_splat(constant));
}

static KEEL_INLINE void find_taps(const grid_params *p, ir_grid_mode mode, vf32 position, int axis, sample_tap *taps) {
    int64_t size = p->x.shape.dims[2 + axis], stride = p->x.strides[2 + axis];
    vf32 one = vf32_splat(1), base = vf32_floor(position), fraction = vf32_sub(position, base);
    if (mode == IR_GRID_NEAREST) {
        taps[0] = make_tap(vf32_round(position), one, size, stride);
    } else if (mode == IR_GRID_LINEAR) {
        taps[0] = make_tap(base, vf32_sub(one, fraction), size, stride);
        taps[1] = make_tap(vf32_add(base, one), fraction, size, stride);
    } else {
        const float a = IR_CUBIC_SHARPNESS;
        for (int i = 0; i < GRID_MAX_TAPS; i++) {
            vf32 step = vf32_splat((float)(i - 1)), distance = vf32_abs(vf32_sub(fraction, step));
            vf32 weight =
                i == 1 || i == 2 ? cubic(distance, a + 2, -(a + 3), 0, 1) : cubic(distance, a, -5 * a, 8 * a, -4 * a);
            taps[i] = make_tap(padded(p, vf32_add(base, step), size), weight, size, stride);
        }
    }
}

static KEEL_INLINE sample_tap joined(sample_tap a, sample_tap b) {
    vi32 outside = vi32_shift_right(vi32_or(a.offset, b.offset), 31);
    return (sample_tap){vi32_or(vi32_add(a.offset, b.offset), outside), vf32_mul(a.weight, b.weight)};
}

static KEEL_INLINE void keep_corner(corner_block *b, int corner, int64_t i, sample_tap t) {
    vi32_store(b->offsets[corner] + i, t.offset);
    vf32_store(b->weights[corner] + i, t.weight);
}

static KEEL_INLINE void find_corners_as(const grid_params *restrict p, const void *const *positions, int64_t count,
                                        corner_block *restrict b, ir_grid_mode mode) {
    int tap_count = ir_grid_taps(mode), last = p->axes - 1;
    for (int64_t i = 0; i < count; i += VF32_LANES) {
        int64_t n = min_i64(count - i, VF32_LANES);
        vf32 x = load_part((const float *)positions[last] + i, n),
             y = load_part((const float *)positions[last - 1] + i, n);
        vf32_store(b->starts + i, grid_shows_nan(p) ? vf32_add(vf32_sub(x, x), vf32_sub(y, y)) : vf32_zero());
        sample_tap columns[GRID_MAX_TAPS], rows[GRID_MAX_TAPS], layers[GRID_MAX_TAPS];
        find_taps(p, mode, x, last, columns);
        find_taps(p, mode, y, last - 1, rows);
        bool is_volume = mode != IR_GRID_CUBIC && last == 2;
        if (is_volume) find_taps(p, mode, load_part((const float *)positions[0] + i, n), 0, layers);
        for (int row = 0; row < tap_count; row++) {
            KEEL_UNROLL
            for (int column = 0; column < tap_count; column++) {
                sample_tap t = joined(columns[column], rows[row]);
                int corner = row * tap_count + column;
                keep_corner(b, corner, i, is_volume ? joined(t, layers[0]) : t);
                if (is_volume && mode == IR_GRID_LINEAR) keep_corner(b, 4 + corner, i, joined(t, layers[1]));
            }
        }
    }
}

static void find_corners(const grid_params *p, const void *const *positions, int64_t count, corner_block *b) {
    switch (p->attrs.mode) {
    case IR_GRID_LINEAR: find_corners_as(p, positions, count, b, IR_GRID_LINEAR); break;
    case IR_GRID_NEAREST: find_corners_as(p, positions, count, b, IR_GRID_NEAREST); break;
    default: find_corners_as(p, positions, count, b, IR_GRID_CUBIC); break;
    }
}

/* ---- A vector holds channels of one sample ---- */

static KEEL_INLINE void sample_strip(const corner_block *b, int corners, int64_t i, void *to, int64_t at,
                                     const void *image, int64_t channel, int vectors, keel_dtype dtype) {
    vf32 sums[STRIP_VECTORS];
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) sums[v] = vf32_splat(b->starts[i]);
    for (int corner = 0; corner < corners; corner++) {
        int64_t offset = b->offsets[corner][i];
        if (offset < 0) continue;
        vf32 weight = vf32_splat(b->weights[corner][i]);
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[v] = vf32_fma(vf32_load_as(dtype, image, offset + channel + v * VF32_LANES), weight, sums[v]);
        }
    }
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) store_floats(dtype, to, at + channel + v * VF32_LANES, sums[v]);
}

static KEEL_INLINE void sample_pixels(const grid_params *p, const corner_block *b, void *to, const void *image,
                                      int64_t count, keel_dtype dtype) {
    int64_t channels = p->x.shape.dims[1];
    int corners = p->corners;
    for (int64_t i = 0; i < count; i++) {
        int64_t channel = 0;
        for (; dtype == KEEL_FLOAT32 && channel + STRIP_WIDTH <= channels; channel += STRIP_WIDTH) {
            sample_strip(b, corners, i, to, i * channels, image, channel, STRIP_VECTORS, dtype);
        }
        for (; channel < channels; channel += VF32_LANES) {
            sample_strip(b, corners, i, to, i * channels, image, min_i64(channel, channels - VF32_LANES), 1, dtype);
        }
    }
}

static void by_pixel(const grid_params *p, void *to, const void *image, const void *const *positions, int64_t count) {
    corner_block b;
    find_corners(p, positions, count, &b);
    if (p->dtype == KEEL_FLOAT32) {
        sample_pixels(p, &b, to, image, count, KEEL_FLOAT32);
    } else {
        sample_pixels(p, &b, to, image, count, p->dtype);
    }
}

/* ---- A vector holds samples of one channel ---- */

/* The channels that share each load of an offset. */
#define SHARING_CHANNELS 3

/* Halves are picked as integers, and widened together. */
static KEEL_INLINE vf32 pick(const void *plane, const int32_t *offsets, keel_dtype dtype) {
    if (dtype != KEEL_FLOAT32) {
        uint16_t halves[VF32_LANES];
        for (int i = 0; i < VF32_LANES; i++) halves[i] = ((const uint16_t *)plane)[offsets[i]];
        return vf32_load_as(dtype, halves, 0);
    }
    vf32 x = vf32_zero();
    KEEL_UNROLL
    for (int i = 0; i < VF32_LANES; i++) x[i] = ((const float *)plane)[offsets[i]];
    return x;
}

static KEEL_INLINE void sample_planes(const grid_params *p, const corner_block *b, const int32_t (*picked)[GRID_BLOCK],
                                      void *to, const char *image, int64_t first, int64_t count, int channels,
                                      keel_dtype dtype) {
    int64_t plane_bytes = p->x.strides[1] * (dtype == KEEL_FLOAT32 ? 4 : 2);
    for (int64_t i = 0; i < count; i += VF32_LANES) {
        vf32 sums[SHARING_CHANNELS];
        KEEL_UNROLL
        for (int c = 0; c < channels; c++) sums[c] = vf32_load(b->starts + i);
        for (int corner = 0; corner < p->corners; corner++) {
            vf32 inside =
                vf32_from_bits(vi32_shift_right(vi32_xor(vi32_load(b->offsets[corner] + i), vi32_splat(-1)), 31));
            vf32 weight = vf32_and(vf32_load(b->weights[corner] + i), inside);
            KEEL_UNROLL
            for (int c = 0; c < channels; c++) {
                vf32 x = pick(image + (first + c) * plane_bytes, picked[corner] + i, dtype);
                sums[c] = vf32_fma(vf32_and(x, inside), weight, sums[c]);
            }
        }
        KEEL_UNROLL
        for (int c = 0; c < channels; c++) {
            int64_t at = (first + c) * p->output.strides[1] + i;
            if (count - i >= VF32_LANES) store_floats(dtype, to, at, sums[c]);
            if (count - i < VF32_LANES) store_any(dtype, to, at, sums[c], count - i);
        }
    }
}

static void by_plane(const grid_params *p, void *to, const void *image, const void *const *positions, int64_t count) {
    corner_block b;
    find_corners(p, positions, count, &b);
    int32_t safe[GRID_MAX_CORNERS][GRID_BLOCK]; /* a corner outside reads the first pixel, and ignores it */
    for (int corner = 0; corner < p->corners; corner++) {
        for (int64_t i = 0; i < count; i += VF32_LANES) {
            vi32_store(safe[corner] + i, vi32_max(vi32_load(b.offsets[corner] + i), vi32_splat(0)));
        }
    }
    const int32_t(*picked)[GRID_BLOCK] = (const int32_t(*)[GRID_BLOCK])safe;
    int64_t channel = 0, channels = p->x.shape.dims[1];
    for (; p->dtype == KEEL_FLOAT32 && channel + SHARING_CHANNELS <= channels; channel += SHARING_CHANNELS) {
        sample_planes(p, &b, picked, to, image, channel, count, SHARING_CHANNELS, KEEL_FLOAT32);
    }
    for (; p->dtype == KEEL_FLOAT32 && channel < channels; channel++) {
        sample_planes(p, &b, picked, to, image, channel, count, 1, KEEL_FLOAT32);
    }
    for (; channel < channels; channel++) {
        sample_planes(p, &b, picked, to, image, channel, count, 1,
                      p->dtype == KEEL_FLOAT16 ? KEEL_FLOAT16 : KEEL_BFLOAT16);
    }
}

const grid_loops ISA_NAME(grid_table) = {VF32_LANES, by_pixel, by_plane};
