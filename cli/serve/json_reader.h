/* Reads JSON in one pass and builds no tree, so that a tensor's numbers go straight to their place. It also takes
 * Python's NaN, Infinity and -Infinity. The first fault sticks: every later call then does nothing. One thread at a
 * time. */
#ifndef KEEL_CLI_SERVE_JSON_READER_H
#define KEEL_CLI_SERVE_JSON_READER_H

#include "../support.h"

#define JSON_MAX_NESTING 32
#define JSON_MAX_STRING 1023

/* A copy of a reader remembers its position, and can read from there later. */
typedef struct json_reader {
    const char *begin, *at, *end;
    int depth;
    bool is_first;   /* nothing has been read of the innermost array or object */
    keel_error *err; /* its status is KEEL_OK until the first fault */
} json_reader;

typedef struct json_text {
    char text[JSON_MAX_STRING + 1];
} json_text;

typedef struct json_number {
    double real;
    bool is_whole; /* it is whole and below 2^64 in size, so `magnitude` is exact */
    bool is_negative;
    uint64_t magnitude;
} json_number;

static inline bool json_ok(const json_reader *r) { return r->err->status == KEEL_OK; }

/* Records a fault, with the reader's position, unless a fault is already recorded. */
TAKES_FORMAT(2) void json_fail(json_reader *r, const char *format, ...);

/* The first character of what comes next, or NUL. */
char json_peek(json_reader *r);

/* Enters an array or an object, given its opening bracket. */
void json_enter(json_reader *r, char bracket);

/* Each moves to the next item, or leaves the array or the object and returns false. */
bool json_next_item(json_reader *r);
bool json_next_member(json_reader *r, json_text *key);

void json_read_text(json_reader *r, json_text *out);

/* true and false count as 1 and 0. */
json_number json_read_number(json_reader *r);

void json_skip_value(json_reader *r);

#endif
