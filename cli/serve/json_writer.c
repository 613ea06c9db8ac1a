#include "json_writer.h"

#include <inttypes.h>
#include <math.h>

#include "../print.h"
#include "arrays/elements.h"

/* The length of the character that starts there, or 0 if that is not valid UTF-8. */
static size_t character_length(const unsigned char *c) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = *c < 0x80 ? 1 : *c < 0xc0 ? 0 : *c < 0xe0 ? 2 : *c < 0xf0 ? 3 : *c < 0xf8 ? 4 : 0;
    uint32_t code = *c & 0x7fu >> length;
    for (size_t i = 1; i < length; i++) {
        if (c[i] >> 6 != 2) return 0;
        code = code << 6 | (c[i] & 0x3f);
    }
    return code < least[length] || code > 0x10ffff || code >> 11 == 0xd800 >> 11 ? 0 : length;
}

static void write_quoted(struct evbuffer *to, const char *string, bool has_unicode_escapes) {
    evbuffer_add(to, "\"", 1);
    for (const unsigned char *c = (const unsigned char *)string; *c;) {
        size_t length = character_length(c);
        bool is_control = *c < ' ' || *c == 0x7f;
        if (*c == '"' || *c == '\\' || *c == '\n') {
            evbuffer_add_printf(to, "\\%c", *c == '\n' ? 'n' : *c);
        } else if (is_control && has_unicode_escapes) {
            evbuffer_add_printf(to, "\\u%04x", *c);
        } else if (is_control || length == 0) {
            evbuffer_add_printf(to, "\xef\xbf\xbd");
        } else {
            evbuffer_add(to, c, length);
        }
        c += length ? length : 1;
    }
    evbuffer_add(to, "\"", 1);
}

void json_write_string(struct evbuffer *to, const char *string) { write_quoted(to, string, true); }
void write_label(struct evbuffer *to, const char *string) { write_quoted(to, string, false); }

void json_write_sizes(struct evbuffer *to, const int64_t *sizes, int count) {
    evbuffer_add(to, "[", 1);
    for (int i = 0; i < count; i++) evbuffer_add_printf(to, "%s%" PRId64, i > 0 ? "," : "", sizes[i]);
    evbuffer_add(to, "]", 1);
}

void json_write_error(struct evbuffer *to, const char *message) {
    evbuffer_add_printf(to, "{\"error\":");
    json_write_string(to, message);
    evbuffer_add(to, "}", 1);
}

static char *append(char *to, const char *text) { return (char *)memcpy(to, text, strlen(text) + 1) + strlen(text); }

/* printf would take longer over an embedding than the model does. For a float of ordinary size, a double has the digits
 * to spare: this finds the fewest decimals, from six significant digits on, that read back as the same float. */
static char *format_float(char *to, float x) {
    static const double tens[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    double size = fabsf(x);
    if (size < 1e-5 || size >= 1e8) return to + snprintf(to, JSON_MAX_ELEMENT, x == 0 ? "%.1f" : "%.9g", x);
    int decimals = 1;
    while (size * tens[decimals] < 1e5) decimals++;
    uint64_t digits;
    for (;; decimals++) {
        digits = (uint64_t)llrint(size * tens[decimals]);
        if (digits >= 100000000 || (float)((double)digits / tens[decimals]) == size) break;
    }
    for (; decimals > 1 && digits % 10 == 0; decimals--) digits /= 10;

    char reversed[JSON_MAX_ELEMENT];
    int count = 0;
    for (; digits > 0 || count <= decimals; digits /= 10) reversed[count++] = (char)('0' + digits % 10);
    if (x < 0) *to++ = '-';
    while (count-- > 0) {
        *to++ = reversed[count];
        if (count == decimals) *to++ = '.';
    }
    return to;
}

static char *format_element(char *to, const keel_tensor *tensor, size_t index) {
    array_kind kind = array_kind_of(tensor->dtype);
    if (kind == ARRAY_OF_BOOLS) return append(to, array_integer_at(tensor, index) ? "true" : "false");
    if (kind == ARRAY_OF_INTEGERS) return append(to, array_format_integer(tensor, index).text);
    double x = array_value_at(tensor, index);
    if (!isfinite(x)) return append(to, isnan(x) ? "NaN" : x > 0 ? "Infinity" : "-Infinity");
    return tensor->dtype == KEEL_FLOAT64 && x != 0 ? append(to, format_json_number(x).text)
                                                   : format_float(to, (float)x);
}

void json_write_elements(struct evbuffer *to, const keel_tensor *tensor) {
    char text[16384] = "[", *end = text + 1;
    for (size_t i = 0, count = array_count(tensor); i < count; i++) {
        if (i > 0) *end++ = ',';
        end = format_element(end, tensor, i);
        if (text + sizeof text - end > 2 * JSON_MAX_ELEMENT) continue;
        evbuffer_add(to, text, (size_t)(end - text));
        end = text;
    }
    *end++ = ']';
    evbuffer_add(to, text, (size_t)(end - text));
}
