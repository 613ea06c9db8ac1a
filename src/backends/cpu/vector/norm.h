/* IR_NORM, in two arrangements. In "rows", the elements that are normalised together are adjacent. In "channels", as
 * in a channels-last group norm, each pixel holds a few adjacent channels of every group. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_NORM_H
#define KEEL_BACKENDS_CPU_VECTOR_NORM_H

#include "backends/cpu/vector/loop.h"
#include "backends/cpu/vector/steps.h"

/* The operands of the loops. The first three are the node's inputs. */
enum { NORM_X, NORM_WEIGHT, NORM_BIAS, NORM_OUTPUT, NORM_OPERANDS };

/* Scratch memory for "channels" holds this much for each channel, and for a vector of them to spare. */
#define NORM_BYTES_PER_CHANNEL (2 * sizeof(double) + 3 * sizeof(float))
#define NORM_SPARE_CHANNELS 16

/* "channels" sums this many pixels in floats at a time. With halves, scratch memory then has room for them as floats.
 * In "rows" it has room for the rows of a unit, if the output has halves. */
#define NORM_PIXELS_AT_ONCE 32

/* Statistics are found for several short rows in turn, so that their divisions and roots overlap. */
#define NORM_MOST_ROWS 16

typedef struct norm_params {
    work work;
    ir_norm_attrs attrs;
    const cast_steps *casts;
    keel_dtype dtypes[NORM_OPERANDS]; /* KEEL_NO_DTYPE where absent */
    int64_t count;                    /* of the elements that are normalised together */
    double share;                     /* 1 / count */
    loop_axis run;                    /* those that are adjacent. In "rows", weight and bias have strides of 0 or 1 */
    loop_axis pixels;                 /* for "channels" */
    loop_axis across;                 /* from one row or group to the next */
    int64_t chunk;                    /* the rows or groups in one unit of work */
    loop_nest units;                  /* the last axis steps along `across` */
    loop_nest runs;                   /* within a row */
} norm_params;

typedef struct norm_tasks {
    range_task rows, channels;
} norm_tasks;

ISA_DECLARE(norm_tasks, norm_table);
ISA_DECLARE(norm_tasks, norm_float64_table); /* it has no "channels" */

#endif
