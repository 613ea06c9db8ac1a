/* The last step of a load makes a program and a public description for each method of the root object. */
#include <string.h>

#include "base/text.h"
#include "script/compile.h"

/* docs/torchscript.md states these limits. Types that refer to one another can describe a huge number of ports in a few
 * bytes. */
#define MAX_METHODS 1024
#define MAX_PORTS 4096

static const char *keep_text(script_context *c, text *t) {
    if (t->failed && !script_failed(c)) *c->status = error_no_memory(c->err, "a method's description");
    script_value kept = script_string(c, text_string(t), t->length);
    text_free(t);
    return kept.kind == SCRIPT_STRING ? kept.box->bytes : "";
}

static const char *type_text(script_context *c, const script_type *type) {
    text printed = text_make(c->memory->heap);
    script_type_print(type, &printed);
    return keep_text(c, &printed);
}

/* ---- Attributes ---- */

static void note_attributes(script_loader *loader, const script_function *f) {
    const char *name = script_short_name(f->name);
    bool initialises = strcmp(name, "__init__") == 0 || strcmp(name, "__setstate__") == 0;
    for (size_t position = 0; position < f->instruction_count; position++) {
        const script_instruction *instruction = &f->instructions[position];
        bool reads = instruction->opcode == OP_GET;
        if (!reads && (instruction->opcode != OP_SET || initialises)) continue;
        script_value attribute = instruction->operands[1];
        script_value names = reads ? loader->script->read_attributes : loader->script->assigned_attributes;
        if (attribute.kind == SCRIPT_STRING) script_put(&loader->context, names, attribute, attribute);
    }
}

/* ---- Hooks. The code calls those of the submodules, but those of the root are for its caller to run. ---- */

static void print_names(text *source, const script_function *f) {
    for (size_t i = 1; i < f->parameter_count; i++) text_printf(source, "p%zu, ", i);
}

static const script_function *with_hooks(script_loader *loader, const script_class *class,
                                         const script_function *forward) {
    const script_box *pre = class->pre_hooks.box, *post = class->post_hooks.box;
    if (pre->count + post->count == 0) return forward;
    const script_type *result_type = forward->result_type;
    text source = text_make(loader->context.memory->heap);
    text_printf(&source, "def forward(self, ");
    for (size_t i = 1; i < forward->parameter_count; i++) {
        const char *fallback = forward->parameters[i].default_text;
        text_printf(&source, "p%zu%s%s, ", i, fallback ? "=" : "", fallback ? fallback : "");
    }
    text_printf(&source, "):\n  inputs = (");
    print_names(&source, forward);
    text_printf(&source, ")\n");
    for (size_t i = 0; i < pre->count; i++) {
        text_printf(&source, "  inputs = ops.keel.hooked_inputs(self.%s(inputs), inputs)\n", pre->items[i].box->bytes);
    }
    text_printf(&source, "  output = self.forward(");
    for (size_t i = 1; i < forward->parameter_count; i++) text_printf(&source, "inputs[%zu], ", i - 1);
    text_printf(&source, ")\n");
    for (size_t i = 0; i < post->count; i++) {
        const script_function *hook = script_find_method(class, post->items[i]);
        if (hook && hook->result_type->kind != SCRIPT_NONE) result_type = hook->result_type;
        text_printf(&source, "  output = ops.keel.hooked_output(self.%s(inputs, output), output)\n",
                    post->items[i].box->bytes);
    }
    text_printf(&source, "  return output\n");
    script_function *hooked = script_compile_own(loader, keep_text(&loader->context, &source));
    if (!hooked || hooked->parameter_count != forward->parameter_count) return forward;
    hooked->parameters = forward->parameters;
    hooked->result_type = result_type;
    return hooked;
}

/* ---- Ports ---- */

typedef struct port_list {
    script_context *context;
    keel_port *items;
    size_t count, capacity;
    size_t visits;
} port_list;

static bool add_port(port_list *ports, const script_type *type, script_value name) {
    static const keel_dtype numbers[] = {
        [SCRIPT_BOOL] = KEEL_BOOL, [SCRIPT_INT] = KEEL_INT64, [SCRIPT_FLOAT] = KEEL_FLOAT64};
    bool is_number = script_is_number((script_value){type->kind});
    if (!is_number && type->kind != SCRIPT_TENSOR) return type->kind == SCRIPT_NONE;
    keel_port *items = script_grow(ports->context, ports->items, ports->count, &ports->capacity, sizeof *items);
    if (!items) return false;
    items[ports->count++] = (keel_port){name.box->bytes, is_number ? numbers[type->kind] : KEEL_NO_DTYPE,
                                        .flags = is_number ? KEEL_PORT_NUMBER : KEEL_PORT_ANY_SHAPE};
    ports->items = items;
    return true;
}

