#include "script/lexer.h"

#include <string.h>

#include "base/number.h"
#include "base/text.h"

#define MOST_SHOWN 40

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) {
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || (unsigned char)c >= 0x80;
}

static const char *skip_digits(const char *at, const char *end) {
    while (at < end && is_digit(*at)) at++;
    return at;
}

static const char *end_of_number(const char *at, const char *end) {
    at = skip_digits(at, end);
    if (at < end && *at == '.') at = skip_digits(at + 1, end);
    if (end - at < 2 || (*at | 0x20) != 'e') return at;
    return skip_digits(at + 1 + (at[1] == '+' || at[1] == '-'), end);
}

/* Returns NULL if the string has no closing quote. */
static const char *end_of_string(const char *start, const char *end) {
    for (const char *at = start + 1; at < end && *at != '\n'; at++) {
        if (*at == *start) return at + 1;
        if (*at == '\\' && at + 1 < end) at++;
    }
    return NULL;
}

/* Passes over spaces and comments, and notes whether a line begins among them. */
static const char *skip_blanks(lexer *l, const char *at, token *t) {
    const char *line = at == l->source ? at : NULL;
    for (bool is_comment = false; at < l->end; at++) {
        is_comment = *at == '#' || (is_comment && *at != '\n');
        if (*at == '\n') line = at + 1;
        if (!is_comment && *at != '\n' && *at != ' ' && *at != '\r' && *at != '\t') break;
    }
    t->starts_line = line && l->open_brackets == 0;
    t->column = line ? (size_t)(at - line) : 0;
    return at;
}

static void scan(lexer *l, const char *from) {
    token *t = &l->next;
    const char *at = t->start = skip_blanks(l, from, t), *end = l->end;
    if (at == end || script_failed(l->context)) {
        t->kind = TOKEN_END;
    } else if (is_letter(*at)) {
        t->kind = TOKEN_NAME;
        while (at < end && (is_letter(*at) || is_digit(*at))) at++;
    } else if (is_digit(*at)) {
        t->kind = TOKEN_NUMBER;
        at = end_of_number(at, end);
    } else if ((*at == '"' || *at == '\'') && end_of_string(at, end)) {
        t->kind = TOKEN_STRING;
        at = end_of_string(at, end);
    } else {
        t->kind = TOKEN_SYMBOL;
        if (*at == '(' || *at == '[' || *at == '{') l->open_brackets++;
        if ((*at == ')' || *at == ']' || *at == '}') && l->open_brackets > 0) l->open_brackets--;
        at += end - at > 1 && at[0] == '-' && at[1] == '>' ? 2 : 1;
    }
    t->length = (size_t)(at - t->start);
}

lexer lexer_make(script_context *context, const char *source, size_t length) {
    lexer l = {context, source, source + length, .last_end = source};
    scan(&l, source);
    return l;
}

token lexer_take(lexer *l) {
    token taken = l->next;
    l->last_end = taken.start + taken.length;
    scan(l, l->last_end);
    return taken;
}

bool lexer_sees(const lexer *l, const char *word) {
    return !script_failed(l->context) && l->next.kind != TOKEN_END && *l->next.start == *word &&
           span_equals(l->next.start, l->next.length, word);
}

bool lexer_accept(lexer *l, const char *word) {
    bool is_there = lexer_sees(l, word);
    if (is_there) lexer_take(l);
    return is_there;
}

void lexer_expect(lexer *l, const char *word) {
    if (!lexer_accept(l, word)) lexer_fail(l, word);
}

script_value lexer_fail(lexer *l, const char *expected) {
    if (script_failed(l->context)) return SCRIPT_NONE_VALUE;
    size_t line = 1;
    for (const char *at = l->source; at < l->next.start; at++) line += *at == '\n';
    script_fail(l->context, KEEL_ERROR_FORMAT, "line %zu: expected %s, but found '%.*s'", line, expected,
                (int)min_size(l->next.length, MOST_SHOWN), l->next.start);
    l->next.kind = TOKEN_END;
    return SCRIPT_NONE_VALUE;
}

/* ---- Literals ---- */

script_value lexer_number(lexer *l, token t, bool is_negative) {
    if (skip_digits(t.start, t.start + t.length) != t.start + t.length) {
        double value;
        if (number_parse(t.start, t.length, &value) != t.length) return lexer_fail(l, "a number before this");
        return script_float(is_negative ? -value : value);
    }
    int64_t value = 0;
    for (size_t i = 0; i < t.length; i++) {
        int digit = t.start[i] - '0';
        if (!checked_mul(value, 10, &value) || !checked_add(value, is_negative ? -digit : digit, &value)) {
            return lexer_fail(l, "an integer of 64 bits before this");
        }
    }
    return script_int(value);
}

/* Reads what follows a backslash. */
static char unescape(const char **at, const char *end) {
    static const char letters[] = "abfnrtv", meanings[] = "\a\b\f\n\r\t\v";
    const char *start = *at, *letter = memchr(letters, *start, sizeof letters - 1);
    unsigned code = 0;
    for (; *at < end && *at < start + 3 && **at >= '0' && **at <= '7'; ++*at) code = 8 * code + (unsigned)(**at - '0');
    if (*at > start) return (char)code;
    ++*at;
    return *(letter ? &meanings[letter - letters] : start);
}

script_value lexer_string(lexer *l, token t) {
    char *bytes = script_alloc(l->context, t.length, 1);
    size_t length = 0;
    for (const char *at = t.start + 1, *end = t.start + t.length - 1; bytes && at < end; length++) {
        bytes[length] = *at++;
        if (bytes[length] == '\\') bytes[length] = unescape(&at, end);
    }
    return script_string(l->context, bytes, length);
}
