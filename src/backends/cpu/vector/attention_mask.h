/* Reading the masks of attention.isa.c, which includes this. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ATTENTION_MASK_H
#define KEEL_BACKENDS_CPU_VECTOR_ATTENTION_MASK_H

#include "backends/cpu/vector/attention.h"
#include "backends/cpu/vector/lanes.h"

/* The mask of a block of queries. */
typedef struct mask_rows {
    const char *data; /* NULL if there is no mask */
    keel_dtype dtype;
    int64_t element_size, key_stride;
    const int64_t *offsets; /* for each row */
    int64_t count;
} mask_rows;

/* What is added to one score. */
static KEEL_INLINE float mask_bias(const mask_rows *m, int64_t row, int64_t key) {
    float value = load_element(m->dtype, m->data, m->offsets[row] + key * m->key_stride);
    if (m->dtype != KEEL_BOOL) return value;
    return value != 0 ? 0.0f : -INFINITY;
}

static KEEL_INLINE vf32 adjacent_biases(keel_dtype dtype, const mask_rows *m, int64_t row, int64_t key, int64_t count) {
    int64_t offset = m->offsets[row] + key;
    if (dtype != KEEL_BOOL) return load_part_as(dtype, m->data, offset, count);
    const uint8_t *flags = (const uint8_t *)m->data + offset;
    vmask attends = count == VF32_LANES ? vmask_load(flags) : vmask_load_first(flags, count);
    return vf32_select(attends, vf32_zero(), vf32_splat(-INFINITY));
}

/* As mask_bias, for `count` keys that fit in one vector. */
static vf32 mask_biases(const mask_rows *m, int64_t row, int64_t key, int64_t count) {
    if (m->key_stride == 1) return adjacent_biases(m->dtype, m, row, key, count);
    float biases[VF32_LANES] = {0};
    for (int64_t i = 0; i < count; i++) biases[i] = mask_bias(m, row, key + i);
    return vf32_load(biases);
}

/* As mask_biases, for VF32_LANES rows. */
static KEEL_INLINE void mask_tile(const mask_rows *m, int64_t row, int64_t key, int64_t count, vf32 *tile) {
    if (m->key_stride == 1 && m->dtype == KEEL_FLOAT32) {
        KEEL_UNROLL
        for (int r = 0; r < VF32_LANES; r++) tile[r] = adjacent_biases(KEEL_FLOAT32, m, row + r, key, count);
    } else if (m->key_stride == 1 && m->dtype == KEEL_BOOL) {
        KEEL_UNROLL
        for (int r = 0; r < VF32_LANES; r++) tile[r] = adjacent_biases(KEEL_BOOL, m, row + r, key, count);
    } else {
        KEEL_UNROLL
        for (int r = 0; r < VF32_LANES; r++) tile[r] = mask_biases(m, row + r, key, count);
    }
}

static KEEL_INLINE vi32 load_bytes(const void *bytes) {
    vi32 x;
    memcpy(&x, bytes, sizeof x);
    return x;
}

/* Whether `size` bytes, a whole number of elements, are all copies of the element that `pattern` is filled with. */
static KEEL_INLINE bool bytes_repeat(const char *bytes, int64_t size, const char *pattern) {
    const int64_t width = sizeof(vi32);
    if (size < width) return memcmp(bytes, pattern, (size_t)size) == 0;
    vi32 expected = load_bytes(pattern);
    vi32 changes = vi32_xor(load_bytes(bytes + size - width), expected);
    for (int64_t i = 0; i + width < size; i += width)
        changes = vi32_or(changes, vi32_xor(load_bytes(bytes + i), expected));
    return vmask_all(vi32_eq(changes, vi32_splat(0)));
}

/* The bias that every row gives to all of `count` keys, or NaN if they are not known to be the same. */
static float mask_common_bias(const mask_rows *m, int64_t key, int64_t count) {
    if (m->key_stride > 1) return NAN;
    int64_t size = m->element_size, first = key * m->key_stride;
    const char *corner = m->data + (m->offsets[0] + first) * size;
    char word[sizeof(int32_t)];
    for (int64_t i = 0; i < (int64_t)sizeof word; i++) word[i] = corner[i & (size - 1)];
    int32_t bits, pattern[VF32_LANES];
    memcpy(&bits, word, sizeof bits);
    vi32_store(pattern, vi32_splat(bits));

    int64_t bytes = m->key_stride == 0 ? size : count * size;
    for (int64_t row = m->count - 1; row >= 0; row--) {
        if (row > 0 && m->offsets[row] == m->offsets[row - 1]) continue;
        if (!bytes_repeat(m->data + (m->offsets[row] + first) * size, bytes, (const char *)pattern)) return NAN;
    }
    return mask_bias(m, 0, key);
}

/* Whether every row gives `count` keys a bias of `hidden` or less. Testing `probed_key` first answers most cases. */
static KEEL_INLINE bool mask_hides(const mask_rows *m, int64_t key, int64_t count, int64_t probed_key, float hidden) {
    return mask_bias(m, m->count - 1, probed_key) <= hidden && mask_common_bias(m, key, count) <= hidden;
}

/* Trims the hidden keys at both ends of [0, end), such as a cache's empty slots and the keys behind a sliding
 * window. */
static key_range mask_trim(const mask_rows *m, int64_t end, float hidden) {
    int64_t begin = 0;
    for (int64_t step = 1024; step > 0; step /= 4) {
        while (end - begin >= step && mask_hides(m, end - step, step, end - step, hidden)) end -= step;
        while (end - begin >= step && mask_hides(m, begin, step, begin + step - 1, hidden)) begin += step;
    }
    return (key_range){begin, end};
}

#endif
