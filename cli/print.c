#include "print.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Three significant digits, in the largest of `units` that leaves the number at least 1. */
static short_text format_scaled(double value, double base, const char *const *units, size_t unit_count) {
    size_t unit = 0;
    for (; unit + 1 < unit_count && value >= base; unit++) value /= base;
    int decimals = value < 10 ? 2 : 1;
    if (unit == 0 || value >= 100) decimals = 0;
    short_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", decimals, value, units[unit]);
    return out;
}

short_text format_bytes(size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    return format_scaled((double)bytes, 1024, units, LENGTH_OF(units));
}

short_text format_duration(double nanoseconds) {
    static const char *const units[] = {"ns", "us", "ms", "s"};
    return format_scaled(nanoseconds, 1000, units, LENGTH_OF(units));
}

long_text format_shape(int rank, const int64_t *shape) {
    long_text out = {"["};
    size_t end = 1;
    for (int i = 0; i < rank; i++) {
        end += (size_t)snprintf(out.text + end, sizeof out.text - end, "%s%" PRId64, i > 0 ? ", " : "", shape[i]);
    }
    out.text[end] = ']';
    return out;
}

/* With the fewest digits, from 15 up, that read back as the same number. */
short_text format_json_number(double value) {
    short_text out = {"null"};
    for (int digits = 15; isfinite(value) && digits <= 17; digits++) {
        snprintf(out.text, sizeof out.text, "%.*g", digits, value);
        if (strtod(out.text, NULL) == value) break;
    }
    return out;
}

void print_json_string(FILE *to, const char *string) {
    fputc('"', to);
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\') {
            fprintf(to, "\\u%04x", *c);
        } else {
            fputc(*c, to);
        }
    }
    fputc('"', to);
}

void print_json_strings(const char *const *strings, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (i > 0) printf(", ");
        if (strings[i]) {
            print_json_string(stdout, strings[i]);
        } else {
            printf("null");
        }
    }
}

void print_json_named(size_t index, const char *name) {
    printf("%s{\"name\": ", index > 0 ? ", " : "");
    print_json_string(stdout, name);
}
