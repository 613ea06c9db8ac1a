#include "base/text.h"

#include <stdio.h>
#include <string.h>

#define FIRST_CAPACITY 256

text text_make(heap *memory) { return (text){.heap = memory}; }

void text_free(text *t) {
    heap_buffer_free(t->heap, &t->buffer);
    *t = text_make(t->heap);
}

/* Makes room for `length` more bytes and a NUL, and returns where they go. NULL after a failure. */
static char *extend(text *t, size_t length) {
    if (t->failed) return NULL;
    t->failed = length >= SIZE_MAX - t->length ||
                !heap_buffer_reserve(t->heap, &t->buffer, max_size(t->length + length + 1, FIRST_CAPACITY), t->length);
    if (t->failed) return NULL;
    char *place = (char *)t->buffer.data + t->length;
    place[length] = '\0';
    t->length += length;
    return place;
}

void text_append(text *t, const char *bytes, size_t length) {
    char *place = extend(t, length);
    if (place && length) memcpy(place, bytes, length);
}

void text_printf(text *t, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (length < 0) t->failed = true;

    char *place = extend(t, (size_t)length);
    if (!place) return;
    va_start(args, format);
    t->failed = vsnprintf(place, (size_t)length + 1, format, args) != length;
    va_end(args);
}

static bool needs_escape(char c) { return (unsigned char)c < ' ' || c == '"' || c == '\\'; }

static void append_escaped(text *t, char c) {
    switch (c) {
    case '"':
    case '\\': text_printf(t, "\\%c", c); break;
    case '\n': text_append(t, "\\n", 2); break;
    case '\t': text_append(t, "\\t", 2); break;
    default: text_printf(t, "\\u%04x", (unsigned)c); break;
    }
}

void text_json_string(text *t, const char *string) {
    text_append(t, "\"", 1);
    while (*string) {
        size_t plain = 0;
        while (!needs_escape(string[plain])) plain++;
        text_append(t, string, plain);
        string += plain;
        if (*string) append_escaped(t, *string++);
    }
    text_append(t, "\"", 1);
}

const char *text_string(const text *t) { return t->length ? t->buffer.data : ""; }

bool span_equals(const char *start, size_t length, const char *word) {
    return strlen(word) == length && memcmp(start, word, length) == 0;
}
