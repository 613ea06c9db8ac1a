/* IR_NMS and IR_ROI_ALIGN on float32. NMS is vectorised across the boxes kept so far, and ROI align across the
 * channels, which are last in its output. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_DETECTION_H
#define KEEL_BACKENDS_CPU_VECTOR_DETECTION_H

#include "backends/cpu/reference/roi_geometry.h"
#include "backends/cpu/simd/isa_table.h"

/* A kept box takes this many floats of scratch memory. The boxes are in blocks, of at most NMS_LARGEST_BLOCK. */
enum { NMS_FIELDS = 5, NMS_LARGEST_BLOCK = 16 };

typedef struct detection_kernels {
    keel_status (*nms)(const cpu_call *call, int64_t count, float threshold);
    range_task roi_align;
} detection_kernels;

ISA_DECLARE(detection_kernels, detection_table);

#endif
