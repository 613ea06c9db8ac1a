#include "formats/graph_mutation.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "aten/operator.h"
#include "base/number.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/json.h"
#include "support/random.h"

typedef struct mutation {
    test_random random;
    region memory;
    json *root; /* parsed trees are immutable, but this one is ours alone */
} mutation;

static bool one_in(mutation *m, int64_t n) { return random_int(&m->random, 1, n) == 1; }
static size_t any_below(mutation *m, size_t count) { return (size_t)random_int(&m->random, 0, (int64_t)count - 1); }

static int64_t any_int(mutation *m) {
    static const int64_t extremes[] = {INT64_MIN, INT32_MIN, 65536, INT32_MAX, SHAPE_MAX_ELEMENTS, INT64_MAX};
    if (one_in(m, 16)) return extremes[any_below(m, COUNT_OF(extremes))];
    return one_in(m, 4) ? random_int(&m->random, -3, 33) : random_int(&m->random, -1, 3);
}

static void print_json(const json *value, text *out) {
    switch (value->kind) {
    case JSON_NULL: text_printf(out, "null"); return;
    case JSON_BOOL: text_printf(out, value->i ? "true" : "false"); return;
    case JSON_INT: text_printf(out, "%" PRId64, value->i); return;
    case JSON_UINT: text_printf(out, "%" PRIu64, value->u); return;
    case JSON_STRING: text_json_string(out, value->string); return;
    case JSON_FLOAT:
        if (isinf(value->f)) text_printf(out, "%sInfinity", value->f < 0 ? "-" : "");
        if (!isinf(value->f)) text_printf(out, "%s", isnan(value->f) ? "NaN" : number_format(value->f).text);
        return;
    default: break;
    }
    bool is_object = value->kind == JSON_OBJECT;
    text_append(out, is_object ? "{" : "[", 1);
    for (size_t i = 0; i < value->count; i++) {
        if (i > 0) text_append(out, ",", 1);
        if (is_object) text_json_string(out, value->items[i].key);
        if (is_object) text_append(out, ":", 1);
        print_json(&value->items[i], out);
    }
    text_append(out, is_object ? "}" : "]", 1);
}

/* ---- Choosing a part ---- */

typedef struct choice {
    json_kind kind;
    const char *key; /* NULL is any */
    int64_t seen;
    const json *chosen;
} choice;

static void consider(mutation *m, const json *value, choice *c) {
    bool fits = value->kind == c->kind && (!c->key || (value->key && strcmp(value->key, c->key) == 0));
    if (fits && one_in(m, ++c->seen)) c->chosen = value;
    for (size_t i = 0; i < json_count(value); i++) consider(m, &value->items[i], c);
}

/* Any one value of this kind and key in or below `within`, or NULL. */
static json *choose(mutation *m, const json *within, json_kind kind, const char *key) {
    choice c = {kind, key};
    if (within) consider(m, within, &c);
    return (json *)c.chosen;
}

/* Most of a file describes results, which matter far less than the calls and the weights do. */
static const json *choose_section(mutation *m) {
    const json *section = one_in(m, 4) ? json_get(m->root, "config") : choose(m, m->root, JSON_ARRAY, "nodes");
    return section && !one_in(m, 3) ? section : m->root;
}

/* ---- Changes that know only JSON ---- */

static void remove_item(json *container, size_t index) {
    json *items = (json *)container->items;
    memmove(&items[index], &items[index + 1], (--container->count - index) * sizeof *items);
}

static void insert_item(mutation *m, json *array, size_t index, json item) {
    json *items = REGION_NEW(&m->memory, json, array->count + 1);
    if (!items) return;
    for (size_t i = 0; i < array->count; i++) items[i + (i >= index)] = array->items[i];
    items[index] = item;
    array->items = items;
    array->count++;
}

static void change_number(mutation *m) {
    json *number = choose(m, choose_section(m), JSON_INT, NULL);
    if (number) number->i = any_int(m);
}

static void change_length(mutation *m) {
    json *container = choose(m, choose_section(m), one_in(m, 4) ? JSON_OBJECT : JSON_ARRAY, NULL);
    if (json_count(container) == 0) return;
    json item = container->items[any_below(m, container->count)];
    if (one_in(m, 2)) {
        remove_item(container, any_below(m, container->count));
    } else {
        insert_item(m, container, any_below(m, container->count + 1), item);
    }
}

