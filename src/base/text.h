/* A growing string. Running out of memory is sticky, so a writer checks `failed` once. One thread at a time. */
#ifndef KEEL_BASE_TEXT_H
#define KEEL_BASE_TEXT_H

#include "base/heap.h"

typedef struct text {
    heap *heap;
    heap_buffer buffer;
    size_t length;
    bool failed;
} text;

text text_make(heap *memory);
void text_free(text *t);

void text_append(text *t, const char *bytes, size_t length);
KEEL_PRINTF(2) void text_printf(text *t, const char *format, ...);

/* Appends `string` as a JSON string, quotes included. */
void text_json_string(text *t, const char *string);

/* Returns the NUL-terminated string, which is never NULL and is valid until the next change. */
const char *text_string(const text *t);

/* Whether the `length` bytes at `start`, which need not end in a NUL, are exactly `word`. Pure. */
bool span_equals(const char *start, size_t length, const char *word);

#endif
