/* A growing list of durations, and their percentiles. A zeroed list is empty. */
#ifndef KEEL_CLI_SAMPLES_H
#define KEEL_CLI_SAMPLES_H

#include "support.h"

typedef struct samples {
    int64_t *items;
    size_t count;
} samples;

void samples_add(samples *s, int64_t nanoseconds);

void samples_sort(samples *s);

/* Returns a percentile by nearest rank. The samples must be sorted, and there must be at least one. */
double samples_percentile(const samples *s, int percent);

#endif
