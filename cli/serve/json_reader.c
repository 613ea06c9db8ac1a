#include "json_reader.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NUMBER_LENGTH 400

void json_fail(json_reader *r, const char *format, ...) {
    if (!json_ok(r)) return;
    char what[sizeof r->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    fail(r->err, KEEL_ERROR_FORMAT, "%s, at byte %td of the JSON", what, r->at - r->begin);
}

char json_peek(json_reader *r) {
    while (r->at < r->end && (*r->at == ' ' || *r->at == '\n' || *r->at == '\r' || *r->at == '\t')) r->at++;
    return (char)(r->at < r->end && json_ok(r) ? *r->at : '\0');
}

static bool take(json_reader *r, char expected) {
    bool is_there = json_peek(r) == expected;
    r->at += is_there;
    return is_there;
}

static void expect(json_reader *r, char expected) {
    if (!take(r, expected)) json_fail(r, "expected '%c'", expected);
}

static bool take_word(json_reader *r, const char *word) {
    size_t length = strlen(word);
    bool is_there = (size_t)(r->end - r->at) >= length && memcmp(r->at, word, length) == 0;
    if (is_there) r->at += length;
    return is_there;
}

void json_enter(json_reader *r, char bracket) {
    expect(r, bracket);
    if (++r->depth > JSON_MAX_NESTING) json_fail(r, "the nesting is deeper than the limit of %d", JSON_MAX_NESTING);
    r->is_first = true;
}

static bool next_until(json_reader *r, char closing) {
    bool was_first = r->is_first;
    r->is_first = false;
    if (take(r, closing)) {
        r->depth--;
        return false;
    }
    if (!was_first && !take(r, ',')) json_fail(r, "expected ',' or '%c'", closing);
    return json_ok(r);
}

bool json_next_item(json_reader *r) { return next_until(r, ']'); }

bool json_next_member(json_reader *r, json_text *key) {
    if (!next_until(r, '}')) return false;
    json_read_text(r, key);
    expect(r, ':');
    return json_ok(r);
}

/* ---- Strings ---- */

static uint32_t read_hex(json_reader *r) {
    char digits[5] = {0};
    for (int i = 0; i < 4 && r->at < r->end && isxdigit((unsigned char)*r->at); i++) digits[i] = *r->at++;
    if (!digits[3]) json_fail(r, "expected four hexadecimal digits");
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* Reads an escape after its backslash. Writes up to four bytes of UTF-8, and returns their number. */
static int read_escape(json_reader *r, char out[4]) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = r->at < r->end ? memchr(letters, *r->at, sizeof letters - 1) : NULL;
    if (letter) {
        r->at++;
        out[0] = meanings[letter - letters];
        return 1;
    }
    if (!take_word(r, "u")) json_fail(r, "unknown escape");
    uint32_t code = read_hex(r);
    if (code >> 10 == 0xd800 >> 10 && take_word(r, "\\u")) {
        uint32_t low = read_hex(r);
        if (low >> 10 == 0xdc00 >> 10) code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    if (code >> 11 == 0xd800 >> 11) json_fail(r, "half of a surrogate pair");
    int count = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (int i = count - 1; i > 0; i--, code >>= 6) out[i] = (char)(0x80 | (code & 0x3f));
    out[0] = (char)(count == 1 ? code : 0xf00 >> count | code);
    return count;
}

/* With no `out`, a string of any length is passed over. */
static void read_string(json_reader *r, json_text *out) {
    size_t length = 0;
    expect(r, '"');
    while (json_ok(r) && !take_word(r, "\"")) {
        if (r->at == r->end || (unsigned char)*r->at < ' ') {
            json_fail(r, "a string does not end");
            break;
        }
        char bytes[4] = {*r->at++};
        size_t count = bytes[0] == '\\' ? (size_t)read_escape(r, bytes) : 1;
        if (!out) continue;
        if (bytes[0] == '\0') json_fail(r, "a name has a NUL in it");
        if (length + count > JSON_MAX_STRING)
            json_fail(r, "a name is longer than the limit of %d bytes", JSON_MAX_STRING);
        for (size_t i = 0; i < count && json_ok(r); i++) out->text[length++] = bytes[i];
    }
    if (out) out->text[length] = '\0';
}

void json_read_text(json_reader *r, json_text *out) { read_string(r, out); }

/* ---- Numbers ---- */

static bool is_at_digit(const json_reader *r) { return r->at < r->end && *r->at >= '0' && *r->at <= '9'; }

static void skip_digits(json_reader *r) {
    if (!is_at_digit(r)) json_fail(r, "expected a number");
    while (is_at_digit(r)) r->at++;
}

/* Reads a number after its sign. */
static json_number read_magnitude(json_reader *r) {
    const char *start = r->at;
    json_number n = {.is_whole = true};
    for (; is_at_digit(r); r->at++) {
        n.is_whole &= !__builtin_mul_overflow(n.magnitude, 10, &n.magnitude) &&
                      !__builtin_add_overflow(n.magnitude, *r->at - '0', &n.magnitude);
    }
    const char *after_digits = r->at;
    if (after_digits == start) json_fail(r, "expected a number");
    if (take_word(r, ".")) skip_digits(r);
    if (take_word(r, "e") || take_word(r, "E")) {
        if (!take_word(r, "-")) take_word(r, "+");
        skip_digits(r);
    }
    n.real = (double)n.magnitude;
    if (n.is_whole && r->at == after_digits) return n;

    size_t length = (size_t)(r->at - start);
    if (length > MAX_NUMBER_LENGTH)
        json_fail(r, "a number is longer than the limit of %d characters", MAX_NUMBER_LENGTH);
    if (!json_ok(r)) return n;
    char text[MAX_NUMBER_LENGTH + 1];
    ((char *)memcpy(text, start, length))[length] = '\0';
    n.real = strtod(text, NULL);
    if (isinf(n.real)) json_fail(r, "a number is too large");

    /* Past 2^53, a double may have lost the digits of a whole number. */
    n.is_whole = n.real < 0x1p53 && n.real == floor(n.real);
    n.magnitude = n.is_whole ? (uint64_t)n.real : 0;
    return n;
}

json_number json_read_number(json_reader *r) {
    char first = json_peek(r);
    if (first == 't' && take_word(r, "true")) return (json_number){1, true, .magnitude = 1};
    if (first == 'f' && take_word(r, "false")) return (json_number){0, true};
    if (first == 'N' && take_word(r, "NaN")) return (json_number){NAN};
    r->at += first == '-';
    json_number n = !is_at_digit(r) && take_word(r, "Infinity") ? (json_number){INFINITY} : read_magnitude(r);
    n.is_negative = first == '-' && n.real != 0;
    if (first == '-') n.real = -n.real;
    return n;
}

void json_skip_value(json_reader *r) {
    char first = json_peek(r);
    if (first == '"') {
        read_string(r, NULL);
    } else if (first == '[') {
        for (json_enter(r, '['); json_next_item(r);) json_skip_value(r);
    } else if (first == '{') {
        for (json_enter(r, '{'); next_until(r, '}'); json_skip_value(r)) {
            read_string(r, NULL);
            expect(r, ':');
        }
    } else if (!take_word(r, "null")) {
        json_read_number(r);
    }
}
