/* A JSON reader that keeps integers exact and ignores the locale. A parsed tree is immutable.
 * The accessors take NULL, and values of the wrong kind, so a path can be followed first and checked once. */
#ifndef KEEL_FORMATS_JSON_H
#define KEEL_FORMATS_JSON_H

#include "base/region.h"

#define JSON_MAX_DEPTH 512

typedef enum json_kind {
    JSON_NULL,
    JSON_BOOL,  /* `i` */
    JSON_INT,   /* `i`: a number without a fraction or an exponent that fits */
    JSON_UINT,  /* `u`: such a number from 2^63 to 2^64 - 1 */
    JSON_FLOAT, /* `f`: any other number, and Python's NaN, Infinity and -Infinity */
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT
} json_kind;

typedef struct json {
    json_kind kind;
    uint32_t count;  /* of items */
    const char *key; /* of an object's item */
    union {
        int64_t i;
        uint64_t u;
        double f;
        const char *string; /* UTF-8 if the text was; an escaped NUL or lone surrogate becomes U+FFFD */
        const struct json *items;
    };
} json;

/* Parses `length` bytes, which a NUL must follow. Strings are unescaped in place, so `text` is changed and must outlive
 * the tree, which is built in `memory`. Bad syntax is KEEL_ERROR_FORMAT, with its offset. */
KEEL_MUST_CHECK keel_status json_parse(char *text, size_t length, region *memory, const json **out, keel_error *err);

/* As json_parse, on a copy of `text` that is made in `memory`. */
KEEL_MUST_CHECK keel_status json_parse_copy(const char *text, region *memory, const json **out, keel_error *err);

static inline bool json_is(const json *value, json_kind kind) { return value && value->kind == kind; }

/* The items of an array or an object; 0 for anything else. */
static inline size_t json_count(const json *value) { return value ? value->count : 0; }

/* NULL past the end. */
static inline const json *json_at(const json *value, size_t index) {
    return index < json_count(value) ? &value->items[index] : NULL;
}

/* NULL for anything but a string. */
static inline const char *json_string(const json *value) { return json_is(value, JSON_STRING) ? value->string : NULL; }

static inline int64_t json_int_or(const json *value, int64_t fallback) {
    return json_is(value, JSON_INT) ? value->i : fallback;
}

static inline bool json_is_true(const json *value) { return json_is(value, JSON_BOOL) && value->i; }

/* An object's first item with this key, or NULL. It takes time in proportion to the object's size. */
const json *json_get(const json *object, const char *key);

#endif
