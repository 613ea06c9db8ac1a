#include "backends/cpu/vector/detection.h"

#include "backends/cpu/vector/lanes.h"

/* ---- Non-maximum suppression ---- */

enum { LEFT, TOP, RIGHT, BOTTOM, AREA };

typedef float box_block[NMS_FIELDS][VF32_LANES];

static KEEL_INLINE vf32 overlap(const box_block block, const vf32 *box, int low, int high) {
    vf32 length =
        vf32_sub(vf32_at_most(vf32_load(block[high]), box[high]), vf32_at_least(vf32_load(block[low]), box[low]));
    return vf32_at_least(length, vf32_zero());
}

/* Wherever a side is NaN so is an area, and the ratio is then above no threshold. */
static KEEL_INLINE bool is_suppressed(box_block *kept, int64_t count, const float *fields, float threshold) {
    vf32 box[NMS_FIELDS];
    KEEL_UNROLL
    for (int i = 0; i < NMS_FIELDS; i++) box[i] = vf32_splat(fields[i]);
    for (int64_t i = 0; i * VF32_LANES < count; i++) {
        vf32 shared = vf32_mul(overlap(kept[i], box, LEFT, RIGHT), overlap(kept[i], box, TOP, BOTTOM));
        vf32 either = vf32_sub(vf32_add(vf32_load(kept[i][AREA]), box[AREA]), shared);
        if (vmask_any(vf32_gt(vf32_div(shared, either), vf32_splat(threshold)))) return true;
    }
    return false;
}

static keel_status nms(const cpu_call *call, int64_t count, float threshold) {
    box_block *kept = call->scratch;
    int64_t *positions = call->output;
    int64_t kept_count = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i % NMS_BOXES_PER_POLL == NMS_BOXES_PER_POLL - 1) KEEL_TRY(cancellation_check(call->cancel, call->err));
        float box[NMS_FIELDS];
        memcpy(box, (const float *)call->inputs[0] + 4 * i, 4 * sizeof(float));
        box[AREA] = (box[RIGHT] - box[LEFT]) * (box[BOTTOM] - box[TOP]);
        if (is_suppressed(kept, kept_count, box, threshold)) continue;
        for (int field = 0; field < NMS_FIELDS; field++) {
            float *lanes = kept[kept_count / VF32_LANES][field];
            if (kept_count % VF32_LANES == 0) vf32_store(lanes, vf32_splat(NAN));
            lanes[kept_count % VF32_LANES] = box[field];
        }
        positions[kept_count++] = i;
    }
    for (int64_t i = kept_count; i < count; i++) positions[i] = -1;
    return KEEL_OK;
}

/* ---- RoI align ---- */

typedef struct aligned_bin {
    roi_span rows, columns;
    float samples;
} aligned_bin;

static KEEL_INLINE vf32 load_channels(const float *x, int64_t stride, int64_t lanes) {
    if (stride == 1) return load_part(x, lanes);
    float values[VF32_LANES];
    KEEL_UNROLL
    for (int i = 0; i < VF32_LANES; i++) values[i] = i < lanes ? x[i * stride] : 0.0f;
    return vf32_load(values);
}

static KEEL_INLINE void align_tile(const roi_params *p, const aligned_bin *b, float *y, const float *x, int64_t stride,
                                   int vectors, int64_t lanes) {
    vf32 totals[STRIP_VECTORS], lines[STRIP_VECTORS];
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++) totals[v] = vf32_zero();
    for (const roi_tap *row = b->rows.taps; row < b->rows.taps + b->rows.count; row++) {
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) lines[v] = vf32_zero();
        for (const roi_tap *column = b->columns.taps; column < b->columns.taps + b->columns.count; column++) {
            const float *pixel = x + row->pixel * p->rows.stride + column->pixel * p->columns.stride;
            vf32 weight = vf32_splat((float)column->weight);
            KEEL_UNROLL
            for (int v = 0; v < vectors; v++) {
                lines[v] = vf32_fma(weight, load_channels(pixel + stride * v * VF32_LANES, stride, lanes), lines[v]);
            }
        }
        KEEL_UNROLL
        for (int v = 0; v < vectors; v++) totals[v] = vf32_fma(vf32_splat((float)row->weight), lines[v], totals[v]);
    }
    KEEL_UNROLL
    for (int v = 0; v < vectors; v++)
        store_part(y + v * VF32_LANES, vf32_div(totals[v], vf32_splat(b->samples)), lanes);
}

static KEEL_INLINE void align_channels(const roi_params *p, const roi_box *box, float *y, const float *x,
                                       int64_t stride, int64_t count) {
    for (int64_t row = 0; row < p->rows.bins; row++) {
        for (int64_t column = 0; column < p->columns.bins; column++, y += p->x.layout.shape.dims[1]) {
            aligned_bin b = {box->rows[row], box->columns[column], (float)box->samples};
            int64_t c = 0;
            for (; stride == 1 && c + STRIP_WIDTH <= count; c += STRIP_WIDTH) {
                align_tile(p, &b, y + c, x + c, 1, STRIP_VECTORS, VF32_LANES);
            }
            for (; c + VF32_LANES <= count; c += VF32_LANES)
                align_tile(p, &b, y + c, x + c * stride, stride, 1, VF32_LANES);
            if (c < count) align_tile(p, &b, y + c, x + c * stride, stride, 1, count - c);
        }
    }
}

static bool roi_align(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    const roi_params *p = call->params;
    int64_t channels = p->x.layout.shape.dims[1], stride = p->x.layout.strides[1];
    for (int64_t index = first; index < end; index++) {
        roi_box box = roi_box_of(call, index, scratch);
        const float *x = (const float *)call->inputs[0] + box.image * p->x.layout.strides[0];
        float *y = (float *)call->output + index * p->rows.bins * p->columns.bins * channels;
        if (stride == 1) {
            align_channels(p, &box, y, x, 1, channels);
            continue;
        }
        /* A few planes at a time, so that neighbouring bins find their lines in the cache. */
        for (int64_t c = 0; c < channels; c += VF32_LANES) {
            align_channels(p, &box, y + c, x + c * stride, stride, min_i64(VF32_LANES, channels - c));
        }
    }
    return true;
}

const detection_kernels ISA_NAME(detection_table) = {nms, roi_align};
