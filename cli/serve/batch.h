/* Joins requests along their first axis into one run, where the library proves that rows do not affect each other. */
#ifndef KEEL_CLI_SERVE_BATCH_H
#define KEEL_CLI_SERVE_BATCH_H

#include "infer_job.h"

/* Remembers, for one method, at which input shapes batching is safe. Safe from any thread. */
typedef struct batching batching;

/* Tries the method at the shapes of its example inputs, and fails with the reason if its requests cannot be joined.
 * `method` may be NULL, which fails. Call batching_free afterwards, even after a failure. */
keel_status batching_create(const keel_method *method, bool is_quantized, batching **out, keel_error *err);

/* NULL is ignored. */
void batching_free(batching *b);

/* The rows that a job which has been read would bring to a batch, or 0 if it must run alone. */
int64_t batch_rows_of(const infer_job *j);

/* Whether a job with rows can join a batch that has `rows` and starts with `first`. */
bool batch_has_room(const infer_job *first, int64_t rows, const infer_job *j);

/* Runs the jobs as one batch and finishes them. If that is not proved safe for their shapes, or fails, it finishes
 * none. */
bool batch_run(infer_job *const *jobs, size_t count);

#endif
