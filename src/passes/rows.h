/* Proves that a graph works on each row of a batch alone, and in the same way for any number of rows. */
#ifndef KEEL_PASSES_ROWS_H
#define KEEL_PASSES_ROWS_H

#include "ir/ir.h"

/* A program as it was recorded for inputs with `rows` rows, with no dead nodes. */
typedef struct recorded_rows {
    const ir_graph *graph;
    int64_t rows;
} recorded_rows;

/* The two graphs must have different numbers of rows. Fails with KEEL_ERROR_UNSUPPORTED, naming the first node for
 * which there is no proof. It changes neither graph, and is safe from any thread. */
KEEL_MUST_CHECK keel_status rows_check(recorded_rows first, recorded_rows second, heap *memory, keel_error *err);

#endif
