#include "backends/cpu/movement/resample.h"

#include "backends/cpu/movement/widening.h"
#include "backends/cpu/vector/lanes.h"

static KEEL_INLINE bool is_bytes(keel_dtype dtype) { return dtype == KEEL_UINT8 || dtype == KEEL_INT32; }

static KEEL_INLINE vf32 add_term(keel_dtype dtype, vf32 sum, vf32 x, vf32 weight) {
    if (!is_bytes(dtype)) return vf32_fma(x, weight, sum);
    return vf32_from_bits(vi32_add(vf32_bits(sum), vi32_mul(vf32_bits(x), vf32_bits(weight))));
}

static KEEL_INLINE vf32 rounded_to_byte(vf32 sum) {
    vi32 whole = vi32_max(vi32_shift_right(vf32_bits(sum), IR_BYTE_WEIGHT_BITS), vi32_splat(0));
    vi32 excess = vi32_max(vi32_sub(whole, vi32_splat(UINT8_MAX)), vi32_splat(0));
    return vf32_from_bits(vi32_sub(whole, excess));
}

/* Some vectors of one output pixel, from element `column` on. Bytes stay in the dtype that they came in. */
static KEEL_INLINE void weigh_strip(void *to, int64_t at, const pixel_line *line, tap_window window,
                                    const int32_t *weights, int64_t column, int vectors, keel_dtype dtype) {
    vf32 sums[STRIP_VECTORS];
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) {
        sums[v] = is_bytes(dtype) ? vf32_from_bits(vi32_splat(1 << (IR_BYTE_WEIGHT_BITS - 1))) : vf32_zero();
    }
    for (int64_t tap = 0; tap < window.count; tap++) {
        int64_t first = ((line->origin + pixel_of(&line->axis, window, tap)) & line->mask) * line->width + column;
        int32_t bits;
        memcpy(&bits, weights + tap, sizeof bits);
        vf32 weight = vf32_from_bits(vi32_splat(bits));
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[v] =
                add_term(dtype, sums[v], load_lanes(dtype, line->from, first + v * VF32_LANES, VF32_LANES), weight);
        }
    }
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) {
        if (is_bytes(dtype)) {
            store_lanes(dtype, to, at + column + v * VF32_LANES, rounded_to_byte(sums[v]), VF32_LANES);
        } else {
            store_floats(line->to_dtype, to, at + column + v * VF32_LANES, sums[v]);
        }
    }
}

/* The last vector of a pixel may overlap the one before it. The line is a copy, which no store can change. */
static KEEL_INLINE void weigh_as(void *to, pixel_line line, int64_t begin, int64_t end, keel_dtype dtype) {
    for (int64_t output = begin; output < end; output++) {
        tap_window window = window_of(&line.axis, output);
        const int32_t *weights = (const int32_t *)line.axis.weights + output * line.axis.taps;
        int64_t at = (output - begin) * line.width, column = 0;
        for (; column + STRIP_WIDTH <= line.width; column += STRIP_WIDTH) {
            weigh_strip(to, at, &line, window, weights, column, STRIP_VECTORS, dtype);
        }
        for (; column < line.width; column += VF32_LANES) {
            weigh_strip(to, at, &line, window, weights, min_i64(column, line.width - VF32_LANES), 1, dtype);
        }
    }
}

static void weigh(void *to, const pixel_line *line, int64_t begin, int64_t end) {
    switch (line->from_dtype) {
    case KEEL_FLOAT32: weigh_as(to, *line, begin, end, KEEL_FLOAT32); break;
    case KEEL_FLOAT16: weigh_as(to, *line, begin, end, KEEL_FLOAT16); break;
    case KEEL_BFLOAT16: weigh_as(to, *line, begin, end, KEEL_BFLOAT16); break;
    case KEEL_UINT8: weigh_as(to, *line, begin, end, KEEL_UINT8); break;
    default: weigh_as(to, *line, begin, end, KEEL_INT32); break;
    }
}

/* ---- Transposes. Whole tiles of floats and of bytes have loops of their own. ---- */

static KEEL_INLINE void load_tile(vf32 *tile, keel_dtype dtype, const void *matrix, int64_t at, int64_t row_stride) {
    KEEL_UNROLL
    for (int i = 0; i < VF32_LANES; i++) tile[i] = load_lanes(dtype, matrix, at + i * row_stride, VF32_LANES);
}

static KEEL_INLINE void store_tile(const vf32 *tile, keel_dtype dtype, void *matrix, int64_t at, int64_t row_stride) {
    KEEL_UNROLL
    for (int i = 0; i < VF32_LANES; i++) store_lanes(dtype, matrix, at + i * row_stride, tile[i], VF32_LANES);
}

/* The transpose has room for a whole last tile. */
static void transpose_in(const row_group *group, const void *matrix, int64_t columns) {
    row_group g = *group;
    for (int64_t row = 0; row < g.group; row += VF32_LANES) {
        for (int64_t column = 0; column < columns; column += VF32_LANES) {
            int64_t at = row * g.row_stride + column, n = min_i64(columns - column, VF32_LANES);
            bool is_whole = n == VF32_LANES && row + VF32_LANES <= g.rows;
            vf32 tile[VF32_LANES], part[VF32_LANES];
            if (is_whole && g.dtype == KEEL_FLOAT32) {
                load_tile(tile, KEEL_FLOAT32, matrix, at, g.row_stride);
            } else if (is_whole && g.dtype == KEEL_UINT8) {
                load_tile(tile, KEEL_UINT8, matrix, at, g.row_stride);
            } else {
                for (int i = 0; i < VF32_LANES; i++) {
                    part[i] = row + i < g.rows ? load_any(g.dtype, matrix, at + i * g.row_stride, n) : vf32_zero();
                }
                load_tile(tile, KEEL_FLOAT32, part, 0, VF32_LANES);
            }
            vf32_transpose(tile);
            store_tile(tile, KEEL_FLOAT32, g.transposed, column * g.group + row, g.group);
        }
    }
}

static void transpose_out(const row_group *group, void *matrix, int64_t columns) {
    row_group g = *group;
    for (int64_t row = 0; row < g.rows; row += VF32_LANES) {
        for (int64_t column = 0; column < columns; column += VF32_LANES) {
            int64_t at = row * g.row_stride + column, n = min_i64(columns - column, VF32_LANES);
            int64_t rows = min_i64(g.rows - row, VF32_LANES);
            bool is_whole = n == VF32_LANES && rows == VF32_LANES;
            vf32 tile[VF32_LANES], part[VF32_LANES];
            load_tile(tile, KEEL_FLOAT32, g.transposed, column * g.group + row, g.group);
            vf32_transpose(tile);
            if (is_whole && g.dtype == KEEL_FLOAT32) {
                store_tile(tile, KEEL_FLOAT32, matrix, at, g.row_stride);
            } else if (is_whole && g.dtype == KEEL_UINT8) {
                store_tile(tile, KEEL_UINT8, matrix, at, g.row_stride);
            } else {
                store_tile(tile, KEEL_FLOAT32, part, 0, VF32_LANES);
                for (int i = 0; i < rows; i++) store_any(g.dtype, matrix, at + i * g.row_stride, part[i], n);
            }
        }
    }
}

const resample_loops ISA_NAME(resample_table) = {VF32_LANES, weigh, transpose_in, transpose_out};
