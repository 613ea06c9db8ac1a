#include "formats/json.h"

#include <math.h>
#include <string.h>

#include "base/number.h"

enum { REPLACEMENT_CHARACTER = 0xfffd };

/* The NUL after the text stops every scan, so no scan needs to check `end`. */
typedef struct json_parser {
    char *at;
    const char *start, *end;
    region *memory;
    keel_error *err;

    /* The open arrays and objects, each followed by the items read so far. An open one's `i` is its parent's index. */
    heap_buffer stack;
    size_t stack_count;
    size_t innermost;
    int depth;
} json_parser;

static keel_status expected(const json_parser *p, const char *what) {
    return error_set(p->err, KEEL_ERROR_FORMAT, "bad JSON at byte %zu: expected %s", (size_t)(p->at - p->start), what);
}

static void skip_space(json_parser *p) {
    while (*p->at == ' ' || *p->at == '\n' || *p->at == '\t' || *p->at == '\r') p->at++;
}

static bool accept(json_parser *p, char c) {
    skip_space(p);
    if (*p->at != c) return false;
    p->at++;
    return true;
}

static bool accept_word(json_parser *p, const char *word) {
    size_t length = strlen(word);
    if (strncmp(p->at, word, length) != 0) return false;
    p->at += length;
    return true;
}

/* ---- Strings ---- */

/* The four hexadecimal digits of a \u escape at `text`, or -1. */
static int32_t read_code_unit(const char *text) {
    if (text[0] != '\\' || text[1] != 'u') return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        int letter = text[i] | 0x20;
        if (text[i] >= '0' && text[i] <= '9') {
            unit = unit * 16 + (text[i] - '0');
        } else if (letter >= 'a' && letter <= 'f') {
            unit = unit * 16 + (letter - 'a' + 10);
        } else {
            return -1;
        }
    }
    return unit;
}

static char *write_utf8(char *to, int32_t code) {
    static const unsigned char leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leads[more] | code >> (6 * more));
    while (more-- > 0) *to++ = (char)(0x80 | (code >> (6 * more) & 0x3f));
    return to;
}

/* The character that the escape at `p->at` stands for, or -1. */
static int32_t read_escape(json_parser *p) {
    static const char names[] = "n\"\\/bfrt", meanings[] = "\n\"\\/\b\f\r\t";
    const char *name = memchr(names, p->at[1], sizeof names - 1);
    if (name) {
        p->at += 2;
        return meanings[name - names];
    }

    int32_t code = read_code_unit(p->at);
    if (code < 0) return -1;
    p->at += 6;
    if (code < 0xd800 || code > 0xdfff) return code ? code : REPLACEMENT_CHARACTER;
    int32_t low = read_code_unit(p->at);
    if (code > 0xdbff || low < 0xdc00 || low > 0xdfff) return REPLACEMENT_CHARACTER;
    p->at += 6;
    return 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
}

/* Starts after the opening quote. An escape is never shorter than what it stands for. */
static keel_status parse_string(json_parser *p, const char **out) {
    *out = p->at;
    char *to = p->at;
    for (;;) {
        size_t plain = strcspn(p->at, "\"\\");
        if (to != p->at) memmove(to, p->at, plain);
        to += plain;
        p->at += plain;
        if (*p->at == '"') break;
        if (*p->at == '\0') return expected(p, "the end of a string");
        int32_t code = read_escape(p);
        if (code < 0) return expected(p, "a valid escape");
        to = write_utf8(to, code);
    }
    *to = '\0';
    p->at++;
    return KEEL_OK;
}

/* ---- Values ---- */

static keel_status parse_number(json_parser *p, json *value) {
    bool is_negative = *p->at == '-';
    const char *digits = p->at + is_negative;
    if (*digits < '0' || *digits > '9') return expected(p, "a value");

    bool fits = true;
    uint64_t size = 0, limit = is_negative ? (uint64_t)INT64_MAX + 1 : UINT64_MAX;
    for (; *digits >= '0' && *digits <= '9'; digits++) {
        unsigned digit = (unsigned)(*digits - '0');
        fits = fits && size <= (limit - digit) / 10;
        size = 10 * size + digit;
    }
    if (fits && *digits != '.' && *digits != 'e' && *digits != 'E') {
        value->kind = is_negative || size <= INT64_MAX ? JSON_INT : JSON_UINT;
        value->u = is_negative ? 0 - size : size;
        p->at += digits - p->at;
        return KEEL_OK;
    }

    size_t used = number_parse(p->at, (size_t)(p->end - p->at), &value->f);
    if (used == 0) return expected(p, "a number");
    value->kind = JSON_FLOAT;
    p->at += used;
    return KEEL_OK;
}

