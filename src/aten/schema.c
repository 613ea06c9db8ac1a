#include "aten/schema.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"

typedef struct schema_parser {
    const char *at;
    region *memory;
    bool out_of_memory, is_past_star;
} schema_parser;

static const struct {
    const char *name;
    aten_type type;
} types[] = {
    {"Tensor", ATEN_TYPE_TENSOR},  {"ScalarType", ATEN_TYPE_DTYPE}, /* before its prefix, "Scalar" */
    {"Scalar", ATEN_TYPE_TENSOR},  {"SymInt", ATEN_TYPE_INT},          {"SymBool", ATEN_TYPE_BOOL},
    {"int", ATEN_TYPE_INT},        {"Layout", ATEN_TYPE_INT},          {"MemoryFormat", ATEN_TYPE_INT},
    {"float", ATEN_TYPE_FLOAT},    {"bool", ATEN_TYPE_BOOL},           {"str", ATEN_TYPE_STRING},
    {"Device", ATEN_TYPE_STRING},  {"Generator", ATEN_TYPE_GENERATOR}, {"SymFloat", ATEN_TYPE_FLOAT},
    {"complex", ATEN_TYPE_TENSOR},
};

static const struct {
    const char *name;
    aten_value value;
} named_defaults[] = {
    {"None", {.kind = ATEN_NONE}},
    {"True", {.kind = ATEN_BOOL, .i = 1}},
    {"False", {.kind = ATEN_BOOL, .i = 0}},
    {"long", {.kind = ATEN_DTYPE, .i = KEEL_INT64}},
    {"float", {.kind = ATEN_DTYPE, .i = KEEL_FLOAT32}},
    {"inf", {.kind = ATEN_FLOAT, .f = INFINITY}},
    {"-inf", {.kind = ATEN_FLOAT, .f = -INFINITY}},
    {"nan", {.kind = ATEN_FLOAT, .f = NAN}},
    {"contiguous_format", {.kind = ATEN_INT, .i = ATEN_CONTIGUOUS_FORMAT}},
};

static bool accept(schema_parser *p, const char *word) {
    size_t length = strlen(word);
    if (strncmp(p->at, word, length) != 0) return false;
    p->at += length;
    return true;
}

static void *allocated(schema_parser *p, void *memory) {
    p->out_of_memory |= !memory;
    return memory;
}

static const char *take_until(schema_parser *p, const char *stops) {
    size_t length = strcspn(p->at, stops);
    p->at += length;
    return allocated(p, region_string(p->memory, p->at - length, length));
}

static size_t count_items(const char *list, size_t length) {
    size_t count = 1;
    for (size_t i = 0; i < length; i++) count += list[i] == ',';
    return count;
}

static bool parse_number(schema_parser *p, aten_value *out) {
    double value;
    size_t length = number_parse(p->at, strlen(p->at), &value);
    if (length == 0) return false;
    if (strcspn(p->at, ".eE") < length) {
        *out = (aten_value){.kind = ATEN_FLOAT, .f = value};
    } else {
        *out = (aten_value){.kind = ATEN_INT, .i = strtoll(p->at, NULL, 10)};
    }
    p->at += length;
    return true;
}

static bool is_word(const schema_parser *p, const char *word) {
    return strcspn(p->at, ", ]") == strlen(word) && strncmp(p->at, word, strlen(word)) == 0;
}

/* PyTorch writes a backslash before a quote or a backslash, and for a control character. */
static bool parse_string(schema_parser *p, aten_value *out) {
    static const char letters[] = "abfnrtv", controls[] = "\a\b\f\n\r\t\v";
    char quote = *p->at++;
    size_t length = 0;
    while (p->at[length] && p->at[length] != quote) length += p->at[length] == '\\' && p->at[length + 1] ? 2 : 1;
    char *text = allocated(p, region_alloc(p->memory, length + 1, 1));
    *out = (aten_value){.kind = ATEN_STRING, .string = text};
    if (!text || !p->at[length]) return false;
    while (*p->at != quote) {
        bool is_escaped = accept(p, "\\");
        const char *letter = is_escaped ? strchr(letters, *p->at) : NULL;
        int code = letter ? controls[letter - letters] : *p->at;
        if (is_escaped && strspn(p->at, "01234567") >= 3) {
            code = (p->at[0] - '0') * 64 + (p->at[1] - '0') * 8 + (p->at[2] - '0');
            p->at += 2;
        }
        *text++ = (char)code;
        p->at++;
    }
    p->at++;
    return true;
}

