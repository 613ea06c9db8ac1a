/* Records every branch of a program, so that a load can see how the program uses its weights. An exported program is
 * recorded at its example's sizes, and a script at guessed sizes. No weight's data is needed. One thread at a time. */
#ifndef KEEL_EXEC_EXPLORE_H
#define KEEL_EXEC_EXPLORE_H

#include "aten/program.h"

/* Gets the graph of each stage, and may change it. After a failure, the stages that follow that one are not visited. */
typedef keel_status (*stage_visitor)(void *context, ir_graph *graph, keel_error *err);

/* Skips a program that Keel cannot run, or whose weights are all state. Returns false if memory ran out. */
bool explore_program(heap *memory, const program *p, stage_visitor visit, void *context);

#endif
