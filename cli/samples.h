/* A growing list of durations, and their percentiles. Zero is empty. */
#ifndef KEEL_CLI_SAMPLES_H
#define KEEL_CLI_SAMPLES_H

#include "support.h"

typedef struct samples {
    int64_t *items;
    size_t count;
} samples;

void samples_add(samples *s, int64_t nanoseconds);

void samples_sort(samples *s);

/* By nearest rank, of sorted samples of which there is at least one. */
double samples_percentile(const samples *s, int percent);

#endif
