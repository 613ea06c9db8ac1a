#include "arguments.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "arrays/elements.h"
#include "inputs.h"

/* The library refuses anything deeper than 200, and this bounds the recursion before it. */
#define MAX_NAME_PARTS 64

/* ---- Trees ---- */

static keel_value tensor_value(const keel_tensor *tensor) {
    keel_tensor *copy = ALLOCATE(keel_tensor, 1);
    *copy = allocate_copy(tensor);
    return (keel_value){KEEL_VALUE_TENSOR, .tensor = copy};
}

static keel_value string_value(const char *string) {
    return (keel_value){KEEL_VALUE_STRING, strlen(string), .string = string};
}

keel_value *arguments_copy(const keel_value *values, size_t count) {
    keel_value *copies = ALLOCATE(keel_value, count);
    for (size_t i = 0; i < count; i++) {
        copies[i] = values[i].tensor ? tensor_value(values[i].tensor) : values[i];
        if (values[i].items) copies[i].items = arguments_copy(values[i].items, values[i].count);
    }
    return copies;
}

static const char *name_of_item(const char *outer, const keel_value *key, size_t index) {
    if (key && key->kind == KEEL_VALUE_STRING) return allocate_text("%s.%s", outer, key->string);
    return allocate_text("%s.%lld", outer,
                         key && key->kind == KEEL_VALUE_INT ? (long long)key->integer : (long long)index);
}

void leaves_add(leaves *all, const keel_value *value, const char *name) {
    leaf added = {name};
    switch (value->kind) {
    case KEEL_VALUE_TENSOR: added.tensor = *value->tensor; break;
    case KEEL_VALUE_BOOL: added.tensor = allocate_copy(&(keel_tensor){&(bool){value->integer}, KEEL_BOOL}); break;
    case KEEL_VALUE_INT: added.tensor = (keel_tensor){(void *)&value->integer, KEEL_INT64}; break;
    case KEEL_VALUE_FLOAT: added.tensor = (keel_tensor){(void *)&value->real, KEEL_FLOAT64}; break;
    case KEEL_VALUE_COMPLEX:
        added.tensor = allocate_copy(&(keel_tensor){(double[]){value->real, value->imaginary}, KEEL_COMPLEX128});
        break;
    case KEEL_VALUE_STRING:
        added.tensor = (keel_tensor){(void *)value->string, KEEL_UINT8, 1, {(int64_t)value->count}};
        added.string = value->string;
        break;
    default:
        for (size_t i = 0; value->items && i < value->count; i++) {
            leaves_add(all, &value->items[i], name_of_item(name, value->keys ? &value->keys[i] : NULL, i));
        }
        return;
    }
    all->items = make_room(all->items, all->count, sizeof added);
    all->items[all->count++] = added;
}

/* ---- Gathering. What is still to come is KEEL_VALUE_DEFAULT. ---- */

typedef struct argument_collector {
    const keel_method *method;
    keel_value *arguments;
} argument_collector;

/* Whether a type is `wanted` or Optional[`wanted`]. `wanted` may end in a bracket. */
static bool has_type(const char *type, const char *wanted) {
    if (strncmp(type, "Optional[", 9) == 0) type += 9;
    return strncmp(type, wanted, strlen(wanted)) == 0;
}

static keel_value *append_item(keel_value *container, const keel_value *key) {
    keel_value *items = make_room((void *)container->items, container->count, sizeof *items);
    if (key) {
        keel_value *keys = make_room((void *)container->keys, container->count, sizeof *keys);
        keys[container->count] = *key;
        container->keys = keys;
    }
    container->items = items;
    items[container->count] = (keel_value){KEEL_VALUE_DEFAULT};
    return &items[container->count++];
}

