#include "backends/cpu/movement/combine.h"

#include "backends/cpu/movement/element.h"

#define PICKS_AHEAD 8

/* A run is combined in blocks of this many bytes, whose loops the compiler turns into vectors. */
#define BLOCK_BYTES 32

/* A maximum or a minimum is NaN if either operand is. */
#define COMBINED(combiner, x, y)                                           \
    ((combiner) == IR_SUM         ? (x) + (y)                              \
     : (combiner) == IR_PRODUCT   ? (x) * (y)                              \
     : (combiner) == IR_MAX       ? ((y) > (x)) | ((y) != (y)) ? (y) : (x) \
           : ((y) < (x)) | ((y) != (y)) ? (y)                              \
                                  : (x))

static KEEL_INLINE int64_t combined_integers(ir_combiner combiner, int64_t x, int64_t y) {
    if (combiner == IR_MAX || combiner == IR_MIN) return combiner == IR_MAX ? max_i64(x, y) : min_i64(x, y);
    return (int64_t)(combiner == IR_SUM ? (uint64_t)x + (uint64_t)y : (uint64_t)x * (uint64_t)y);
}

static KEEL_INLINE void combine_one(void *restrict to, const void *restrict from, int64_t i, ir_combiner combiner,
                                    keel_dtype dtype) {
    if (dtype == KEEL_FLOAT64) {
        double x = double_at(dtype, to, i), y = double_at(dtype, from, i);
        set_double(dtype, to, i, COMBINED(combiner, x, y));
    } else if (dtype_is_float(dtype)) {
        float x = float_at(dtype, to, i), y = float_at(dtype, from, i);
        set_float(dtype, to, i, COMBINED(combiner, x, y));
    } else {
        set_integer(dtype, to, i, combined_integers(combiner, integer_at(dtype, to, i), integer_at(dtype, from, i)));
    }
}

static KEEL_INLINE void combine_run(void *restrict to, const void *restrict from, int64_t count, ir_combiner combiner,
                                    keel_dtype dtype, int64_t size) {
    int64_t at = 0, block = BLOCK_BYTES / size;
    for (; dtype != KEEL_FLOAT16 && at + block <= count; at += block) {
        for (int64_t i = 0; i < block; i++)
            combine_one((char *)to + at * size, (const char *)from + at * size, i, combiner, dtype);
    }
    for (; at < count; at++) combine_one(to, from, at, combiner, dtype);
}

static KEEL_INLINE void prefetch_target(const update_line *line, int64_t pick) {
    if (pick + PICKS_AHEAD >= line->count) return;
    const char *target = line->to + line->offsets[pick + PICKS_AHEAD];
    for (int64_t at = 0; at < min_i64(line->bytes, 256); at += TENSOR_ALIGNMENT) __builtin_prefetch(target + at, 1);
}

static KEEL_INLINE void combine_line(update_line line, ir_combiner combiner, keel_dtype dtype, int64_t size) {
    for (int64_t i = 0; line.bytes == size && i < line.count; i++) {
        combine_one(line.to + line.offsets[i], line.from + i * line.step, 0, combiner, dtype);
    }
    for (int64_t i = 0; line.bytes > size && i < line.count; i++) {
        prefetch_target(&line, i);
        combine_run(line.to + line.offsets[i], line.from + i * line.step, line.bytes / size, combiner, dtype, size);
    }
}

static KEEL_INLINE void replace_line(update_line line, int64_t bytes) {
    for (int64_t i = 0; i < line.count; i++)
        memcpy(line.to + line.offsets[i], line.from + i * line.step, (size_t)bytes);
}

static void replace(const update_line *line) {
    switch (line->bytes) {
    case 1: replace_line(*line, 1); break;
    case 2: replace_line(*line, 2); break;
    case 4: replace_line(*line, 4); break;
    case 8: replace_line(*line, 8); break;
    default: replace_line(*line, line->bytes); break;
    }
}

#define COMBINING_DTYPES(X)       \
    X(KEEL_FLOAT32, float32, 4)   \
    X(KEEL_FLOAT64, float64, 8)   \
    X(KEEL_BFLOAT16, bfloat16, 2) \
    X(KEEL_FLOAT16, float16, 2)   \
    X(KEEL_INT64, int64, 8)       \
    X(KEEL_INT32, int32, 4)       \
    X(KEEL_UINT8, uint8, 1)

#define DEFINE_LOOPS(dtype, name, size)                                                                   \
    static void sum_##name(const update_line *line) { combine_line(*line, IR_SUM, dtype, size); }         \
    static void product_##name(const update_line *line) { combine_line(*line, IR_PRODUCT, dtype, size); } \
    static void max_##name(const update_line *line) { combine_line(*line, IR_MAX, dtype, size); }         \
    static void min_##name(const update_line *line) { combine_line(*line, IR_MIN, dtype, size); }
COMBINING_DTYPES(DEFINE_LOOPS)

#define LIST_LOOPS(dtype, name, size) [dtype] = {sum_##name, product_##name, max_##name, min_##name},

update_loop update_loop_for(ir_combiner combiner, keel_dtype dtype) {
    static const update_loop loops[DTYPE_COUNT][IR_REPLACE] = {
        [KEEL_BOOL] = {max_uint8, min_uint8, max_uint8, min_uint8}, COMBINING_DTYPES(LIST_LOOPS)};
    return combiner == IR_REPLACE ? replace : loops[dtype][combiner];
}