/* Gives a value that of another with the same key: another name, operator, argument, shape or subgraph. */
static void copy_namesake(mutation *m) {
    static const json_kind kinds[] = {JSON_STRING, JSON_STRING, JSON_OBJECT, JSON_ARRAY, JSON_BOOL};
    json *value = choose(m, choose_section(m), kinds[any_below(m, COUNT_OF(kinds))], NULL);
    if (!value || !value->key) return;

    /* Printing makes the copy, as the other may contain the value. */
    text printed = text_make(m->memory.heap);
    print_json(choose(m, m->root, value->kind, value->key), &printed);
    const json *copy;
    const char *key = value->key;
    if (json_parse_copy(text_string(&printed), &m->memory, &copy, &(keel_error){0}) == KEEL_OK) *value = *copy;
    value->key = key;
    text_free(&printed);
}

/* ---- Adding a call ---- */

/* A new call goes after `position`, and takes over the name of that node's result, which becomes `operand`. */
typedef struct insertion {
    mutation *m;
    const json *graph;
    size_t position;
    const char *operand;
    text node;
} insertion;

static json *first_tensor_name(const json *references, size_t index) {
    const json *name = json_get(json_get(json_at(references, index), "as_tensor"), "name");
    return json_is(name, JSON_STRING) ? (json *)name : NULL;
}

static const char *any_earlier_tensor(insertion *at) {
    const json *inputs = json_get(at->graph, "inputs"), *nodes = json_get(at->graph, "nodes");
    if (one_in(at->m, 2)) return at->operand;
    size_t index = any_below(at->m, json_count(inputs) + at->position + 1);
    const json *name = index < json_count(inputs)
                           ? first_tensor_name(inputs, index)
                           : first_tensor_name(json_get(json_at(nodes, index - json_count(inputs)), "outputs"), 0);
    return name ? name->string : at->operand;
}

static void print_item(insertion *at, aten_type type) {
    static const char *const floats[] = {"0.0", "0.5", "1.0", "2.0", "-1.0", "1e300", "-Infinity", "NaN"};
    static const char *const strings[] = {"same", "sum", "amax", "floor", "tanh", "reflect", "ij,jk", "...i,...i"};
    mutation *m = at->m;
    text *out = &at->node;
    switch (type) {
    case ATEN_TYPE_TENSOR:
        text_printf(out, "{\"name\":");
        text_json_string(out, any_earlier_tensor(at));
        text_printf(out, "}");
        break;
    case ATEN_TYPE_INT: text_printf(out, "%" PRId64, any_int(m)); break;
    case ATEN_TYPE_FLOAT: text_printf(out, "%s", floats[any_below(m, COUNT_OF(floats))]); break;
    case ATEN_TYPE_STRING: text_json_string(out, strings[any_below(m, COUNT_OF(strings))]); break;
    case ATEN_TYPE_DTYPE: text_printf(out, "%d", (int)random_int(&m->random, 1, 13)); break;
    default: text_printf(out, one_in(m, 2) ? "true" : "false");
    }
}

static void print_argument(insertion *at, const aten_parameter *parameter) {
    static const char *const tags[] = {
        [ATEN_TYPE_TENSOR] = "tensor", [ATEN_TYPE_INT] = "int",           [ATEN_TYPE_FLOAT] = "float",
        [ATEN_TYPE_BOOL] = "bool",     [ATEN_TYPE_DTYPE] = "scalar_type", [ATEN_TYPE_STRING] = "string",
        [ATEN_TYPE_GENERATOR] = "none"};
    mutation *m = at->m;
    aten_type type = parameter->type;
    /* The table does not tell a Scalar from a Tensor. */
    if (type == ATEN_TYPE_TENSOR && !parameter->is_list && one_in(m, 6))
        type = one_in(m, 2) ? ATEN_TYPE_INT : ATEN_TYPE_FLOAT;
    if (parameter->is_optional && one_in(m, 2)) type = ATEN_TYPE_GENERATOR;
    bool is_list = parameter->is_list && type != ATEN_TYPE_GENERATOR;
    size_t count = !is_list ? 1 : parameter->repeat > 0 ? (size_t)parameter->repeat : 1 + any_below(m, 4);

    text_printf(&at->node, "{\"name\":\"%s\",\"arg\":{\"as_%s%s", parameter->name, tags[type],
                is_list ? "s\":[" : "\":");
    for (size_t i = 0; i < count; i++) {
        if (i > 0) text_printf(&at->node, ",");
        print_item(at, type);
    }
    text_printf(&at->node, is_list ? "]}}" : "}}");
}

