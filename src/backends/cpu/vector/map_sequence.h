/* Several float32 maps over the same elements as one loop with several outputs, which may overwrite its inputs. An
 * optimiser's update of one parameter is such a sequence. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_MAP_SEQUENCE_H
#define KEEL_BACKENDS_CPU_VECTOR_MAP_SEQUENCE_H

#include "backends/cpu/kernel.h"

/* A value's number counts through the site's inputs, and then through the results of the maps. */
typedef struct sequenced_map {
    map_program program;
    int input_count;
    int inputs[MAP_MAX_INPUTS]; /* values */
} sequenced_map;

typedef struct sequence_output {
    int value;      /* the result of a map */
    int overwrites; /* the input that it replaces in place, or IR_NO_INPUT */
} sequence_output;

typedef struct map_sequence {
    sequenced_map *maps;
    sequence_output *outputs;
    int map_count, output_count;
} map_sequence;

/* Whether a program is plain float32 arithmetic, which is all that a sequence may have. */
bool map_sequence_can_run(map_program program);

/* Whether a sequence can read this input of a map with this output. The input must be one repeated element, or float32
 * with the output's strides. */
bool map_sequence_can_read(const cpu_operand *input, const cpu_operand *output);

/* The attributes of its site are a map_sequence, which need last only for `prepare`. All outputs are float32, and dense
 * in the same way. It has no `choose`. */
extern const cpu_kernel map_sequence_kernel;

#endif
