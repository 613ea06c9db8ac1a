/* Pieces of the commands' text and JSON. */
#ifndef KEEL_CLI_PRINT_H
#define KEEL_CLI_PRINT_H

#include <stdio.h>
#include <string.h>

#include "support.h"

/* The formatters return their text by value, so `format_bytes(n).text` lasts until the end of the full expression. */
typedef struct short_text {
    char text[32];
} short_text;

/* "44.6 MiB" */
short_text format_bytes(size_t bytes);

/* "1.25 ms" */
short_text format_duration(double nanoseconds);

/* "[2, 3]" */
typedef struct long_text {
    char text[KEEL_MAX_RANK * 22 + 3];
} long_text;
long_text format_shape(int rank, const int64_t *shape);

/* JSON has no NaN or infinity, so those are null. */
short_text format_json_number(double value);

void print_json_string(FILE *to, const char *string);

/* The items of a JSON array, on standard output. NULL is null. */
void print_json_strings(const char *const *strings, size_t count);

/* Starts an item of a JSON array with the "name" field of its object. */
void print_json_named(size_t index, const char *name);

static inline const char *json_bool_text(bool value) { return value ? "true" : "false"; }
static inline int widest(int width, const char *text) { return (int)strlen(text) > width ? (int)strlen(text) : width; }
static inline const char *plural(size_t count) { return count == 1 ? "" : "s"; }

#endif
