#include "backends/cpu/movement/copy.h"

#include "backends/cpu/simd/bytes.h"

static void copy_runs(void *to, const void *from, int64_t rows, int64_t columns, const plane_strides *s) {
    int64_t size = s->element_size, to_row = s->to_row * size, from_row = s->from_row * size;
    for (int64_t row = 0; row < rows; row++) {
        copy_run((char *)to + row * to_row, (const char *)from + row * from_row, columns * size);
    }
}

static KEEL_INLINE void copy_line(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                                  size_t size) {
    int64_t lanes = SHUFFLE_BYTES / (int64_t)size;
    if (to_step == (int64_t)size && from_step == 0 && count >= lanes) {
        uint64_t element = 0;
        memcpy(&element, from, size);
        element *= UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)); /* repeats it through the word */
        vbytes fill = bytes_load((const uint64_t[]){element, element});
        for (int64_t i = 0; i + 2 * lanes < count; i += 2 * lanes) {
            bytes_store(to + i * to_step, fill);
            bytes_store(to + (i + lanes) * to_step, fill);
        }
        bytes_store(to + max_i64(count - 2 * lanes, 0) * to_step, fill);
        bytes_store(to + (count - lanes) * to_step, fill);
        return;
    }
    int64_t i = 0;
    for (; i + 2 <= count; i += 2) {
        memcpy(to + i * to_step, from + i * from_step, size);
        memcpy(to + (i + 1) * to_step, from + (i + 1) * from_step, size);
    }
    if (i < count) memcpy(to + i * to_step, from + i * from_step, size);
}

/* The inner loop runs along the columns, unless they are too few to pay for it. */
static KEEL_INLINE void copy_lines(char *to, const char *from, int64_t rows, int64_t columns, plane_strides s,
                                   int64_t size) {
    if (columns < 8 && rows > columns) {
        for (int64_t i = 0; i < columns; i++) {
            copy_line(to + i * s.to_column * size, s.to_row * size, from + i * s.from_column * size, s.from_row * size,
                      rows, (size_t)size);
        }
        return;
    }
    for (int64_t i = 0; i < rows; i++) {
        copy_line(to + i * s.to_row * size, s.to_column * size, from + i * s.from_row * size, s.from_column * size,
                  columns, (size_t)size);
    }
}

static void copy_elements(void *to, const void *from, int64_t rows, int64_t columns, const plane_strides *s) {
    switch (s->element_size) {
    case 1: copy_lines(to, from, rows, columns, *s, 1); break;
    case 2: copy_lines(to, from, rows, columns, *s, 2); break;
    case 4: copy_lines(to, from, rows, columns, *s, 4); break;
    default: copy_lines(to, from, rows, columns, *s, 8); break;
    }
}

/* ---- Transposes ---- */

static KEEL_INLINE void transpose_tile(float *to, int64_t to_row, const float *from, int64_t from_column, int64_t rows,
                                       int64_t columns) {
    vf32 tile[VF32_LANES];
    KEEL_UNROLL
    for (int i = 0; i < VF32_LANES; i++) tile[i] = i < columns ? load_part(from + i * from_column, rows) : vf32_zero();
    vf32_transpose(tile);
    KEEL_UNROLL
    for (int i = 0; i < VF32_LANES; i++) {
        if (i < rows) store_part(to + i * to_row, tile[i], columns);
    }
}

static void transpose_words(void *to, const void *from, int64_t rows, int64_t columns, const plane_strides *s) {
    int64_t to_row = s->to_row, from_column = s->from_column;
    for (int64_t row = 0; row < rows; row += VF32_LANES) {
        for (int64_t column = 0; column < columns; column += VF32_LANES) {
            float *target = (float *)to + row * to_row + column;
            const float *source = (const float *)from + column * from_column + row;
            int64_t tile_rows = min_i64(rows - row, VF32_LANES), tile_columns = min_i64(columns - column, VF32_LANES);
            if (tile_rows == VF32_LANES && tile_columns == VF32_LANES) {
                transpose_tile(target, to_row, source, from_column, VF32_LANES, VF32_LANES);
            } else {
                transpose_tile(target, to_row, source, from_column, tile_rows, tile_columns);
            }
        }
    }
}

/* Each round zips the first half of the vectors with the second, which rotates the bits of each element's index by
 * one. */
static KEEL_INLINE void transpose_by_zips(char *to, int64_t to_row, const char *from, int64_t from_column, int size) {
    const int side = SHUFFLE_BYTES / size;
    vbytes tile[SHUFFLE_BYTES], zipped[SHUFFLE_BYTES];
    KEEL_UNROLL
    for (int i = 0; i < side; i++) tile[i] = bytes_load(from + i * from_column * size);
    KEEL_UNROLL
    for (int round = 0; round < __builtin_ctz((unsigned)side); round++) {
        KEEL_UNROLL
        for (int i = 0; i < side; i++) zipped[i] = bytes_zip(tile[i / 2], tile[i / 2 + side / 2], size, i % 2);
        KEEL_UNROLL
        for (int i = 0; i < side; i++) tile[i] = zipped[i];
    }
    KEEL_UNROLL
    for (int i = 0; i < side; i++) bytes_store(to + i * to_row * size, tile[i]);
}

