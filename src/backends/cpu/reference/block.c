#include "backends/cpu/reference/block.h"

static KEEL_INLINE void load_strided(scalar *out, const void *data, keel_dtype dtype, int64_t stride, int64_t count) {
    switch (dtype) {
    case KEEL_BOOL:
        for (int64_t i = 0; i < count; i++) out[i].i = ((const uint8_t *)data)[i * stride] != 0;
        break;
    case KEEL_UINT8:
        for (int64_t i = 0; i < count; i++) out[i].i = ((const uint8_t *)data)[i * stride];
        break;
    case KEEL_UINT16:
        for (int64_t i = 0; i < count; i++) out[i].i = ((const uint16_t *)data)[i * stride];
        break;
    case KEEL_UINT32:
        for (int64_t i = 0; i < count; i++) out[i].i = ((const uint32_t *)data)[i * stride];
        break;
    case KEEL_INT8:
        for (int64_t i = 0; i < count; i++) out[i].i = (int64_t)((const int8_t *)data)[i * stride];
        break;
    case KEEL_INT16:
        for (int64_t i = 0; i < count; i++) out[i].i = ((const int16_t *)data)[i * stride];
        break;
    case KEEL_INT32:
        for (int64_t i = 0; i < count; i++) out[i].i = ((const int32_t *)data)[i * stride];
        break;
    case KEEL_UINT64:
    case KEEL_INT64:
        for (int64_t i = 0; i < count; i++) out[i].i = ((const int64_t *)data)[i * stride];
        break;
    case KEEL_FLOAT16:
        for (int64_t i = 0; i < count; i++) out[i].f = float16_to_float(((const uint16_t *)data)[i * stride]);
        break;
    case KEEL_BFLOAT16:
        for (int64_t i = 0; i < count; i++) out[i].f = bfloat16_to_float(((const uint16_t *)data)[i * stride]);
        break;
    case KEEL_FLOAT32:
        for (int64_t i = 0; i < count; i++) out[i].f = ((const float *)data)[i * stride];
        break;
    default:
        for (int64_t i = 0; i < count; i++) out[i].f = ((const double *)data)[i * stride];
        break;
    }
}

void block_load(scalar *out, const void *data, keel_dtype dtype, int64_t stride, int64_t count) {
    /* A constant stride lets the compiler vectorise. */
    if (stride == 1) {
        load_strided(out, data, dtype, 1, count);
    } else {
        load_strided(out, data, dtype, stride, count);
    }
}

static KEEL_INLINE void store_strided(void *data, keel_dtype dtype, int64_t stride, const scalar *x, int64_t count) {
    switch (dtype) {
    case KEEL_BOOL:
        for (int64_t i = 0; i < count; i++) ((uint8_t *)data)[i * stride] = x[i].i != 0;
        break;
    case KEEL_UINT8:
    case KEEL_INT8:
        for (int64_t i = 0; i < count; i++) ((uint8_t *)data)[i * stride] = (uint8_t)x[i].i;
        break;
    case KEEL_UINT16:
    case KEEL_INT16:
        for (int64_t i = 0; i < count; i++) ((uint16_t *)data)[i * stride] = (uint16_t)x[i].i;
        break;
    case KEEL_UINT32:
    case KEEL_INT32:
        for (int64_t i = 0; i < count; i++) ((uint32_t *)data)[i * stride] = (uint32_t)x[i].i;
        break;
    case KEEL_UINT64:
    case KEEL_INT64:
        for (int64_t i = 0; i < count; i++) ((int64_t *)data)[i * stride] = x[i].i;
        break;
    case KEEL_FLOAT16:
        for (int64_t i = 0; i < count; i++) ((uint16_t *)data)[i * stride] = float_to_float16((float)x[i].f);
        break;
    case KEEL_BFLOAT16:
        for (int64_t i = 0; i < count; i++) ((uint16_t *)data)[i * stride] = float_to_bfloat16((float)x[i].f);
        break;
    case KEEL_FLOAT32:
        for (int64_t i = 0; i < count; i++) ((float *)data)[i * stride] = (float)x[i].f;
        break;
    default:
        for (int64_t i = 0; i < count; i++) ((double *)data)[i * stride] = x[i].f;
        break;
    }
}

void block_store(void *data, keel_dtype dtype, int64_t stride, const scalar *values, int64_t count) {
    if (stride == 1) {
        store_strided(data, dtype, 1, values, count);
    } else {
        store_strided(data, dtype, stride, values, count);
    }
}

void block_round(scalar *values, keel_dtype dtype, int64_t count) {
    switch (dtype) {
    case KEEL_BOOL:
        for (int64_t i = 0; i < count; i++) values[i].i = values[i].i != 0;
        break;
    case KEEL_UINT8:
        for (int64_t i = 0; i < count; i++) values[i].i = (uint8_t)values[i].i;
        break;
    case KEEL_UINT16:
        for (int64_t i = 0; i < count; i++) values[i].i = (uint16_t)values[i].i;
        break;
    case KEEL_UINT32:
        for (int64_t i = 0; i < count; i++) values[i].i = (uint32_t)values[i].i;
        break;
    case KEEL_INT8:
        for (int64_t i = 0; i < count; i++) values[i].i = (int64_t)(int8_t)values[i].i;
        break;
    case KEEL_INT16:
        for (int64_t i = 0; i < count; i++) values[i].i = (int16_t)values[i].i;
        break;
    case KEEL_INT32:
        for (int64_t i = 0; i < count; i++) values[i].i = (int32_t)values[i].i;
        break;
    case KEEL_FLOAT16:
        for (int64_t i = 0; i < count; i++) values[i].f = float16_to_float(float_to_float16((float)values[i].f));
        break;
    case KEEL_BFLOAT16:
        for (int64_t i = 0; i < count; i++) values[i].f = bfloat16_to_float(float_to_bfloat16((float)values[i].f));
        break;
    case KEEL_FLOAT32:
        for (int64_t i = 0; i < count; i++) values[i].f = (float)values[i].f;
        break;
    default: break;
    }
}

void block_fill(scalar *out, scalar value, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = value;
}
