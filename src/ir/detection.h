/* The primitives that work on a detector's boxes, with torchvision's meaning. The rules of ir/builder.h apply. */
#ifndef KEEL_IR_DETECTION_H
#define KEEL_IR_DETECTION_H

#include "ir/builder.h"

typedef enum ir_roi_kind {
    IR_ROI_ALIGN,  /* the mean of bilinear samples */
    IR_ROI_MAX,    /* over whole pixels. NaN never wins, and an empty bin gives 0 */
    IR_ROI_ARGMAX, /* int32: the row-major position of that pixel in its image, or -1 */
    IR_ROI_MEAN    /* over whole pixels, as ps_roi_pool bounds them. An empty bin gives 0 */
} ir_roi_kind;

/* The most samples that a bin may have along one axis. */
#define IR_MAX_BIN_SAMPLES (1 << 24)

typedef struct ir_roi_attrs {
    double scale; /* from a box's coordinates to pixels */
    ir_roi_kind kind;
    int32_t samples;               /* IR_ROI_ALIGN: along each axis of a bin; 0 is one for each pixel */
    int32_t aligned;               /* IR_ROI_ALIGN: a pixel's centre is at 0.5, and a box may be smaller than a pixel */
    int32_t is_position_sensitive; /* each element of a box's result reads the channel that has its row-major number */
} ir_roi_attrs;

ir_value ir_nms(ir_builder *b, ir_value boxes, double iou_threshold);
ir_value ir_roi_pool(ir_builder *b, ir_value x, ir_value rois, ir_roi_attrs attrs, int64_t height, int64_t width);

/* The shape rules of these primitives, and the printer of their attributes. */
keel_status ir_check_nms(const ir_node *node, keel_error *err);
keel_status ir_check_roi_pool(const ir_node *node, keel_error *err);
void ir_print_roi_attrs(text *out, const ir_roi_attrs *attrs);

#endif