/* Finds or adds the item that one part of a name stands for. NULL if it cannot be there. */
static keel_value *find_item(keel_value *container, const char *part) {
    bool is_index = *part && strspn(part, "0123456789") == strlen(part);
    if (container->kind == KEEL_VALUE_DEFAULT) container->kind = is_index ? KEEL_VALUE_LIST : KEEL_VALUE_DICT;
    if (container->kind == KEEL_VALUE_LIST && is_index) {
        size_t index = strtoull(part, NULL, 10);
        return index < container->count    ? (keel_value *)&container->items[index]
               : index == container->count ? append_item(container, NULL)
                                           : NULL;
    }
    if (container->kind != KEEL_VALUE_DICT) return NULL;
    for (size_t i = 0; i < container->count; i++) {
        if (strcmp(container->keys[i].string, part) == 0) return (keel_value *)&container->items[i];
    }
    keel_value key = string_value(part);
    return append_item(container, &key);
}

/* If `name` is NULL, this finds the first parameter that has no value yet, or a list that is the last parameter to have
 * one. */
static keel_status find_parameter(const argument_collector *g, const char *name, size_t *index, keel_error *err) {
    const keel_method *m = g->method;
    size_t length = name ? strcspn(name, ".") : 0;
    for (*index = 0; *index < m->parameter_count; ++*index) {
        const keel_parameter *parameter = m->parameters[*index];
        bool is_last_needed = *index + 1 == m->parameter_count || m->parameters[*index + 1]->default_value;
        bool has_room =
            g->arguments[*index].kind == KEEL_VALUE_DEFAULT || (is_last_needed && has_type(parameter->type, "List["));
        if (name ? strlen(parameter->name) == length && strncmp(parameter->name, name, length) == 0 : has_room)
            return KEEL_OK;
    }
    if (!name) return fail(err, KEEL_ERROR_INPUT, "too many arrays: the model takes %zu", m->parameter_count);
    fail(err, KEEL_ERROR_INPUT, "the model has no input named '%.*s'; it has%s", (int)length, name,
         m->parameter_count ? "" : " none");
    for (size_t i = 0; i < m->parameter_count; i++)
        fail(err, err->status, "%s%s '%s'", err->message, i > 0 ? "," : "", m->parameters[i]->name);
    return KEEL_ERROR_INPUT;
}

/* Stores a value under a dotted name. The bare name of a list appends an item to it. */
static keel_status place(const argument_collector *g, size_t index, const char *name, keel_value value,
                         keel_error *err) {
    const keel_parameter *parameter = g->method->parameters[index];
    keel_value *target = &g->arguments[index];
    const char *rest = name ? strchr(name, '.') : NULL;
    if (!rest && has_type(parameter->type, "List[") && value.kind != KEEL_VALUE_NONE)
        rest = allocate_text(".%zu", target->count);
    if (has_type(parameter->type, "Dict[") && rest && target->kind == KEEL_VALUE_DEFAULT)
        target->kind = KEEL_VALUE_DICT;
    for (int parts = 0; target && rest; rest = strchr(rest + 1, '.')) {
        target = ++parts > MAX_NAME_PARTS
                     ? NULL
                     : find_item(target, allocate_text("%.*s", (int)strcspn(rest + 1, "."), rest + 1));
    }
    if (!name) name = parameter->name;
    if (!target)
        return fail(err, KEEL_ERROR_INPUT, "input '%s' does not follow those before it: a list's items count from 0",
                    name);
    if (target->kind != KEEL_VALUE_DEFAULT) return fail(err, KEEL_ERROR_INPUT, "input '%s' is given twice", name);
    *target = value;
    return KEEL_OK;
}

static keel_status take_array(const void *context, const char *name, const keel_tensor *array, keel_error *err) {
    const argument_collector *g = context;
    size_t index;
    TRY(find_parameter(g, name, &index, err));
    const keel_parameter *parameter = g->method->parameters[index];
    keel_value value = tensor_value(array);
    if (array->rank == 0 && !strstr(parameter->type, "Tensor") && !has_type(parameter->type, "Any")) {
        array_kind kind = array_kind_of(array->dtype);
        value = kind == ARRAY_OF_FLOATS ? (keel_value){KEEL_VALUE_FLOAT, .real = array_value_at(value.tensor, 0)}
                                        : (keel_value){kind == ARRAY_OF_BOOLS ? KEEL_VALUE_BOOL : KEEL_VALUE_INT,
                                                       .integer = array_integer_at(value.tensor, 0)};
    } else if (parameter->example && parameter->example->tensor) {
        TRY(inputs_convert((keel_tensor *)value.tensor, parameter->example->tensor->dtype, parameter->name, err));
    }
    return place(g, index, name, value, err);
}