/* Sometimes the in-place form. NULL for a row from outside ATen, or with no such form. */
static const aten_operator *any_operator(mutation *m) {
    const aten_family *family = aten_families[any_below(m, aten_family_count)];
    const char *names = family->rows[any_below(m, family->count)].names;
    int stem = (int)strcspn(names, ". "), whole = (int)strcspn(names, " ");
    const char *name = region_printf(&m->memory, "aten.%.*s%s%.*s%s", stem, names, one_in(m, 8) ? "_" : "",
                                     whole - stem, names + stem, whole == stem ? ".default" : "");
    const aten_operator *op = NULL;
    return name && aten_find_operator(name, &m->memory, &op, &(keel_error){0}) == KEEL_OK ? op : NULL;
}

static void print_call(insertion *at, const aten_operator *op, const char *result) {
    text_printf(&at->node, "{\"target\":\"torch.ops.%s\",\"inputs\":[", op->name);
    const char *separator = "";
    for (size_t i = 0; i < op->parameter_count; i++) {
        if (op->parameters[i].has_default && !one_in(at->m, 3)) continue;
        text_printf(&at->node, "%s", separator);
        print_argument(at, &op->parameters[i]);
        separator = ",";
    }
    text_printf(&at->node, "],\"outputs\":[{\"as_tensor\":{\"name\":");
    text_json_string(&at->node, result);
    text_printf(&at->node, "}}]}");
}

/* The file's record of a result would seldom fit the new call, and Keel would refuse it for that alone. */
static void forget_result(const json *graph, const char *name) {
    json *records = (json *)json_get(graph, "tensor_values");
    const json *record = json_get(records, name);
    if (record) remove_item(records, (size_t)(record - records->items));
}

static void add_call(mutation *m) {
    const json *graph = json_get(json_get(m->root, "graph_module"), "graph");
    json *nodes = (json *)json_get(graph, "nodes");
    const aten_operator *op = any_operator(m);
    if (!op || !json_is(nodes, JSON_ARRAY) || nodes->count == 0) return;

    insertion at = {m, graph, any_below(m, nodes->count), .node = text_make(m->memory.heap)};
    json *name = first_tensor_name(json_get(json_at(nodes, at.position), "outputs"), 0);
    at.operand = region_printf(&m->memory, "v%" PRId64, random_int(&m->random, 0, 9999));
    if (!name || !at.operand) return;
    const char *result = name->string;
    name->string = at.operand;
    forget_result(graph, result);
    print_call(&at, op, result);

    const json *node;
    if (json_parse_copy(text_string(&at.node), &m->memory, &node, &(keel_error){0}) == KEEL_OK) {
        insert_item(m, nodes, at.position + 1, *node);
    }
    text_free(&at.node);
}

size_t graph_mutate(uint8_t *bytes, size_t size, size_t capacity, uint64_t seed) {
    static void (*const changes[])(mutation *) = {add_call,      add_call,      add_call,     change_number,
                                                  change_number, copy_namesake, change_length};
    heap memory;
    heap_init(&memory, NULL, 0);
    mutation m = {{seed}, region_make(&memory)};
    text changed = text_make(&memory);
    char *copy = region_string(&m.memory, (const char *)bytes, size);
    const json *root;
    if (copy && json_parse(copy, size, &m.memory, &root, &(keel_error){0}) == KEEL_OK) {
        m.root = (json *)root;
        changes[any_below(&m, COUNT_OF(changes))](&m);
        print_json(root, &changed);
    }
    size_t length = changed.failed || changed.length > capacity ? 0 : changed.length;
    memcpy(bytes, text_string(&changed), length);
    text_free(&changed);
    region_free(&m.memory);
    return length;
}
