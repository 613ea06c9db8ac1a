/* The queue of jobs, and the workers that read, run and answer them. Only the event loop's thread calls these. */
#ifndef KEEL_CLI_SERVE_SCHEDULER_H
#define KEEL_CLI_SERVE_SCHEDULER_H

#include "infer_job.h"

typedef struct scheduler scheduler;

/* Starts the workers. `limits` must outlast the scheduler, which writes a byte to `wake_descriptor` when finished jobs
 * become available. */
keel_status scheduler_start(const serve_options *limits, int workers, int wake_descriptor, scheduler **out,
                            keel_error *err);

/* Joins the workers and frees the scheduler, which must have no jobs. NULL is ignored. */
void scheduler_stop(scheduler *s);

void scheduler_submit(scheduler *s, infer_job *j);

/* Gives back the finished jobs, linked by `next`. */
infer_job *scheduler_collect(scheduler *s);

/* Finishes the jobs that have waited past their deadlines, and drops the sequences that have been idle for too long. */
void scheduler_expire(scheduler *s);

size_t scheduler_sequence_count(scheduler *s);

#endif
