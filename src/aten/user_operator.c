#include "aten/user_operator.h"

#include <string.h>

#include "aten/schema.h"
#include "base/shared_library.h"

#define ARROW ") -> "

/* The name as a file spells it, from any of "acme::softclip", "acme::softclip.Tensor" and "acme.softclip.default". NULL
 * if memory runs out. */
static const char *name_in_files(region *memory, const char *schema) {
    size_t length = strcspn(schema, "("), space = strcspn(schema, ":.(");
    size_t base = space + strspn(schema + space, ":.");
    bool has_overload = memchr(schema + base, '.', length - base) != NULL;
    return region_printf(memory, "%.*s.%.*s%s", (int)space, schema, (int)(length - base), schema + base,
                         has_overload ? "" : ".default");
}

/* Finds the written parameter whose alias annotation, such as "(a!)", is the one at `mark`. */
static int find_written(const user_operator *op, const char *mark) {
    size_t length = strcspn(mark, ")") + 1;
    for (size_t i = 0; i < op->parameter_count; i++) {
        const aten_parameter *p = &op->parameters[i];
        if (p->is_written && !p->is_list && strncmp(p->alias_mark, mark, length) == 0) return (int)i;
    }
    return USER_NO_ARGUMENT;
}

static bool starts_with(const char *string, const char *prefix) { return strncmp(string, prefix, strlen(prefix)) == 0; }

static keel_status parse_return(const user_operator *op, const char *item, user_return *out, keel_error *err) {
    static const struct {
        const char *name;
        keel_dtype number;
    } types[] = {{"Tensor", KEEL_NO_DTYPE},  {"int", KEEL_INT64},     {"SymInt", KEEL_INT64},
                 {"bool", KEEL_BOOL},        {"SymBool", KEEL_BOOL},  {"float", KEEL_FLOAT64},
                 {"SymFloat", KEEL_FLOAT64}, {"Scalar", KEEL_FLOAT64}};
    size_t type = 0, length = strcspn(item, ","), word = strcspn(item, "([?, )");
    while (type < COUNT_OF(types) && !(strlen(types[type].name) == word && starts_with(item, types[type].name))) type++;
    if (type == COUNT_OF(types)) return error_set(err, KEEL_ERROR_USAGE, "a result must be a tensor or a number");
    *out = (user_return){types[type].number, memchr(item, '[', length) != NULL, memchr(item, '?', length) != NULL,
                         USER_NO_ARGUMENT};
    if (item[word] != '(') return KEEL_OK;
    out->argument = out->is_list ? USER_NO_ARGUMENT : find_written(op, item + word);
    if (out->argument != USER_NO_ARGUMENT) return KEEL_OK;
    return error_set(err, KEEL_ERROR_USAGE, "a result may be an argument that is written, but not a view of one");
}

static keel_status parse_returns(user_operator *op, const char *list, region *memory, keel_error *err) {
    user_return *returns = REGION_NEW(memory, user_return, strlen(list) / strlen("int,") + 1);
    if (!returns) return error_no_memory(err, "an operator's schema");
    op->returns = returns;
    const char *item = list + strspn(list, "( ");
    for (; *item && *item != ')'; item += strspn(item, ", ")) {
        KEEL_TRY(parse_return(op, item, &returns[op->return_count++], err));
        item += strcspn(item, ",");
    }
    return KEEL_OK;
}

static keel_status parse_schema(user_operator *op, const char *schema, region *memory, keel_error *err) {
    const char *begin = strchr(schema, '(') + 1, *end = NULL;
    for (const char *at = strstr(begin, ARROW); at; at = strstr(at + 1, ARROW)) end = at;
    if (!end) return error_set(err, KEEL_ERROR_USAGE, "it must end with \"" ARROW "\" and its results");
    const char *arguments = region_string(memory, begin, (size_t)(end - begin));
    if (!arguments) return error_no_memory(err, "an operator's schema");
    aten_parameter *parameters;
    KEEL_TRY(schema_parse(arguments, memory, &parameters, &op->parameter_count, err));
    op->parameters = parameters;
    op->has_schema = true;
    return parse_returns(op, end + strlen(ARROW), memory, err);
}

