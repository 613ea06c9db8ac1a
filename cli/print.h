/* Pieces of the commands' text and JSON. */
#ifndef KEEL_CLI_PRINT_H
#define KEEL_CLI_PRINT_H

#include <stdio.h>

#include "base/shape.h"

/* Each lasts until the end of the full expression. */
typedef struct short_text {
    char text[32];
} short_text;

/* "44.6 MiB" */
short_text format_bytes(size_t bytes);

/* "1.25 ms" */
short_text format_duration(double nanoseconds);

/* JSON has no NaN or infinity, so those are null. */
short_text format_json_number(double value);

void print_json_string(FILE *to, const char *string);

/* Starts an item of a JSON array with the "name" field of its object. */
void print_json_named(size_t index, const char *name);

static inline const char *json_bool_text(bool value) { return value ? "true" : "false"; }
static inline const char *plural(size_t count) { return count == 1 ? "" : "s"; }

#endif
