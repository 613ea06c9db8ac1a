/* The C library rounds correctly, but its decimal point follows the locale. So strtod is given only digits and an
 * exponent, and only the digits and the exponent are taken from what snprintf writes. */
#include "base/number.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

/* No midpoint of two doubles has more significant digits than this. Of later digits, it matters only whether all are
 * 0. */
#define MAX_DIGITS 768

/* This is larger than any text's length, so an exponent that stops growing here still overflows or underflows. */
#define MAX_EXPONENT ((int64_t)1 << 56)

/* The integer `digits`, which has no leading zeros, times ten to the `exponent`. */
typedef struct decimal {
    char digits[MAX_DIGITS + 1];
    int count;
    int64_t exponent;
} decimal;

typedef struct scanner {
    const char *text;
    size_t at, length;
} scanner;

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool at_digit(const scanner *s) { return s->at < s->length && is_digit(s->text[s->at]); }

static bool accept(scanner *s, char c) {
    if (s->at == s->length || s->text[s->at] != c) return false;
    s->at++;
    return true;
}

/* Consumes a sign, if there is one, and returns whether it was a minus. */
static bool scan_sign(scanner *s) { return !accept(s, '+') && accept(s, '-'); }

static void push_digit(decimal *d, char digit) {
    if (d->count == 0 && digit == '0') return;
    if (d->count <= MAX_DIGITS) {
        d->digits[d->count++] = digit;
        return;
    }
    if (digit != '0') d->digits[MAX_DIGITS] = '1';
    d->exponent++;
}

static size_t scan_digits(scanner *s, decimal *d) {
    size_t start = s->at;
    while (at_digit(s)) push_digit(d, s->text[s->at++]);
    return s->at - start;
}

/* Takes nothing unless a whole exponent is there. */
static int64_t scan_exponent(scanner *s) {
    scanner ahead = *s;
    if (!accept(&ahead, 'e') && !accept(&ahead, 'E')) return 0;
    bool is_negative = scan_sign(&ahead);
    if (!at_digit(&ahead)) return 0;
    int64_t exponent = 0;
    while (at_digit(&ahead)) exponent = min_i64(exponent * 10 + (ahead.text[ahead.at++] - '0'), MAX_EXPONENT);
    *s = ahead;
    return is_negative ? -exponent : exponent;
}

static double decimal_value(const decimal *d) {
    char spelled[MAX_DIGITS + 32];
    snprintf(spelled, sizeof spelled, "0%.*se%lld", d->count, d->digits, (long long)d->exponent);
    return strtod(spelled, NULL);
}

size_t number_parse(const char *text, size_t length, double *out) {
    scanner s = {text, 0, length};
    decimal d = {.count = 0};
    bool is_negative = scan_sign(&s);
    size_t whole_digits = scan_digits(&s, &d);
    size_t fraction_digits = accept(&s, '.') ? scan_digits(&s, &d) : 0;
    if (whole_digits + fraction_digits == 0) return 0;
    d.exponent += scan_exponent(&s) - (int64_t)fraction_digits;

    float_mode host;
    float_mode_enter(&host);
    double magnitude = decimal_value(&d);
    float_mode_leave(&host);
    *out = is_negative ? -magnitude : magnitude;
    return s.at;
}

static void round_to_digits(double magnitude, int count, decimal *d) {
    char spelled[64];
    snprintf(spelled, sizeof spelled, "%.*e", count - 1, magnitude);
    const char *exponent = strrchr(spelled, 'e');
    d->count = 0;
    for (const char *c = spelled; c < exponent; c++) {
        if (is_digit(*c)) d->digits[d->count++] = *c;
    }
    d->exponent = strtol(exponent + 1, NULL, 10) - (count - 1);
}

/* Chooses between the plain and the scientific form as Python's repr does. */
static void spell(const decimal *d, char *to, size_t room) {
    static const char zeros[] = "0000000000000000";
    const char *digits = d->digits;
    int count = d->count;
    int point = count + (int)d->exponent; /* the number of digits before the decimal point */
    if (point > 16 || point < -3) {
        snprintf(to, room, "%c%s%.*se%+03d", digits[0], count > 1 ? "." : "", count - 1, digits + 1, point - 1);
    } else if (point <= 0) {
        snprintf(to, room, "0.%.*s%.*s", -point, zeros, count, digits);
    } else if (point >= count) {
        snprintf(to, room, "%.*s%.*s.0", count, digits, point - count, zeros);
    } else {
        snprintf(to, room, "%.*s.%.*s", point, digits, count - point, digits + point);
    }
}

number_text number_format(double value) {
    if (isnan(value)) return (number_text){"nan"};
    if (isinf(value)) return value < 0 ? (number_text){"-inf"} : (number_text){"inf"};

    float_mode host;
    float_mode_enter(&host);
    decimal d = {.count = 0};
    for (int count = 1; count <= DBL_DECIMAL_DIG; count++) {
        round_to_digits(fabs(value), count, &d);
        if (decimal_value(&d) == fabs(value)) break;
    }
    float_mode_leave(&host);

    number_text result = {"-"};
    size_t sign_length = signbit(value) ? 1 : 0;
    spell(&d, result.text + sign_length, sizeof result.text - sign_length);
    return result;
}
