/* The kernels that work along axes of a float32 tensor: IR_REDUCE, IR_ARG_REDUCE and IR_SOFTMAX.
 *
 * If memory runs along those axes, vectors do too, and a unit of work is one "row". Otherwise vectors lie across them,
 * and a unit is a strip of "columns". Either way the output is in the input's order. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ALONG_H
#define KEEL_BACKENDS_CPU_VECTOR_ALONG_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/vector/loop.h"

enum { ALONG_INPUT, ALONG_OUTPUT };

/* The most columns in a unit of work. */
#define ALONG_COLUMNS 512

typedef struct along_params {
    work work;
    ir_axis_attrs attrs;
    loop_axis along;   /* the innermost of the axes that are worked along */
    int64_t columns;   /* in all */
    int64_t strip;     /* columns in one unit */
    int64_t run_count; /* of `runs` */
    loop_nest units;   /* with columns, the last axis steps across them */
    loop_nest runs;    /* a reduction's other axes */
} along_params;

typedef struct along_tasks {
    range_task rows, columns;
} along_tasks;

ISA_DECLARE(along_tasks, reduce_tasks);
ISA_DECLARE(along_tasks, arg_reduce_tasks);
ISA_DECLARE(along_tasks, softmax_tasks);

static inline int64_t along_strip_width(const along_params *p, const loop_cursor *at) {
    return min_i64(p->strip, p->columns - at->index[p->units.rank - 1] * p->strip);
}

#endif
