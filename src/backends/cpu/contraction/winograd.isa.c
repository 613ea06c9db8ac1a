#include "backends/cpu/contraction/winograd.h"

#include "backends/cpu/contraction/epilogue_simd.h"

#define SIDE WINOGRAD_MAX_SIDE

/* F(2, 3) interpolates at 0, 1, -1 and infinity. F(4, 3) does so at 0, NEAR, -NEAR, FAR, -FAR and infinity. These two
 * are close to reciprocals, which loses less to rounding than 1 and 2 do, and their products are exact in a float. */
#define NEAR 0.625f
#define FAR 1.5f

static KEEL_INLINE vf32 times(float factor, vf32 x) { return vf32_mul(vf32_splat(factor), x); }
static KEEL_INLINE vf32 plus_times(vf32 sum, float factor, vf32 x) { return vf32_fma(vf32_splat(factor), x, sum); }
static KEEL_INLINE vf32 minus_times(vf32 sum, float factor, vf32 x) { return vf32_fnma(vf32_splat(factor), x, sum); }

/* The filter as a polynomial at `point` and at -`point`, divided by the product of the distances to the other points.
 */
static KEEL_INLINE void filter_at_pair(const vf32 g[], float point, float distances, vf32 out[2]) {
    vf32 even = plus_times(g[0], point * point, g[2]);
    out[0] = times(1 / distances, plus_times(even, point, g[1]));
    out[1] = times(1 / distances, minus_times(even, point, g[1]));
}

static KEEL_INLINE void transform_filter_line(int size, const vf32 g[], vf32 out[]) {
    if (size == 2) {
        out[0] = g[0];
        filter_at_pair(g, 1, 2, out + 1);
    } else {
        out[0] = times(1 / (NEAR * NEAR * FAR * FAR), g[0]);
        filter_at_pair(g, NEAR, 2 * NEAR * NEAR * (NEAR * NEAR - FAR * FAR), out + 1);
        filter_at_pair(g, FAR, 2 * FAR * FAR * (FAR * FAR - NEAR * NEAR), out + 3);
    }
    out[size + 1] = g[2];
}

static KEEL_INLINE void input_at_pair(const vf32 d[], float point, float other, vf32 out[2]) {
    vf32 even = minus_times(d[4], other * other, d[2]), odd = minus_times(d[3], other * other, d[1]);
    out[0] = plus_times(even, point, odd);
    out[1] = minus_times(even, point, odd);
}

static KEEL_INLINE vf32 input_at_end(const vf32 d[]) {
    return plus_times(minus_times(d[4], NEAR * NEAR + FAR * FAR, d[2]), NEAR * NEAR * FAR * FAR, d[0]);
}

static KEEL_INLINE void transform_input_line(int size, const vf32 d[], vf32 out[]) {
    if (size == 2) {
        out[0] = vf32_sub(d[0], d[2]);
        out[1] = vf32_add(d[2], d[1]);
        out[2] = vf32_sub(d[2], d[1]);
        out[3] = vf32_sub(d[3], d[1]);
        return;
    }
    out[0] = input_at_end(d);
    input_at_pair(d, NEAR, FAR, out + 1);
    input_at_pair(d, FAR, NEAR, out + 3);
    out[5] = input_at_end(d + 1);
}

static KEEL_INLINE void transform_output_line(int size, const vf32 m[], vf32 out[]) {
    vf32 near_even = vf32_add(m[1], m[2]), near_odd = vf32_sub(m[1], m[2]);
    if (size == 2) {
        out[0] = vf32_add(m[0], near_even);
        out[1] = vf32_add(m[3], near_odd);
        return;
    }
    vf32 far_even = vf32_add(m[3], m[4]), far_odd = vf32_sub(m[3], m[4]);
    out[0] = vf32_add(vf32_add(m[0], near_even), far_even);
    out[1] = plus_times(times(NEAR, near_odd), FAR, far_odd);
    out[2] = plus_times(times(NEAR * NEAR, near_even), FAR * FAR, far_even);
    out[3] = plus_times(plus_times(m[5], NEAR * NEAR * NEAR, near_odd), FAR * FAR * FAR, far_odd);
}

/* Each transform is applied down the columns, into `half`, and then along the rows. */
static KEEL_INLINE void set_column(vf32 half[][SIDE], int column, const vf32 values[], int count) {
    KEEL_UNROLL
    for (int i = 0; i < count; i++) half[i][column] = values[i];
}

static KEEL_INLINE void store_points(float *to, int64_t point_stride, const vf32 values[], int count) {
    KEEL_UNROLL
    for (int j = 0; j < count; j++) vf32_store(to + j * point_stride, values[j]);
}

