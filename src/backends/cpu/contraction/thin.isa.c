#include "backends/cpu/contraction/thin.h"

#include "backends/cpu/contraction/sink_simd.h"

#define MAX_VECTORS (VF32_REGISTERS / 8)
#define MAX_COLUMNS (MAX_VECTORS * VF32_LANES)
#define DOT_COLUMNS MAX_VECTORS

/* How far ahead the right operand is fetched: about what memory delivers in the time of one access. */
#define PREFETCH_BYTES 4096

typedef float block_sums[THIN_MAX_ROWS][MAX_COLUMNS];

static void store_block(const thin_block *b, block_sums sums) {
    for (int64_t column = 0; column < b->columns; column += VF32_LANES) {
        int64_t lanes = min_i64(VF32_LANES, b->columns - column);
        vf32 rows[THIN_MAX_ROWS];
        KEEL_UNROLL
        for (int i = 0; i < THIN_MAX_ROWS; i++) {
            rows[i] = i < b->rows ? load_lanes(sums[i] + column, lanes) : vf32_zero();
        }
        sink_store(&b->sink, column, rows, (sum_shape){THIN_MAX_ROWS, 1, b->rows, lanes});
    }
}

static KEEL_INLINE vf32 load_lanes_as(keel_dtype dtype, const void *data, int64_t index, int64_t lanes) {
    return lanes == VF32_LANES ? vf32_load_as(dtype, data, index) : vf32_load_first_as(dtype, data, index, lanes);
}

/* Adds row k of the right operand, times each left row's element k. */
static KEEL_INLINE void add_row(vf32 sums[][MAX_VECTORS], const thin_block *b, int64_t k, keel_dtype dtype, int rows,
                                int vectors) {
    int64_t row_bytes = (int64_t)vectors * VF32_LANES * float_bytes(dtype);
    const void *row = element_at(b->right.data, dtype, k * b->right.depth_stride);
    uintptr_t ahead =
        (uintptr_t)row + (uintptr_t)(PREFETCH_BYTES / row_bytes * b->right.depth_stride * float_bytes(dtype));
    KEEL_UNROLL
    for (int64_t byte = 0; byte < row_bytes; byte += CACHE_LINE_BYTES)
        prefetch_l1(hint_address(ahead + (uintptr_t)byte));
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) {
        int64_t column = (int64_t)v * VF32_LANES;
        vf32 right = load_lanes_as(dtype, row, column, v == vectors - 1 ? b->columns - column : VF32_LANES);
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) {
            sums[i][v] = vf32_fma(vf32_splat(b->left[i * b->left_stride + k]), right, sums[i][v]);
        }
    }
}

static KEEL_INLINE void stream_shape(const thin_block *b, block_sums out, keel_dtype dtype, int rows, int vectors) {
    if (vectors > MAX_VECTORS) return;
    vf32 sums[THIN_MAX_ROWS][MAX_VECTORS];
    KEEL_UNROLL
    for (int i = 0; i < THIN_MAX_ROWS * MAX_VECTORS; i++) sums[i / MAX_VECTORS][i % MAX_VECTORS] = vf32_zero();

    /* A single row would wait on its own additions, so its odd steps go to a second set of sums. */
    int64_t k = 0;
    for (; rows == 1 && k + 1 < b->depth; k += 2) {
        add_row(sums, b, k, dtype, 1, vectors);
        add_row(sums + 1, b, k + 1, dtype, 1, vectors);
    }
    for (; k < b->depth; k++) add_row(sums, b, k, dtype, rows, vectors);

    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) {
        if (rows == 1) sums[0][v] = vf32_add(sums[0][v], sums[1][v]);
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) vf32_store(out[i] + v * VF32_LANES, sums[i][v]);
    }
}

static KEEL_INLINE void stream_height(const thin_block *b, block_sums out, keel_dtype dtype, int rows) {
    switch ((b->columns - 1) / VF32_LANES) {
    case 0: stream_shape(b, out, dtype, rows, 1); break;
    case 1: stream_shape(b, out, dtype, rows, 2); break;
    case 2: stream_shape(b, out, dtype, rows, 3); break;
    default: stream_shape(b, out, dtype, rows, 4); break;
    }
}

