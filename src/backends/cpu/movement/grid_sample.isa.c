#include "backends/cpu/movement/grid_sample.h"

#include "backends/cpu/movement/widening.h"
#include "backends/cpu/vector/lanes.h"

typedef struct corner_block {
    int32_t offsets[GRID_MAX_CORNERS][GRID_BLOCK]; /* negative outside the image */
    float weights[GRID_MAX_CORNERS][GRID_BLOCK];
    float starts[GRID_BLOCK]; /* of each sum: 0 or NaN */
} corner_block;

typedef struct tap {
    vi32 offset;
    vf32 weight;
} tap;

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

static KEEL_INLINE tap make_tap(vf32 pixel, vf32 weight, int64_t size, int64_t stride) {
    vmask inside = vmask_and(vf32_ge(pixel, vf32_zero()), vf32_lt(pixel, vf32_splat((float)size)));
    vi32 offset = vi32_mul(vf32_to_int(vf32_select(inside, pixel, vf32_zero())), vi32_splat((int32_t)stride));
    return (tap){vi32_select(inside, offset, vi32_splat(-1)), weight};
}

static KEEL_INLINE vf32 cubic(vf32 x, float third, float second, float first, float constant) {
    vf32 sum = vf32_add(vf32_mul(x, vf32_splat(third)), vf32_splat(second));
    return vf32_add(vf32_mul(vf32_add(vf32_mul(sum, x), vf32_splat(first)), x), vf32_splat(constant));
}

static KEEL_INLINE void find_taps(const grid_params *p, vf32 position, int axis, tap *taps) {
    int64_t size = p->x.shape.dims[2 + axis], stride = p->x.strides[2 + axis];
    vf32 one = vf32_splat(1), base = vf32_floor(position), fraction = vf32_sub(position, base);
    if (p->attrs.mode == IR_GRID_NEAREST) {
        taps[0] = make_tap(vf32_round(position), one, size, stride);
    } else if (p->attrs.mode == IR_GRID_LINEAR) {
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

/* Each axis multiplies the corners so far by its taps. */
static void find_corners(const grid_params *p, const void *const *positions, int64_t count, corner_block *b) {
    int tap_count = ir_grid_taps(p->attrs.mode);
    for (int64_t i = 0; i < count; i += VF32_LANES) {
        vf32 start = vf32_zero();
        vi32_store(b->offsets[0] + i, vi32_splat(0));
        vf32_store(b->weights[0] + i, vf32_splat(1));
        for (int axis = p->axes - 1, made = 1; axis >= 0; axis--, made *= tap_count) {
            vf32 position = load_part((const float *)positions[axis] + i, min_i64(count - i, VF32_LANES));
            if (grid_shows_nan(p)) start = vf32_add(start, vf32_sub(position, position));
            tap taps[GRID_MAX_TAPS];
            find_taps(p, position, axis, taps);
            for (int corner = 0; corner < made; corner++) {
                vi32 offset = vi32_load(b->offsets[corner] + i);
                vf32 weight = vf32_load(b->weights[corner] + i);
                for (int t = 0; t < tap_count; t++) {
                    vi32 outside = vi32_shift_right(vi32_or(offset, taps[t].offset), 31);
                    vi32_store(b->offsets[t * made + corner] + i, vi32_or(vi32_add(offset, taps[t].offset), outside));
                    vf32_store(b->weights[t * made + corner] + i, vf32_mul(weight, taps[t].weight));
                }
            }
        }
        vf32_store(b->starts + i, start);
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

static KEEL_INLINE void pick_corners(void *values, const int32_t *offsets, const char *plane, int64_t count,
                                     int64_t size) {
    for (int64_t i = 0; i < count; i += 4) {
        KEEL_UNROLL
        for (int j = 0; j < 4; j++)
            memcpy((char *)values + (i + j) * size, plane + offsets[i + j] * size, (size_t)size);
    }
}

static void by_plane(const grid_params *p, void *to, const void *image, const void *const *positions, int64_t count) {
    corner_block b;
    find_corners(p, positions, count, &b);
    int32_t picked[GRID_MAX_CORNERS][GRID_BLOCK]; /* a corner outside reads the first pixel, and ignores it */
    int64_t whole = round_up(count, VF32_LANES), size = (int64_t)keel_dtype_size(p->dtype);
    for (int corner = 0; corner < p->corners; corner++) {
        for (int64_t i = 0; i < whole; i += VF32_LANES) {
            vi32_store(picked[corner] + i, vi32_max(vi32_load(b.offsets[corner] + i), vi32_splat(0)));
        }
    }
    float values[GRID_MAX_CORNERS][GRID_BLOCK];
    for (int64_t channel = 0; channel < p->x.shape.dims[1]; channel++) {
        const char *plane = (const char *)image + channel * p->x.strides[1] * size;
        for (int corner = 0; corner < p->corners; corner++) {
            if (size == sizeof(float)) {
                pick_corners(values[corner], picked[corner], plane, whole, sizeof(float));
            } else {
                pick_corners(values[corner], picked[corner], plane, whole, sizeof(uint16_t));
            }
        }
        for (int64_t i = 0; i < count; i += VF32_LANES) {
            vf32 sum = vf32_load(b.starts + i);
            for (int corner = 0; corner < p->corners; corner++) {
                vf32 more = vf32_fma(vf32_load_as(p->dtype, values[corner], i), vf32_load(b.weights[corner] + i), sum);
                sum = vf32_select(vi32_lt(vi32_load(b.offsets[corner] + i), vi32_splat(0)), sum, more);
            }
            store_any(p->dtype, to, channel * p->output.strides[1] + i, sum, min_i64(count - i, VF32_LANES));
        }
    }
}

const grid_loops ISA_NAME(grid_table) = {VF32_LANES, by_pixel, by_plane};
