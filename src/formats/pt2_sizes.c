#include "formats/pt2_sizes.h"

#include <string.h>

#include "formats/pt2_types.h"
#include "formats/python_expression.h"

/* While a dimension is being solved, the one symbol that has no value yet stands for `trial`. */
typedef struct symbol_scope {
    pt2_reader *reader;
    const expression *trial;
    const char *unknown;
    bool has_known;
} symbol_scope;

static const expression *find_symbol(void *context, const char *name) {
    symbol_scope *scope = context;
    const expression *known = pt2_find(scope->reader, pt2_key(PT2_SYMBOLS, name));
    scope->has_known |= known != NULL;
    if (known) return known;
    if (!scope->unknown) scope->unknown = name;
    return strcmp(scope->unknown, name) == 0 ? scope->trial : NULL;
}

static const expression *find_no_source(void *context, const python_step *steps, size_t count) {
    (void)context, (void)steps, (void)count;
    return NULL;
}

static const expression *parse(symbol_scope *symbols, const char *code, expression_builder *b) {
    return python_expression_parse(code, &(python_scope){find_symbol, find_no_source, symbols}, b);
}

const expression *pt2_parse_size(pt2_sizes *sizes, const char *code, expression_builder *b) {
    return parse(&(symbol_scope){.reader = sizes->reader}, code, b);
}

static bool evaluate_int(const expression *e, const keel_tensor *inputs, int64_t *out) {
    expression_value value;
    if (!e || !expression_evaluate(e, inputs, &value) || value.is_float) return false;
    *out = value.i;
    return true;
}

/* Gives the value at each probe. False for NULL, and unless every one is an integer. */
static bool probe_all(const pt2_sizes *sizes, const expression *e, int64_t values[PT2_PROBE_COUNT]) {
    for (size_t k = 0; k < PT2_PROBE_COUNT; k++) {
        if (!evaluate_int(e, sizes->probes[k], &values[k])) return false;
    }
    return true;
}

hash128 pt2_size_key(const pt2_sizes *sizes, pt2_table table, const expression *e) {
    int64_t values[PT2_PROBE_COUNT];
    return probe_all(sizes, e, values) ? hash_bytes(pt2_key(table, ""), values, sizeof values) : (hash128){0};
}

/* ---- Solving ---- */

/* A size of the form scale * symbol + shift, which is all that torch.export.Dim can derive. */
typedef struct linear_size {
    const char *symbol;
    int64_t scale, shift;
} linear_size;

static bool find_linear_form(pt2_sizes *sizes, const char *code, linear_size *out) {
    static const int64_t trials[] = {0, 1, 2, 1009};
    expression trial = {.op = EXPRESSION_CONSTANT, .depth = 1};
    int64_t values[COUNT_OF(trials)];
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        symbol_scope scope = {.reader = sizes->reader, .trial = &trial};
        trial.constant.i = trials[i];
        const expression *size = parse(&scope, code, &sizes->scratch);
        if (!scope.unknown || scope.has_known || !evaluate_int(size, sizes->example, &values[i])) return false;
        if (values[i] > INT32_MAX || values[i] < INT32_MIN) return false;
        out->symbol = scope.unknown;
    }
    out->shift = values[0];
    out->scale = values[1] - values[0];
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        if (values[i] != out->scale * trials[i] + out->shift) return false;
    }
    return out->scale > 0;
}

/* Takes the symbol's value from this dimension. */
static keel_status define_symbol(pt2_sizes *sizes, pt2_dimension *dimension, linear_size form) {
    expression_builder *b = &sizes->kept;
    const expression *value = dimension->given;
    if (form.shift != 0) {
        expression_op undo = form.shift > 0 ? EXPRESSION_SUBTRACT : EXPRESSION_ADD;
        value = expression_binary(b, undo, value, expression_int(b, form.shift > 0 ? form.shift : -form.shift));
    }
    if (form.scale != 1) {
        const expression *scale = expression_int(b, form.scale);
        const expression *remainder = expression_int(b, (form.shift % form.scale + form.scale) % form.scale);
        value = expression_binary(b, EXPRESSION_FLOOR_DIVIDE, value, scale);
        dimension->test = expression_binary(
            b, EXPRESSION_EQUAL, expression_binary(b, EXPRESSION_MODULO, dimension->given, scale), remainder);
    }
    if (!value) return pt2_no_memory(sizes->reader);
    dimension->size = dimension->given;
    dimension->scale = form.scale;
    dimension->shift = form.shift;
    return pt2_put(sizes->reader, pt2_key(PT2_SYMBOLS, form.symbol), value);
}

/* Bare symbols go first, so that conditions read as "y.shape[0] == 2 * x.shape[0]" rather than the other way round. */
static keel_status define_symbols(pt2_sizes *sizes, size_t count, bool only_bare) {
    for (size_t i = 0; i < count; i++) {
        pt2_dimension *dimension = &sizes->dimensions[i];
        const char *code = pt2_size_code(dimension->recorded);
        linear_size form;
        if (!code || dimension->size || (only_bare && strncmp(code, "Symbol(", strlen("Symbol(")) != 0)) continue;
        if (find_linear_form(sizes, code, &form)) KEEL_TRY(define_symbol(sizes, dimension, form));
    }
    return KEEL_OK;
}