/* Adds the products of `lanes` elements from k on. */
static KEEL_INLINE void add_products(vf32 sums[][DOT_COLUMNS], const thin_block *b, const void *const columns[],
                                     int64_t k, int64_t lanes, keel_dtype dtype, int rows, int count) {
    uintptr_t to_next_columns = (uintptr_t)(count * b->right.column_stride * float_bytes(dtype));
    KEEL_UNROLL
    for (int j = 0; j < count; j++) {
        prefetch_l1(hint_address((uintptr_t)element_at(columns[j], dtype, k) + to_next_columns));
        vf32 right = load_lanes_as(dtype, columns[j], k, lanes);
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) {
            sums[i][j] = vf32_fma(load_lanes(b->left + i * b->left_stride + k, lanes), right, sums[i][j]);
        }
    }
}

static KEEL_INLINE void dot_shape(const thin_block *b, block_sums out, int64_t first, keel_dtype dtype, int rows,
                                  int count) {
    const void *columns[DOT_COLUMNS];
    vf32 sums[THIN_MAX_ROWS][DOT_COLUMNS];
    KEEL_UNROLL
    for (int j = 0; j < count; j++) {
        columns[j] = element_at(b->right.data, dtype, (first + j) * b->right.column_stride);
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) sums[i][j] = vf32_zero();
    }
    int64_t k = 0;
    for (; k + VF32_LANES <= b->depth; k += VF32_LANES)
        add_products(sums, b, columns, k, VF32_LANES, dtype, rows, count);
    if (k < b->depth) add_products(sums, b, columns, k, b->depth - k, dtype, rows, count);
    KEEL_UNROLL
    for (int j = 0; j < count; j++) {
        KEEL_UNROLL
        for (int i = 0; i < rows; i++) out[i][first + j] = vf32_reduce_sum(sums[i][j]);
    }
}

static KEEL_INLINE void dot_height(const thin_block *b, block_sums out, keel_dtype dtype, int rows) {
    int64_t first = 0;
    for (; first + DOT_COLUMNS <= b->columns; first += DOT_COLUMNS) dot_shape(b, out, first, dtype, rows, DOT_COLUMNS);
    for (; first < b->columns; first++) dot_shape(b, out, first, dtype, rows, 1);
}

static KEEL_INLINE void compute_height(bool by_dots, const thin_block *b, block_sums out, keel_dtype dtype, int rows) {
    if (by_dots) {
        dot_height(b, out, dtype, rows);
    } else {
        stream_height(b, out, dtype, rows);
    }
}

static KEEL_INLINE void compute_dtype(bool by_dots, const thin_block *b, block_sums out, keel_dtype dtype) {
    switch (b->rows) {
    case 1: compute_height(by_dots, b, out, dtype, 1); break;
    case 2: compute_height(by_dots, b, out, dtype, 2); break;
    case 3: compute_height(by_dots, b, out, dtype, 3); break;
    default: compute_height(by_dots, b, out, dtype, 4); break;
    }
}

static KEEL_INLINE void compute(bool by_dots, const thin_block *b) {
    _Alignas(TENSOR_ALIGNMENT) block_sums sums;
    switch (b->right.dtype) {
    case KEEL_FLOAT16: compute_dtype(by_dots, b, sums, KEEL_FLOAT16); break;
    case KEEL_BFLOAT16: compute_dtype(by_dots, b, sums, KEEL_BFLOAT16); break;
    default: compute_dtype(by_dots, b, sums, KEEL_FLOAT32); break;
    }
    store_block(b, sums);
}

static void stream_rows(const thin_block *b) { compute(false, b); }
static void dot_columns(const thin_block *b) { compute(true, b); }

const thin_kernels ISA_NAME(thin_table) = {.stream_rows = stream_rows, .dot_columns = dot_columns};
