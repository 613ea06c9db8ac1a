#include "print.h"

#include <math.h>

#include "base/number.h"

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
    return format_scaled((double)bytes, 1024, units, COUNT_OF(units));
}

short_text format_duration(double nanoseconds) {
    static const char *const units[] = {"ns", "us", "ms", "s"};
    return format_scaled(nanoseconds, 1000, units, COUNT_OF(units));
}

short_text format_json_number(double value) {
    short_text out;
    snprintf(out.text, sizeof out.text, "%s", isfinite(value) ? number_format(value).text : "null");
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

void print_json_named(size_t index, const char *name) {
    printf("%s{\"name\": ", index > 0 ? ", " : "");
    print_json_string(stdout, name);
}