/* False unless the type is tensors and numbers, perhaps in tuples. */
static bool add_ports(port_list *ports, const script_type *type, script_value name, int depth) {
    const script_class *class = script_type_class(type);
    if (script_failed(ports->context) || depth == SCRIPT_MAX_NESTING || ++ports->visits > MAX_PORTS) return false;
    if (class ? class->form != CLASS_TUPLE : type->form != TYPE_PLAIN || type->is_open) return false;
    if (!class && type->kind != SCRIPT_TUPLE) return add_port(ports, type, name);
    for (size_t i = 0; i < (class ? class->field_count : type->count); i++) {
        script_value inner =
            class ? script_printf(ports->context, "%s.%s", name.box->bytes, class->fields[i].name.box->bytes)
                  : script_printf(ports->context, "%s.%zu", name.box->bytes, i);
        if (!add_ports(ports, script_item_type(type, i), inner, depth + 1)) return false;
    }
    return true;
}

static bool describe_ports(script_loader *loader, program *p, const script_function *f) {
    script_context *c = &loader->context;
    port_list inputs = {c}, outputs = {c};
    for (size_t i = 1; i < f->parameter_count; i++) {
        const script_parameter *parameter = &f->parameters[i];
        if (!parameter->default_text && !add_ports(&inputs, parameter->type, parameter->name, 0)) return false;
    }
    if (!add_ports(&outputs, f->result_type, script_intern(loader, "output", 6), 0)) return false;
    p->inputs = SCRIPT_NEW(c, program_input, inputs.count);
    p->outputs = SCRIPT_NEW(c, program_output, outputs.count);
    if (script_failed(c)) return false;
    for (; p->input_count < inputs.count; p->input_count++)
        p->inputs[p->input_count].port = inputs.items[p->input_count];
    for (; p->output_count < outputs.count; p->output_count++)
        p->outputs[p->output_count].port = outputs.items[p->output_count];
    return true;
}

/* ---- Examples ---- */

/* False unless the example is tensors, perhaps in tuples, and the ports have room for them. */
static bool flatten_example(const keel_value *value, program *p, keel_tensor *flat, size_t *count) {
    for (size_t i = 0; value->kind == KEEL_VALUE_TUPLE && i < value->count; i++) {
        if (!flatten_example(&value->items[i], p, flat, count)) return false;
    }
    if (value->kind != KEEL_VALUE_TENSOR || *count == p->input_count) return value->kind == KEEL_VALUE_TUPLE;
    keel_port *port = &p->inputs[*count].port;
    if (port->flags & KEEL_PORT_NUMBER) return false;
    port->dtype = value->tensor->dtype;
    flat[(*count)++] = *value->tensor;
    return true;
}

void script_set_examples(script_loader *loader, program *p, const keel_value *examples) {
    if (examples->count != p->script->parameter_count) return;
    for (size_t i = 0; i < examples->count; i++) p->script->parameters[i]->example = &examples->items[i];
    keel_tensor *flat = SCRIPT_NEW(&loader->context, keel_tensor, p->input_count);
    size_t count = 0;
    keel_value all = {KEEL_VALUE_TUPLE, examples->count, .items = examples->items};
    if (flat && flatten_example(&all, p, flat, &count) && count == p->input_count) p->examples = flat;
}

/* ---- Programs ---- */

static script_method *begin_program(script_loader *loader, program *p, const char *name) {
    const aten_module *m = loader->script->module;
    script_method *method = SCRIPT_NEW(&loader->context, script_method, 1);
    if (method) *method = (script_method){loader->script, .flags = KEEL_METHOD_SCRIPT};
    p->script = method;
    p->name = name;
    p->inputs = SCRIPT_NEW(&loader->context, program_input, 0);
    p->weights = SCRIPT_NEW(&loader->context, program_weight, 0);
    p->signature = "null";
    p->examples_problem = "only a trace records the shapes of its inputs";
    p->default_dtype = dtype_is_float(m->assumed_default_dtype) ? m->assumed_default_dtype : KEEL_FLOAT32;
    return method;
}