/* False for anything but None, a bool and a number. */
static bool parse_literal(const char *text, keel_value *out) {
    *out = (keel_value){strcmp(text, "None") == 0 ? KEEL_VALUE_NONE : KEEL_VALUE_BOOL,
                        .integer = strcmp(text, "True") == 0};
    if (out->kind == KEEL_VALUE_NONE || out->integer || strcmp(text, "False") == 0) return true;
    char *end;
    errno = 0;
    *out = (keel_value){KEEL_VALUE_INT, .integer = strtoll(text, &end, 10)};
    if (*end || errno) *out = (keel_value){KEEL_VALUE_FLOAT, .real = strtod(text, &end)};
    return *text && !*end;
}

/* What a parameter's type allows decides whether the text after the equals sign is a file, a number or a string. */
static keel_status take_argument(const argument_collector *g, const char *argument, keel_error *err) {
    const char *name, *text = inputs_split(argument, &name);
    size_t index;
    if (!name) return inputs_read_arrays(g->method, NULL, text, take_array, g, err);
    TRY(find_parameter(g, name, &index, err));
    const char *type = g->method->parameters[index]->type;
    bool takes_tensors = strstr(type, "Tensor") || has_type(type, "Any");
    bool takes_text = has_type(type, "str") || has_type(type, "List[str") || has_type(type, "Device");
    keel_value value;
    bool is_literal = parse_literal(text, &value) && (!takes_text || (value.kind == KEEL_VALUE_NONE && *type == 'O'));
    if (!is_literal && !takes_text && (takes_tensors || strstr(text, ".np")))
        return inputs_read_arrays(g->method, name, text, take_array, g, err);
    return place(g, index, name, is_literal ? value : string_value(text), err);
}

keel_status arguments_gather(const keel_method *method, const options *o, keel_value **out, keel_error *err) {
    argument_collector g = {method, *out = ALLOCATE(keel_value, method->parameter_count)};
    for (size_t i = 0; i < method->parameter_count; i++) {
        const keel_value *example = o->input_count == 0 ? method->parameters[i]->example : NULL;
        g.arguments[i] = example ? *arguments_copy(example, 1) : (keel_value){KEEL_VALUE_DEFAULT};
    }
    for (size_t i = 0; i < o->input_count; i++) TRY(take_argument(&g, o->inputs[i], err));
    for (size_t i = 0; i < method->parameter_count; i++) {
        const keel_parameter *parameter = method->parameters[i];
        if (g.arguments[i].kind != KEEL_VALUE_DEFAULT || parameter->default_value) continue;
        return fail(err, KEEL_ERROR_INPUT, "input '%s' is missing: pass it with -i %s=%s", parameter->name,
                    parameter->name, strstr(parameter->type, "Tensor") ? "FILE.npy" : "VALUE");
    }
    return KEEL_OK;
}

keel_status arguments_as_inputs(const keel_method *method, const keel_value *arguments, keel_tensor **out,
                                keel_error *err) {
    leaves all = {0};
    for (size_t i = 0; i < method->parameter_count; i++) leaves_add(&all, &arguments[i], "");
    if (method->flags & KEEL_METHOD_NEEDS_VALUES || all.count != method->input_count) {
        return fail(
            err, KEEL_ERROR_UNSUPPORTED,
            "only a run plans a call with more than tensors and numbers, or with other values for its defaults");
    }
    *out = ALLOCATE(keel_tensor, all.count);
    for (size_t i = 0; i < all.count; i++) (*out)[i] = all.items[i].tensor;
    return KEEL_OK;
}