static void relate_dimension(pt2_sizes *sizes, pt2_dimension *dimension) {
    const char *code = pt2_size_code(dimension->recorded);
    if (dimension->size) return;
    dimension->size = code ? pt2_parse_size(sizes, code, &sizes->kept)
                           : expression_int(&sizes->kept, pt2_example_size(dimension->recorded, -1));
    if (code || dimension->given->input.axis == EXPRESSION_NO_AXIS) {
        dimension->test = expression_binary(&sizes->kept, EXPRESSION_EQUAL, dimension->given, dimension->size);
    }
}

/* ---- Inputs to evaluate at ---- */

/* Makes inputs to evaluate sizes at. An input that is a number keeps its value in its own shape[0]. */
static keel_tensor *new_inputs(pt2_reader *r) {
    keel_tensor *inputs = REGION_NEW(&r->scratch, keel_tensor, r->program->input_count);
    for (size_t i = 0; inputs && i < r->program->input_count; i++) {
        inputs[i] = (keel_tensor){.data = inputs[i].shape, .dtype = KEEL_INT64};
    }
    return inputs;
}

static int64_t *place_of(keel_tensor *inputs, const pt2_dimension *dimension) {
    return &inputs[dimension->given->input.index].shape[max_i64(dimension->given->input.axis, 0)];
}

/* The symbols get arbitrary values, large enough that chains of divisions leave them distinct. The sizes follow from
 * them. */
static void fill_probe(pt2_sizes *sizes, size_t count, size_t k) {
    keel_tensor *probe = sizes->probes[k];
    for (size_t i = 0; i < count; i++) {
        const pt2_dimension *dimension = &sizes->dimensions[i];
        int64_t symbol = 1024 + (int64_t)(hash_word((hash128){k, 0}, i).low % 3072);
        *place_of(probe, dimension) = dimension->scale * symbol + dimension->shift;
    }
    for (size_t i = 0; i < count; i++) {
        int64_t size = 0;
        if (evaluate_int(sizes->dimensions[i].size, probe, &size)) *place_of(probe, &sizes->dimensions[i]) = size;
    }
}

static keel_status add_dimension(pt2_sizes *sizes, size_t input, int axis, const json *recorded, size_t *count) {
    pt2_reader *r = sizes->reader;
    const char *name = r->program->inputs[input].port.name;
    if (axis != EXPRESSION_NO_AXIS) name = region_printf(&r->program->memory, "%s.shape[%d]", name, axis);
    pt2_dimension *dimension = &sizes->dimensions[(*count)++];
    *dimension = (pt2_dimension){.recorded = recorded, .scale = 1};
    dimension->given =
        expression_make(&sizes->kept, (expression){.op = EXPRESSION_INPUT, .name = name, .input = {input, axis}});
    if (!name || !dimension->given) return pt2_no_memory(r);
    *place_of(sizes->example, dimension) = pt2_example_size(recorded, 2);

    /* Nothing is recorded for a float or a bool, which may have any value. */
    if (!recorded) dimension->size = dimension->given;
    return KEEL_OK;
}

static keel_status list_dimensions(pt2_sizes *sizes, size_t *count) {
    pt2_reader *r = sizes->reader;
    const program *p = r->program;
    size_t most = 0;
    for (size_t i = 0; i < p->input_count; i++) most += (size_t)p->inputs[i].port.rank + 1;
    sizes->dimensions = REGION_NEW(&r->scratch, pt2_dimension, most);
    sizes->first_dimension = REGION_NEW(&r->scratch, size_t, p->input_count + 1);
    sizes->example = new_inputs(r);
    if (!sizes->dimensions || !sizes->first_dimension || !sizes->example) return pt2_no_memory(r);

    for (size_t i = 0; i < p->input_count; i++) {
        const keel_port *port = &p->inputs[i].port;
        const json *meta = pt2_facts(r, p->inputs[i].slot)->meta;
        if (port->flags & KEEL_PORT_NUMBER) KEEL_TRY(add_dimension(sizes, i, EXPRESSION_NO_AXIS, meta, count));
        for (int axis = 0; axis < port->rank; axis++) {
            KEEL_TRY(add_dimension(sizes, i, axis, json_at(json_get(meta, "sizes"), (size_t)axis), count));
        }
        sizes->first_dimension[i + 1] = *count;
    }
    return KEEL_OK;
}

keel_status pt2_solve_sizes(pt2_reader *r, pt2_sizes *out) {
    *out = (pt2_sizes){.reader = r, .kept.memory = &r->program->memory, .scratch.memory = &r->scratch};
    size_t count = 0;
    KEEL_TRY(list_dimensions(out, &count));
    KEEL_TRY(define_symbols(out, count, true));
    KEEL_TRY(define_symbols(out, count, false));
    for (size_t i = 0; i < count; i++) relate_dimension(out, &out->dimensions[i]);
    for (size_t k = 0; k < PT2_PROBE_COUNT; k++) {
        out->probes[k] = new_inputs(r);
        if (!out->probes[k]) return pt2_no_memory(r);
        fill_probe(out, count, k);
    }
    return KEEL_OK;
}