static void describe_method(script_loader *loader, program *p, script_value name, const script_function *f) {
    script_context *c = &loader->context;
    const aten_module *m = p->module;
    script_method *method = begin_program(loader, p, name.box->bytes);
    keel_parameter *parameters = SCRIPT_NEW(c, keel_parameter, f->parameter_count);
    keel_parameter **addresses = SCRIPT_NEW(c, keel_parameter *, f->parameter_count);
    if (script_failed(c)) return;
    for (const script_parameter *each = f->parameters + 1; each < f->parameters + f->parameter_count; each++) {
        *parameters = (keel_parameter){each->name.box->bytes, type_text(c, each->type), each->default_text};
        addresses[method->parameter_count++] = parameters++;
    }
    method->function = f;
    method->parameters = addresses;
    method->result_type = type_text(c, f->result_type);
    if (!describe_ports(loader, p, f)) method->flags |= KEEL_METHOD_NEEDS_VALUES;
    for (size_t i = 0; i < m->storage_count; i++) {
        if (m->storages[i].dtype == KEEL_FLOAT16) method->flags |= KEEL_METHOD_USES_FLOAT16;
        if (m->storages[i].dtype == KEEL_BFLOAT16) method->flags |= KEEL_METHOD_USES_BFLOAT16;
        if (m->storages[i].dtype == KEEL_INT8) method->flags |= KEEL_METHOD_QUANTIZES;
    }
}

/* Whether a method reaches a missing operator depends on its arguments. So every method lists all the missing operators
 * in the file. */
static void list_gaps(script_loader *loader) {
    aten_module *m = loader->script->module;
    const script_box *operators = loader->script->operators.box;
    keel_tally *gaps = SCRIPT_NEW(&loader->context, keel_tally, operators->count / 2);
    size_t count = 0;
    for (size_t i = 1; gaps && i < operators->count; i += 2) {
        const script_operator *op = script_pointer(operators->items[i]);
        if (op->uses > 0 && !op->builtin_count && !op->overload_count && !op->composite)
            gaps[count++] = (keel_tally){op->name, op->uses};
    }
    for (size_t i = 0; i < m->program_count; i++) {
        m->programs[i].gaps = gaps;
        m->programs[i].gap_count = count;
    }
}

static bool lists(const script_box *list, script_value name) {
    for (size_t i = 0; i < list->count; i++) {
        if (script_same(list->items[i], name)) return true;
    }
    return false;
}

static bool is_exported(const script_class *class, const script_value *member) {
    if (member[1].kind != SCRIPT_FUNCTION || member[1].function->parameter_count == 0) return false;
    if (script_is_text(member[0], "__getstate__") || script_is_text(member[0], "__setstate__")) return false;
    return !script_is_text(member[0], "__len__") && !lists(class->pre_hooks.box, member[0]) &&
           !lists(class->post_hooks.box, member[0]);
}

static void add_programs(script_loader *loader, const script_class *class) {
    script_context *c = &loader->context;
    aten_module *m = loader->script->module;
    const script_box *members = class->members.box;
    if (members->count / 2 + class->pre_hooks.box->count + class->post_hooks.box->count > MAX_METHODS) {
        script_fail(c, KEEL_ERROR_UNSUPPORTED, "the module has more than %d methods and hooks", MAX_METHODS);
        return;
    }
    size_t count = 0;
    for (size_t i = 0; i < members->count; i += 2) count += is_exported(class, &members->items[i]);
    if (count == 0) script_fail(c, KEEL_ERROR_UNSUPPORTED, "the module has no methods, and only holds data");
    if (!script_failed(c) && !module_add_programs(m, count)) *c->status = error_no_memory(c->err, "the programs");
    program *p = m->programs;
    for (const script_value *member = members->items; !script_failed(c) && p < m->programs + count; member += 2) {
        if (!is_exported(class, member)) continue;
        bool is_forward = script_is_text(member[0], "forward");
        if (is_forward || count == 1) m->forward = p;
        describe_method(loader, p++, member[0],
                        is_forward ? with_hooks(loader, class, member[1].function) : member[1].function);
    }
}

void script_finish(script_loader *loader) {
    script_context *c = &loader->context;
    script *s = loader->script;
    if (!script_failed(c) && s->root.kind != SCRIPT_OBJECT)
        script_fail(c, KEEL_ERROR_FORMAT, "data.pkl holds no module");
    s->service = SCRIPT_NEW(c, program, 1);
    if (script_failed(c)) return;
    for (size_t i = 0; i < s->function_count; i++) note_attributes(loader, s->functions[i]);
    s->service->module = s->module;
    begin_program(loader, s->service, "");
    if (s->pending_restores.box->count > 0)
        s->restore = script_compile_own(loader, script_prelude_source("keel.restore"));
    add_programs(loader, s->root.box->class);
    list_gaps(loader);
}
