/* IR_ROI_POOL. */
#include <float.h>

#include "backends/cpu/reference/roi_geometry.h"

typedef struct roi_bin {
    const void *data;
    int64_t plane; /* where its image's channel starts */
    roi_span rows, columns;
} roi_bin;

static double pixel_at(const roi_params *p, const roi_bin *b, int64_t row, int64_t column) {
    int64_t at =
        b->plane + b->rows.taps[row].pixel * p->rows.stride + b->columns.taps[column].pixel * p->columns.stride;
    return p->x.dtype == KEEL_FLOAT32 ? (double)((const float *)b->data)[at] : ((const double *)b->data)[at];
}

static double weighted_sum(const roi_params *p, const roi_bin *b) {
    double total = 0;
    for (int64_t i = 0; i < b->rows.count; i++) {
        double line = 0;
        for (int64_t j = 0; j < b->columns.count; j++) line += b->columns.taps[j].weight * pixel_at(p, b, i, j);
        total += b->rows.taps[i].weight * line;
    }
    return total;
}

/* torchvision starts from the lowest float32, in every dtype. */
static scalar maximum(const roi_params *p, const roi_bin *b) {
    double best = b->rows.count * b->columns.count > 0 ? (double)-FLT_MAX : 0;
    int64_t position = -1;
    for (int64_t i = 0; i < b->rows.count; i++) {
        for (int64_t j = 0; j < b->columns.count; j++) {
            double value = pixel_at(p, b, i, j);
            if (!(value > best)) continue;
            best = value;
            position = b->rows.taps[i].pixel * p->columns.size + b->columns.taps[j].pixel;
        }
    }
    return p->attrs.kind == IR_ROI_ARGMAX ? (scalar){.i = position} : (scalar){.f = best};
}

static scalar pool_bin(const roi_params *p, const roi_box *box, const roi_bin *b) {
    switch (p->attrs.kind) {
    case IR_ROI_ALIGN: return (scalar){.f = weighted_sum(p, b) / box->samples};
    case IR_ROI_MEAN: return (scalar){.f = weighted_sum(p, b) / (double)max_i64(b->rows.count * b->columns.count, 1)};
    default: return maximum(p, b);
    }
}

static bool pool_boxes(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    const roi_params *p = call->params;
    const int64_t *strides = p->x.layout.strides;
    int64_t channels = p->output.layout.shape.dims[1], count = channels * p->rows.bins * p->columns.bins;
    size_t element_size = keel_dtype_size(p->output.dtype);
    for (int64_t index = first; index < end; index++) {
        roi_box box = roi_box_of(call, index, scratch);
        char *y = (char *)call->output + (size_t)(index * count) * element_size;
        for (int64_t channel = 0, done = 0; channel < channels; channel++) {
            for (int64_t row = 0; row < p->rows.bins; row++) {
                for (int64_t column = 0; column < p->columns.bins; column++, done++) {
                    int64_t source = p->attrs.is_position_sensitive ? done : channel;
                    roi_bin b = {call->inputs[0], box.image * strides[0] + source * strides[1], box.rows[row],
                                 box.columns[column]};
                    scalar_store(y + (size_t)done * element_size, p->output.dtype, pool_bin(p, &box, &b));
                }
            }
        }
    }
    return true;
}

static bool prepare_roi_pool(const cpu_site *site, region *memory, cpu_prepared *out) {
    return roi_prepare(site, pool_boxes, 4, memory, out);
}

const cpu_kernel reference_roi_pool_kernel = {"reference roi pool", IR_ROI_POOL, reference_accept,
                                              prepare_roi_pool,     roi_run,     NULL};
