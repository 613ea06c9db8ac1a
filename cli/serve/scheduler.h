/* The queue of jobs, and the workers that read, run and answer them. Only the event loop's thread calls these. */
#ifndef KEEL_CLI_SERVE_SCHEDULER_H
#define KEEL_CLI_SERVE_SCHEDULER_H

#include "infer_job.h"

typedef struct scheduler scheduler;

/* `limits` must outlast it. It writes a byte to `wake_descriptor` when there comes to be something to collect. */
keel_status scheduler_start(const serve_options *limits, int workers, int wake_descriptor, scheduler **out,
                            keel_error *err);

/* Waits for the workers, and frees it. It must have no job. NULL is ignored. */
void scheduler_stop(scheduler *s);

void scheduler_submit(scheduler *s, infer_job *j);

/* Gives back the finished jobs, linked by `next`. */
infer_job *scheduler_collect(scheduler *s);

/* Finishes the jobs that have waited past their deadlines, and drops the sequences that have been idle for too long. */
void scheduler_expire(scheduler *s);

size_t scheduler_sequence_count(scheduler *s);

#endif
