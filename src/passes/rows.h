/* Proves that a graph works on each row of a batch alone, and in the same way for any number of rows. */
#ifndef KEEL_PASSES_ROWS_H
#define KEEL_PASSES_ROWS_H

#include "ir/ir.h"

/* A program as it was recorded for inputs of so many rows, with no dead nodes. */
typedef struct recording {
    const ir_graph *graph;
    int64_t rows;
} recording;

/* The two must differ in their rows. Fails with KEEL_ERROR_UNSUPPORTED, naming the first node for which there is no
 * proof. It changes neither graph, and is safe from any thread. */
KEEL_MUST_CHECK keel_status rows_check(recording first, recording second, heap *memory, keel_error *err);

#endif
