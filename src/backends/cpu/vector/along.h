/* The kernels that work along axes of a float32 tensor: IR_REDUCE, IR_MOMENTS, IR_ARG_REDUCE and IR_SOFTMAX.
 *
 * If memory runs along those axes, vectors do too, and a unit of work is a few "rows". Otherwise vectors lie across
 * them, and a unit is a strip of "columns". Either way the output is in the input's order, but for moments. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ALONG_H
#define KEEL_BACKENDS_CPU_VECTOR_ALONG_H

#include "backends/cpu/simd/isa_table.h"
#include "backends/cpu/vector/loop.h"

enum { ALONG_INPUT, ALONG_OUTPUT };

/* The most rows and columns in a unit of work. */
#define ALONG_ROWS 16
#define ALONG_COLUMNS 512

typedef struct along_params {
    work work;
    ir_axis_attrs attrs;
    keel_dtype output_dtype;
    loop_axis along;    /* the innermost of the axes that are worked along */
    loop_axis across;   /* from one row or column to the next */
    int64_t chunk;      /* of those, in one unit */
    int64_t run_count;  /* of `runs` */
    int64_t line_count; /* all the rows or columns */
    loop_nest units;    /* the last axis steps along `across` */
    loop_nest runs;     /* a reduction's other axes */
} along_params;

typedef struct along_tasks {
    range_task rows, columns;
} along_tasks;

ISA_DECLARE(along_tasks, reduce_tasks);
ISA_DECLARE(along_tasks, moments_tasks);
ISA_DECLARE(along_tasks, arg_reduce_tasks);
ISA_DECLARE(along_tasks, softmax_tasks);

/* The rows or columns of a unit. */
static inline int64_t along_unit_size(const along_params *p, const loop_cursor *at) {
    return loop_chunk_size(&p->units, at, p->across.size, p->chunk);
}

#endif