static keel_status parse_scalar(json_parser *p, json *value) {
    static const struct {
        const char *word;
        json value;
    } words[] = {
        {"null", {.kind = JSON_NULL}},
        {"false", {.kind = JSON_BOOL, .i = 0}},
        {"true", {.kind = JSON_BOOL, .i = 1}},
        {"NaN", {.kind = JSON_FLOAT, .f = NAN}},
        {"Infinity", {.kind = JSON_FLOAT, .f = INFINITY}},
        {"-Infinity", {.kind = JSON_FLOAT, .f = -INFINITY}},
    };
    if (accept(p, '"')) {
        value->kind = JSON_STRING;
        return parse_string(p, &value->string);
    }
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (*p->at != words[i].word[0] || !accept_word(p, words[i].word)) continue;
        const char *key = value->key;
        *value = words[i].value;
        value->key = key;
        return KEEL_OK;
    }
    return parse_number(p, value);
}

static json *stack_item(const json_parser *p, size_t index) { return (json *)p->stack.data + index; }

static bool in_object(const json_parser *p) { return p->depth > 0 && stack_item(p, p->innermost)->kind == JSON_OBJECT; }

static keel_status push(json_parser *p, const json *value) {
    size_t used = p->stack_count * sizeof(json);
    if (used + sizeof(json) > p->stack.capacity &&
        !heap_buffer_reserve(p->memory->heap, &p->stack, used + 64 * sizeof(json), used)) {
        return error_no_memory(p->err, "JSON");
    }
    *stack_item(p, p->stack_count++) = *value;
    return KEEL_OK;
}

/* Reads a key if one is due, and then a scalar or an opening bracket. */
static keel_status begin_item(json_parser *p, bool *opened) {
    json value = {0};
    if (in_object(p)) {
        if (!accept(p, '"')) return expected(p, "a key");
        KEEL_TRY(parse_string(p, &value.key));
        if (!accept(p, ':')) return expected(p, "':'");
    }

    skip_space(p);
    *opened = *p->at == '{' || *p->at == '[';
    if (!*opened) {
        KEEL_TRY(parse_scalar(p, &value));
        return push(p, &value);
    }
    if (++p->depth > JSON_MAX_DEPTH) {
        return error_set(p->err, KEEL_ERROR_UNSUPPORTED, "JSON is nested more than %d deep", JSON_MAX_DEPTH);
    }
    value.kind = *p->at++ == '{' ? JSON_OBJECT : JSON_ARRAY;
    value.i = (int64_t)p->innermost;
    p->innermost = p->stack_count;
    return push(p, &value);
}

/* Moves the innermost container's items from the stack into the region. */
static keel_status close_container(json_parser *p) {
    json *container = stack_item(p, p->innermost);
    size_t count = p->stack_count - p->innermost - 1;
    const json *items = count <= UINT32_MAX ? region_copy(p->memory, container + 1, count * sizeof(json)) : NULL;
    if (!items) return error_no_memory(p->err, "JSON");
    p->stack_count -= count;
    p->innermost = (size_t)container->i;
    p->depth--;
    container->count = (uint32_t)count;
    container->items = items;
    return KEEL_OK;
}

static keel_status parse_document(json_parser *p, const json **out) {
    do {
        bool is_empty = false;
        KEEL_TRY(begin_item(p, &is_empty));
        while (p->depth > 0 && accept(p, in_object(p) ? '}' : ']')) {
            KEEL_TRY(close_container(p));
            is_empty = false;
        }
        if (p->depth > 0 && !is_empty && !accept(p, ',')) return expected(p, "',' or a closing bracket");
    } while (p->depth > 0);

    skip_space(p);
    if (p->at != p->end) return expected(p, "the end of the text");
    *out = region_copy(p->memory, stack_item(p, 0), sizeof(json));
    return *out ? KEEL_OK : error_no_memory(p->err, "JSON");
}

keel_status json_parse(char *text, size_t length, region *memory, const json **out, keel_error *err) {
    json_parser p = {.start = text, .end = text + length, .memory = memory, .err = err};
    p.at = text;
    *out = NULL;
    keel_status status = parse_document(&p, out);
    heap_buffer_free(memory->heap, &p.stack);
    return status;
}

keel_status json_parse_copy(const char *text, region *memory, const json **out, keel_error *err) {
    size_t length = strlen(text);
    char *copy = region_string(memory, text, length);
    *out = NULL;
    return copy ? json_parse(copy, length, memory, out, err) : error_no_memory(err, "JSON");
}

const json *json_get(const json *object, const char *key) {
    if (!json_is(object, JSON_OBJECT)) return NULL;
    for (size_t i = 0; i < object->count; i++) {
        const json *item = &object->items[i];
        if (item->key[0] == key[0] && strcmp(item->key, key) == 0) return item;
    }
    return NULL;
}