/* The last tiles overlap those before them. */
static KEEL_INLINE void transpose_sized(char *to, const char *from, int64_t rows, int64_t columns,
                                        const plane_strides *s, int size) {
    int64_t side = SHUFFLE_BYTES / size, to_row = s->to_row, from_column = s->from_column;
    if (rows < side || columns < side) {
        copy_elements(to, from, rows, columns, s);
        return;
    }
    /* Tiles of wide elements go down a cache line of the source before they move along. */
    int64_t band = size == sizeof(double) ? CACHE_LINE_BYTES / size : side;
    for (int64_t top = 0; top < rows; top += band) {
        for (int64_t left = 0; left < columns; left += side) {
            for (int64_t down = top; down < min_i64(top + band, rows); down += side) {
                int64_t row = min_i64(down, rows - side), column = min_i64(left, columns - side);
                transpose_by_zips(to + (row * to_row + column) * size, to_row,
                                  from + (column * from_column + row) * size, from_column, size);
            }
        }
    }
}

/* A plane reads a little from each of more streams than the hardware prefetcher tracks, so this prefetches the next
 * part of each. */
static KEEL_INLINE void prefetch_streams(const void *first, int64_t streams, int64_t stride, int64_t bytes) {
    for (int64_t i = 0; stride >= 2 * bytes && i < streams; i++) {
        for (int64_t at = bytes; at < 2 * bytes; at += CACHE_LINE_BYTES) {
            prefetch_l2(hint_address((uintptr_t)first + (uintptr_t)(i * stride + at)));
        }
    }
}

static void transpose(void *to, const void *from, int64_t rows, int64_t columns, const plane_strides *s) {
    prefetch_streams(from, columns, s->from_column * s->element_size, rows * s->element_size);
    prefetch_streams(to, rows, s->to_row * s->element_size, columns * s->element_size);
    switch (s->element_size) {
    case 1: transpose_sized(to, from, rows, columns, s, 1); break;
    case 2: transpose_sized(to, from, rows, columns, s, 2); break;
    case 4: transpose_words(to, from, rows, columns, s); break;
    default: transpose_sized(to, from, rows, columns, s, 8); break;
    }
}

/* ---- A few channels ---- */

/* One side of a shuffle. `stride` is the bytes between its vectors, and `pace` the bytes that it advances for each byte
 * of a channel. */
typedef struct shuffle_side {
    int64_t stride, pace;
} shuffle_side;

static KEEL_INLINE void shuffle_channels(char *to, shuffle_side out, const char *from, shuffle_side in, int64_t bytes,
                                         const plane_strides *s, int channels) {
    vbytes lanes[FEW_CHANNELS][FEW_CHANNELS], sources[FEW_CHANNELS];
    memcpy(lanes, s->lanes, sizeof lanes);
    for (int64_t next = 0; next < bytes; next += SHUFFLE_BYTES) {
        int64_t at = min_i64(next, bytes - SHUFFLE_BYTES);
        KEEL_UNROLL
        for (int i = 0; i < channels; i++) sources[i] = bytes_load(from + at * in.pace + i * in.stride);
        KEEL_UNROLL
        for (int j = 0; j < channels; j++) {
            vbytes mixed = {0};
            KEEL_UNROLL
            for (int i = 0; i < channels; i++) mixed |= bytes_shuffle(sources[i], lanes[j][i]);
            bytes_store(to + at * out.pace + j * out.stride, mixed);
        }
    }
}

static void shuffle_few(void *to, const void *from, int64_t rows, int64_t columns, const plane_strides *s,
                        bool to_planar) {
    int64_t channels = to_planar ? rows : columns, bytes = (to_planar ? columns : rows) * s->element_size;
    shuffle_side mixed = {SHUFFLE_BYTES, channels},
                 planar = {(to_planar ? s->to_row : s->from_column) * s->element_size, 1};
    shuffle_side out = to_planar ? planar : mixed, in = to_planar ? mixed : planar;
    switch (bytes < SHUFFLE_BYTES ? 0 : channels) {
    case 2: shuffle_channels(to, out, from, in, bytes, s, 2); break;
    case 3: shuffle_channels(to, out, from, in, bytes, s, 3); break;
    case 4: shuffle_channels(to, out, from, in, bytes, s, 4); break;
    default: copy_elements(to, from, rows, columns, s); break;
    }
}

static void interleave(void *to, const void *from, int64_t rows, int64_t columns, const plane_strides *s) {
    shuffle_few(to, from, rows, columns, s, false);
}

static void deinterleave(void *to, const void *from, int64_t rows, int64_t columns, const plane_strides *s) {
    shuffle_few(to, from, rows, columns, s, true);
}

const plane_library ISA_NAME(planes) = {copy_runs, copy_elements, transpose, HAS_BYTE_SHUFFLE ? interleave : NULL,
                                        HAS_BYTE_SHUFFLE ? deinterleave : NULL};
