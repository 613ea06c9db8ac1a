/* The time of every step over some runs: as a table, as JSON, and as a trace for Perfetto. */
#ifndef KEEL_CLI_PROFILE_H
#define KEEL_CLI_PROFILE_H

#include <stdio.h>

#include "backends/backend.h"
#include "base/hash.h"

typedef struct profile {
    region memory;
    hash_table by_identity;
    struct profile_step **steps; /* in the order they first ran; a loop's steps appear once */
    size_t step_count, step_capacity;
    struct profile_event *events;
    size_t event_count, event_capacity;
    size_t runs;
    bool failed; /* memory ran out */
} profile;

profile profile_make(heap *memory);
void profile_free(profile *p);

step_observer profile_observer(profile *p);

/* Counts a whole run, after the observer has seen its steps. */
void profile_add_run(profile *p, int64_t begin, int64_t end);

/* Call it once, after at least one run, and before any of the functions below. */
KEEL_MUST_CHECK keel_status profile_finish(profile *p, keel_error *err);

void profile_print_text(const profile *p);

/* An array, with an object for each step. */
void profile_print_json(const profile *p);

/* A file_writer, whose context is the profile. */
keel_status profile_write_trace(FILE *to, void *context, keel_error *err);

#endif
