/* IR_NMS. Each step of the intersection over union rounds to the boxes' dtype, because one last bit at the threshold
 * changes which boxes are kept. */
#include "backends/cpu/reference/kernels.h"

typedef struct box {
    double left, top, right, bottom, area;
} box;

typedef struct reference_nms_params {
    sequence boxes;
    double threshold;
} reference_nms_params;

static box load_box(const reference_nms_params *p, const void *data, int64_t index) {
    scalar sides[4];
    sequence_load(&p->boxes, data, 4 * index, 4, sides);
    keel_dtype t = p->boxes.dtype;
    double area = round_step(round_step(sides[2].f - sides[0].f, t) * round_step(sides[3].f - sides[1].f, t), t);
    return (box){sides[0].f, sides[1].f, sides[2].f, sides[3].f, area};
}

static double intersection_over_union(const box *a, const box *b, keel_dtype t) {
    double width = round_step(fmin(a->right, b->right) - fmax(a->left, b->left), t);
    double height = round_step(fmin(a->bottom, b->bottom) - fmax(a->top, b->top), t);
    double shared = round_step(fmax(width, 0) * fmax(height, 0), t);
    return round_step(shared / round_step(round_step(a->area + b->area, t) - shared, t), t);
}

static bool prepare_nms(const cpu_site *site, region *memory, cpu_prepared *out) {
    reference_nms_params p = {sequence_of(&site->inputs[0], EVERY_AXIS), *site->attrs.threshold};
    out->scratch_bytes = (size_t)(p.boxes.count / 4) * sizeof(box);
    return reference_keep(memory, &p, sizeof p, out);
}

static keel_status run_nms(const cpu_call *call) {
    const reference_nms_params *p = call->params;
    box *kept = call->scratch;
    int64_t *positions = call->output;
    int64_t count = p->boxes.count / 4, kept_count = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i % NMS_BOXES_PER_POLL == NMS_BOXES_PER_POLL - 1) KEEL_TRY(cancellation_check(call->cancel, call->err));
        box next = load_box(p, call->inputs[0], i);
        int64_t j = 0;
        while (j < kept_count && !(intersection_over_union(&kept[j], &next, p->boxes.dtype) > p->threshold)) j++;
        if (j < kept_count) continue;
        kept[kept_count] = next;
        positions[kept_count++] = i;
    }
    for (int64_t i = kept_count; i < count; i++) positions[i] = -1;
    return KEEL_OK;
}

const cpu_kernel reference_nms_kernel = {"reference nms", IR_NMS, reference_accept, prepare_nms, run_nms, NULL};
