/* The sequences of the models that have state. Each owns a runner. The scheduler's lock guards the table. */
#ifndef KEEL_CLI_SERVE_SEQUENCES_H
#define KEEL_CLI_SERVE_SEQUENCES_H

#include "infer_job.h"

typedef struct served_sequence {
    struct served_sequence *next;
    const served_model *model;
    char *id;
    size_t job_count; /* in the queue, or running */
    bool is_counted;  /* a job has asked to start it */
    int64_t last_use;
    uint64_t last_seen;  /* for the scheduler's own use */
    keel_runner *runner; /* NULL before its start and after its end. It belongs to the one job that is running */
} served_sequence;

typedef struct sequence_table {
    served_sequence *first;
    size_t count;
    const serve_options *limits;
} sequence_table;

/* Gives a job that has been read its sequence, if it names one and its model has state, or refuses it. */
void sequences_attach(sequence_table *table, infer_job *j);

/* Call this for every finished job, whether or not it has a sequence. */
void sequences_detach(sequence_table *table, infer_job *j);

/* Drops the sequences that have no job, and were last used before this time. */
void sequences_expire(sequence_table *table, int64_t before);

/* Runs a job in its sequence, without the lock. A run that fails neither starts nor ends the sequence. */
void sequence_run(infer_job *j);

#endif