static keel_status set_schema(user_operator *op, const char *schema, keel_status failure, region *memory,
                              keel_error *err) {
    keel_status status = strchr(schema, '(') ? parse_schema(op, schema, memory, err) : KEEL_OK;
    if (status == KEEL_OK || status == KEEL_ERROR_MEMORY) return status;
    err->status = failure;
    return error_context(err, "the schema of %s", op->name);
}

const user_operator *user_operators_find(const user_operators *all, const char *name) {
    const user_operator *op = all ? all->first : NULL;
    while (op && strcmp(op->name, name) != 0) op = op->next;
    return op;
}

keel_status user_operators_add(user_operators *all, const keel_operator *given, keel_error *err) {
    if (!given->schema || !given->run)
        return error_set(err, KEEL_ERROR_USAGE, "an operator needs a `schema` and a `run`");
    if (strcspn(given->schema, ":.") >= strcspn(given->schema, "( ")) {
        return error_set(err, KEEL_ERROR_USAGE, "an operator's name has the form \"namespace::name\", but got \"%s\"",
                         given->schema);
    }
    user_operator *op = REGION_NEW(&all->memory, user_operator, 1);
    const char *schema = region_printf(&all->memory, "%s", given->schema);
    const char *name = name_in_files(&all->memory, given->schema);
    if (!op || !schema || !name) return error_no_memory(err, "an operator");
    if (user_operators_find(all, name)) return error_set(err, KEEL_ERROR_USAGE, "the operator %s is given twice", name);
    *op = (user_operator){{schema, given->run, given->context}, name, .next = all->first};
    all->first = op;
    return set_schema(op, schema, KEEL_ERROR_USAGE, &all->memory, err);
}

keel_status user_operators_add_library(user_operators *all, const char *path, keel_error *err) {
    /* The system's loader looks for a bare name on its search path, but a user means the file in the current folder. */
    const char *whole = region_printf(&all->memory, "%s%s", strpbrk(path, "/\\") ? "" : "./", path);
    if (!whole) return error_no_memory(err, "a library's path");
    /* The library is never unloaded, because threads that it has started, such as OpenMP's, still run its code. */
    shared_library *library;
    if (shared_library_open(whole, LIBRARY_UNTIL_EXIT, &library, err) != KEEL_OK) return err->status = KEEL_ERROR_FILE;
    shared_function entry = shared_library_find(library, "keel_library_operators");
    shared_library_close(library);
    if (!entry) {
        return error_set(err, KEEL_ERROR_USAGE, "'%s' is no library of operators: it lacks keel_library_operators",
                         path);
    }
    size_t count = 0;
    const keel_operator *given = ((const keel_operator *(*)(size_t *))entry)(&count);
    for (size_t i = 0; given && i < count; i++) {
        if (user_operators_add(all, &given[i], err) != KEEL_OK) return error_context(err, "%s", path);
    }
    return KEEL_OK;
}

static keel_status adopt_schema(user_operators *all, const char *line, size_t length, region *scratch,
                                keel_error *err) {
    const char *schema = region_string(scratch, line, length), *name = schema ? name_in_files(scratch, schema) : NULL;
    if (!name) return error_no_memory(err, "an operator's schema");
    user_operator *op = (user_operator *)user_operators_find(all, name);
    return op && !op->has_schema ? set_schema(op, schema, KEEL_ERROR_FORMAT, &all->memory, err) : KEEL_OK;
}

keel_status user_operators_adopt_schemas(user_operators *all, const char *schemas, keel_error *err) {
    for (const char *line = schemas; all && all->first && *line; line += strspn(line, "\n")) {
        size_t length = strcspn(line, "\n");
        region scratch = region_make(all->memory.heap);
        keel_status status = adopt_schema(all, line, length, &scratch, err);
        region_free(&scratch);
        KEEL_TRY(status);
        line += length;
    }
    return KEEL_OK;
}
