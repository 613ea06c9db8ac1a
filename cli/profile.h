/* The time of every step over some runs: as a table, as JSON, and as a trace for Perfetto. */
#ifndef KEEL_CLI_PROFILE_H
#define KEEL_CLI_PROFILE_H

#include <stdio.h>

#include "support.h"

/* A zeroed profile is empty. The model must outlive it. One thread at a time. */
typedef struct profile {
    void *by_identity;           /* a tree for tsearch */
    struct profile_step **steps; /* in the order they first ran; a loop's steps appear once */
    size_t step_count;
    struct profile_event *events;
    size_t event_count, placed_count; /* the first `placed_count` belong to runs that have ended */
    size_t runs;
} profile;

void profile_free(profile *p);

/* For keel_run_options.on_step, with the profile as its context. */
void profile_add_step(void *context, const keel_step *step);

/* Counts a whole run, after its steps. */
void profile_add_run(profile *p, int64_t begin, int64_t end);

/* Call it once, after at least one run, and before any of the functions below. */
void profile_finish(profile *p);

void profile_print_text(const profile *p);

/* An array, with an object for each step. */
void profile_print_json(const profile *p);

/* A file_writer, whose context is the profile. */
keel_status profile_write_trace(FILE *to, void *context, keel_error *err);

#endif
