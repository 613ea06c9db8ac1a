/* Gathers blocks of tensors into buffers. Each run may spill into the next one's place, which is written after it. That
 * keeps short runs cheap. */
#include "backends/cpu/vector/lanes.h"
#include "backends/cpu/vector/pairs.h"
#include "backends/cpu/vector/steps/loops.h"

static KEEL_INLINE void load_adjacent(char *to, const char *from, int64_t bytes) {
    if (bytes >= VECTOR_BYTES) {
        int64_t last = bytes - VECTOR_BYTES;
        for (int64_t i = 0; i < last; i += VECTOR_BYTES) vi64_store(to + i, vi64_load(from + i));
        vi64_store(to + last, vi64_load(from + last));
    } else {
        memcpy(to, from, (size_t)bytes);
    }
}

/* Loads the real or the imaginary parts of complex numbers. The float after the last may lie outside the tensor, so the
 * last vector is read from one float earlier. `count` must exceed VF32_LANES. */
static KEEL_INLINE void load_every_second(float *to, const float *from, int64_t count) {
    for (int64_t i = 0; i + VF32_LANES < count; i += VF32_LANES) {
        vf32_store(to + i, vf32_members(vf32_load(from + 2 * i), vf32_load(from + 2 * i + VF32_LANES), 0));
    }
    const float *last = from + 2 * (count - VF32_LANES) - 1;
    vf32_store(to + count - VF32_LANES, vf32_members(vf32_load(last), vf32_load(last + VF32_LANES), 1));
}

static KEEL_INLINE void load_spaced(int64_t size, char *block, const char *tensor, const block_source *source,
                                    int64_t count) {
    int64_t bytes = min_i64(source->run, count) * size, stride = source->stride * size;
    const int64_t *offset = source->offsets;
    char *end = block + count * size;
    if (stride == 0) {
        for (; block < end; block += bytes) {
            vi64 x = element_repeated(size, tensor + *offset++ * size);
            vi64_store(block, x);
            for (int64_t i = VECTOR_BYTES; i < bytes; i += VECTOR_BYTES) vi64_store(block + i, x);
        }
        return;
    }
    for (; block < end; block += bytes) {
        const char *from = tensor + *offset++ * size;
        int64_t i = 0;
        for (; i + 4 * size <= bytes; i += 4 * size) {
            KEEL_UNROLL
            for (int64_t k = 0; k < 4; k++) memcpy(block + i + k * size, from + (i / size + k) * stride, (size_t)size);
        }
        for (; i < bytes; i += size) memcpy(block + i, from + i / size * stride, (size_t)size);
    }
}

static void load(void *buffer, const void *data, const block_source *source, int64_t count) {
    int64_t size = source->element_size, run = min_i64(source->run, count), bytes = run * size;
    const int64_t *offset = source->offsets;
    const char *tensor = data;
    char *block = buffer, *end = block + count * size;
    if (source->stride == 1 && size == 4 && run <= VF32_LANES) {
        for (; block < end; block += bytes) {
            vf32_store((float *)block, vf32_load_first((const float *)tensor + *offset++, run));
        }
    } else if (source->stride == 1 && run > 4) {
        for (; block < end; block += bytes) load_adjacent(block, tensor + *offset++ * size, bytes);
    } else if (source->stride == 2 && size == 4 && run > VF32_LANES) {
        for (; block < end; block += bytes) load_every_second((float *)block, (const float *)tensor + *offset++, run);
    } else if (size == 1) {
        load_spaced(1, block, tensor, source, count);
    } else if (size == 2) {
        load_spaced(2, block, tensor, source, count);
    } else if (size == 4) {
        load_spaced(4, block, tensor, source, count);
    } else {
        load_spaced(8, block, tensor, source, count);
    }
    /* Garbage in the last vectors could be denormal, and so slow. */
    if (count % VF32_LANES) memset(end, 0, 2 * sizeof(vf32));
}

static void load_rows(float *block, const float *matrix, int64_t rows, int64_t columns, int64_t row_stride) {
    for (int64_t row = 0; row < rows; row++) {
        widen_run_padded(block + row * columns, KEEL_FLOAT32, matrix, row * row_stride, columns);
    }
    if (rows * columns % VF32_LANES) vf32_store(block + rows * columns, vf32_zero());
}

static void store_rows(float *matrix, const float *block, int64_t rows, int64_t columns, int64_t row_stride) {
    for (int64_t row = 0; row < rows; row++) {
        widen_run(matrix + row * row_stride, KEEL_FLOAT32, block, row * columns, columns);
    }
}

const block_library ISA_NAME(block_table) = {VF32_LANES, load, load_rows, store_rows};
