/* Which pixels the bins of a box read, for the kernels of IR_ROI_POOL. A bin's pixels and their weights are the product
 * of those along its two axes. Coordinates round to the dtype of the boxes after each step, as torchvision's do. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_ROI_GEOMETRY_H
#define KEEL_BACKENDS_CPU_REFERENCE_ROI_GEOMETRY_H

#include "backends/cpu/reference/kernels.h"
#include "ir/detection.h"

typedef struct roi_axis {
    int64_t size, stride; /* of the image */
    int64_t bins;
    int64_t most_taps; /* of one bin */
} roi_axis;

typedef struct roi_params {
    work work; /* split over boxes */
    ir_roi_attrs attrs;
    sequence rois;
    roi_axis rows, columns;
    cpu_operand x, output;
} roi_params;

typedef struct roi_tap {
    int64_t pixel;
    double weight;
} roi_tap;

/* One axis of a bin. Its pixels rise, and are all inside the image. */
typedef struct roi_span {
    const roi_tap *taps;
    int64_t count;
} roi_span;

typedef struct roi_box {
    int64_t image;
    const roi_span *rows, *columns; /* one for each bin along the axis */
    double samples;                 /* what divides a bin's sum, for IR_ROI_ALIGN */
} roi_box;

/* `cycles` is the cost of one pixel of one channel. Each task gets the scratch memory that roi_box_of needs. */
KEEL_MUST_CHECK bool roi_prepare(const cpu_site *site, range_task task, double cycles, region *memory,
                                 cpu_prepared *out);

/* Checks every box, and then runs the work. */
keel_status roi_run(const cpu_call *call);

/* Works out the taps of box number `index`. The result points into `scratch`. */
roi_box roi_box_of(const cpu_call *call, int64_t index, void *scratch);

#endif