static bool parse_item(schema_parser *p, aten_value *out) {
    for (size_t i = 0; i < COUNT_OF(named_defaults); i++) {
        *out = named_defaults[i].value;
        if (is_word(p, named_defaults[i].name)) return accept(p, named_defaults[i].name);
    }
    FOR_EACH_DTYPE (dtype) {
        *out = (aten_value){.kind = ATEN_DTYPE, .i = dtype};
        if (is_word(p, keel_dtype_name(dtype))) return accept(p, keel_dtype_name(dtype));
    }
    return *p->at == '\'' || *p->at == '"' ? parse_string(p, out) : parse_number(p, out);
}

static bool parse_default(schema_parser *p, aten_value *out) {
    if (!accept(p, "[")) return parse_item(p, out);
    aten_value *items = allocated(p, REGION_NEW(p->memory, aten_value, 1));
    *out = (aten_value){.kind = ATEN_LIST, .items = items};
    if (!items) return false;
    for (size_t capacity = 1; !accept(p, "]"); out->items = items) {
        items = allocated(p, region_grow(p->memory, items, out->count, &capacity, sizeof *items));
        if (!items || !parse_item(p, &items[out->count++])) return false;
        if (!accept(p, ", ")) accept(p, ",");
    }
    return true;
}

/* PyTorch prints a dtype that is a default as c10's number for it. */
static aten_value dtype_numbered(int64_t number) {
    FOR_EACH_DTYPE (dtype) {
        if (dtype_row_of(dtype)->c10 == number) return (aten_value){.kind = ATEN_DTYPE, .i = dtype};
    }
    return (aten_value){.kind = ATEN_DTYPE};
}

static bool parse_type(schema_parser *p, aten_parameter *out) {
    size_t type = 0;
    while (type < COUNT_OF(types) && !accept(p, types[type].name)) type++;
    if (type == COUNT_OF(types)) return false;
    out->type = types[type].type;
    out->is_number = out->type == ATEN_TYPE_TENSOR && strcmp(types[type].name, "Tensor") != 0;
    out->is_device = strcmp(types[type].name, "Device") == 0;
    out->alias_mark = p->at;
    if (accept(p, "(")) {
        p->at += strcspn(p->at, ")");
        out->is_written = p->at[-1] == '!';
        if (!accept(p, ")")) return false;
    }
    out->is_optional = accept(p, "?");
    if (!accept(p, "[")) return true;
    out->is_list = true;
    out->has_optional_items = out->is_optional;
    if (*p->at >= '1' && *p->at <= '9') out->repeat = *p->at++ - '0';
    if (!accept(p, "]")) return false;
    out->is_nested = accept(p, "[]");
    out->is_optional = accept(p, "?");
    return true;
}

static bool parse_parameter(schema_parser *p, aten_parameter *out) {
    out->is_keyword_only = p->is_past_star |= accept(p, "*, ");
    if (!parse_type(p, out) || !accept(p, " ")) return false;
    out->name = take_until(p, "=,");
    out->has_default = accept(p, "=");
    if (!out->name || (out->has_default && !parse_default(p, &out->default_value))) return false;
    if (out->type == ATEN_TYPE_DTYPE && out->default_value.kind == ATEN_INT)
        out->default_value = dtype_numbered(out->default_value.i);
    return *p->at == '\0' || accept(p, ", ");
}

keel_status schema_parse(const char *schema, region *memory, aten_parameter **parameters, size_t *count,
                         keel_error *err) {
    schema_parser p = {.at = schema, .memory = memory};
    *parameters = allocated(&p, REGION_NEW(memory, aten_parameter, count_items(schema, strlen(schema)) + 1));
    *count = 0;
    bool is_valid = *parameters != NULL;
    while (is_valid && *p.at) is_valid = parse_parameter(&p, &(*parameters)[(*count)++]);
    if (p.out_of_memory) return error_no_memory(err, "an operator's schema");
    if (is_valid) return KEEL_OK;
    return error_set(err, KEEL_ERROR_INTERNAL, "\"%s\" does not parse at \"%s\"", schema, p.at);
}