static KEEL_INLINE void transform_filter(int size, const matrix *first, int64_t tap_stride, int64_t lanes, float *to,
                                         int64_t point_stride) {
    int side = winograd_side(size);
    vf32 half[SIDE][SIDE], line[SIDE], result[SIDE];
    for (int j = 0; j < WINOGRAD_TAPS; j++) {
        for (int i = 0; i < WINOGRAD_TAPS; i++) {
            line[i] = vf32_load_first_as(first->dtype, first->data, (i * WINOGRAD_TAPS + j) * tap_stride, lanes);
        }
        transform_filter_line(size, line, result);
        set_column(half, j, result, side);
    }
    for (int64_t i = 0; i < side; i++) {
        transform_filter_line(size, half[i], result);
        store_points(to + i * side * point_stride, point_stride, result, side);
    }
}

static void transform_filters(int size, const matrix *panel, int64_t depth, bool is_flipped, float *to,
                              int64_t point_stride) {
    int64_t columns = panel->depth_stride, tap_stride = is_flipped ? -depth * columns : depth * columns;
    int64_t first_row = is_flipped ? (WINOGRAD_TAPS * WINOGRAD_TAPS - 1) * depth : 0;
    for (int64_t k = 0; k < depth; k++) {
        for (int64_t column = 0; column < columns; column += VF32_LANES, to += VF32_LANES) {
            matrix first = matrix_at(panel, first_row + k, column);
            int64_t lanes = min_i64(VF32_LANES, columns - column);
            if (size == 2) {
                transform_filter(2, &first, tap_stride, lanes, to, point_stride);
            } else {
                transform_filter(4, &first, tap_stride, lanes, to, point_stride);
            }
        }
    }
}

static KEEL_INLINE void transform_patch(int size, const float *const *pixels, int64_t channel, int64_t lanes, float *to,
                                        int64_t point_stride) {
    int side = winograd_side(size);
    vf32 half[SIDE][SIDE], line[SIDE], result[SIDE];
    KEEL_UNROLL
    for (int j = 0; j < side; j++) {
        KEEL_UNROLL
        for (int i = 0; i < side; i++) line[i] = load_part(pixels[i * side + j] + channel, lanes);
        transform_input_line(size, line, result);
        set_column(half, j, result, side);
    }
    KEEL_UNROLL
    for (int i = 0; i < side; i++, to += side * point_stride) {
        transform_input_line(size, half[i], result);
        store_points(to + channel, point_stride, result, side);
    }
}

static KEEL_INLINE void transform_patches(int size, const float *const *pixels, int64_t channels, float *to,
                                          int64_t point_stride) {
    int64_t channel = 0;
    for (; channel + VF32_LANES <= channels; channel += VF32_LANES) {
        transform_patch(size, pixels, channel, VF32_LANES, to, point_stride);
    }
    if (channel < channels) transform_patch(size, pixels, channel, channels - channel, to, point_stride);
}

static void transform_input(int size, const float *const *pixels, int64_t channels, float *to, int64_t point_stride) {
    if (size == 2) {
        transform_patches(2, pixels, channels, to, point_stride);
    } else {
        transform_patches(4, pixels, channels, to, point_stride);
    }
}

static KEEL_INLINE void transform_tile(int size, const float *from, int64_t point_stride, const winograd_tile *tile) {
    int side = winograd_side(size);
    epilogue_target lines[SIDE];
    for (int64_t i = 0; i < tile->height; i++) lines[i] = target_at(&tile->target, i * tile->line_stride, 0);

    for (int64_t channel = 0; channel < tile->channels; channel += VF32_LANES) {
        int64_t lanes = min_i64(VF32_LANES, tile->channels - channel);
        vf32 half[SIDE][SIDE], line[SIDE], result[SIDE];
        KEEL_UNROLL
        for (int j = 0; j < side; j++) {
            KEEL_UNROLL
            for (int i = 0; i < side; i++) line[i] = vf32_load(from + (i * side + j) * point_stride + channel);
            transform_output_line(size, line, result);
            set_column(half, j, result, size);
        }
        for (int64_t i = 0; i < tile->height; i++) {
            transform_output_line(size, half[i], result);
            epilogue_store(&lines[i], channel, result, (sum_shape){size, 1, tile->width, lanes});
        }
    }
    for (int64_t i = 0; i < tile->height; i++) epilogue_activate(&lines[i], tile->width, tile->channels);
}

static void transform_output(int size, const float *from, int64_t point_stride, const winograd_tile *tile) {
    if (size == 2) {
        transform_tile(2, from, point_stride, tile);
    } else {
        transform_tile(4, from, point_stride, tile);
    }
}

const winograd_kernels ISA_NAME(winograd_table) = {
    .transform_filters = transform_filters,
    .transform_input = transform_input,
    .transform_output = transform_output,
};
