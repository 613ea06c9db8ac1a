/* Runs instructions. One that must wait for a value changes nothing, and begins again in the next stage. */
#include <string.h>

#include "script/machine.h"

/* A loop is unrolled until its stage has allocated STAGE_BYTES. Ending the stage there bounds the plan's size, and
 * frees the dead values. Outside loops, a stage ends at the start of a function once it has allocated CALL_ALLOWANCE
 * times as much. */
#define STAGE_BYTES ((size_t)8 << 20)
#define CALL_ALLOWANCE 16

#define FEW_OPERANDS 24

/* ---- Objects ---- */

script_value machine_view(const machine *m, script_value value) {
    if (value.kind < SCRIPT_LIST || !value.box->is_loaded) return value;
    const script_value *copy = script_find(m->copies.box, script_address(value.box));
    return copy ? *copy : value;
}

script_value machine_writable(machine *m, script_value value) {
    value = machine_view(m, value);
    if (!value.box->is_loaded) return value;
    script_value copy = script_copy(&m->context, value.box);
    script_put(&m->context, m->copies, script_address(value.box), copy);
    return copy;
}

static const char *type_name(script_value value) {
    return script_has_items(value) && value.box->class ? script_short_name(value.box->class->name)
                                                       : script_kind_name(value.kind);
}

static const script_value *find_attribute(script_value owner, script_value name) {
    if (owner.kind == SCRIPT_OBJECT) return script_find(owner.box, name);
    if (owner.kind == SCRIPT_ENUM && script_is_text(name, "name")) return &owner.box->items[0];
    if (owner.kind == SCRIPT_ENUM && script_is_text(name, "value")) return &owner.box->items[1];
    if (owner.kind != SCRIPT_TUPLE || !owner.box->class) return NULL;
    const script_field *field = script_find_field(owner.box->class, name);
    size_t place = field ? (size_t)(field - owner.box->class->fields) : SIZE_MAX;
    return place < owner.box->count ? &owner.box->items[place] : NULL;
}

static script_value refuse_member(machine *m, script_value owner, const char *what, script_value name) {
    return script_fail(&m->context, KEEL_ERROR_FORMAT, "%s has no %s '%s'", type_name(owner), what,
                       name.kind == SCRIPT_STRING ? name.box->bytes : "");
}

script_value machine_get(machine *m, script_value owner, script_value name) {
    const script_value *found = find_attribute(machine_view(m, owner), name);
    return found ? *found : refuse_member(m, owner, "attribute", name);
}

static void set_attribute(machine *m, script_value owner, script_value name, script_value value) {
    if (owner.kind == SCRIPT_OBJECT && name.kind == SCRIPT_STRING) {
        script_put(&m->context, machine_writable(m, owner), name, value);
    } else {
        refuse_member(m, owner, "attribute", name);
    }
}

static bool has_item_types(machine *m, const script_box *box, const script_type *type) {
    if (type->is_open) return true;
    if (box->kind == SCRIPT_TUPLE && box->count != type->count) return false;
    if (box->count == 0 && box->item_kind != SCRIPT_UNSET) return box->item_kind == script_item_kind(type);
    for (size_t i = 0; i < box->count; i++) {
        if (!machine_is_instance(m, box->items[i], script_item_type(type, i))) return false;
    }
    return true;
}

/* It recurses no deeper than the type nests. */
bool machine_is_instance(machine *m, script_value value, const script_type *type) {
    if (!script_spend(&m->context, 1)) return false;
    const script_class *class = script_type_class(type);
    switch (type->form) {
    case TYPE_ANY: return true;
    case TYPE_NUMBER: return script_is_number(value) || value.kind == SCRIPT_COMPLEX;
    case TYPE_PLAIN:
        if (value.kind != type->kind) return false;
        return !script_has_items(value) || has_item_types(m, machine_view(m, value).box, type);
    case TYPE_UNION:
        for (size_t i = 0; i < type->count; i++) {
            if (machine_is_instance(m, value, type->items[i])) return true;
        }
        return false;
    case TYPE_NAMED:
        if (!class || !script_has_items(value)) return false;
        return value.box->class == class || (class->form == CLASS_INTERFACE && value.kind == SCRIPT_OBJECT);
    default: return false;
    }
}

/* ---- Calls ---- */

static size_t find_parameter(const script_function *function, script_value name) {
    size_t i = 0;
    while (i < function->parameter_count && !script_same(function->parameters[i].name, name)) i++;
    return i;
}

void machine_enter(machine *m, const script_function *function, const script_value *args, size_t count,
                   const script_value *keywords, size_t keyword_count) {
    script_context *c = &m->context;
    if (m->call_count == SCRIPT_MAX_CALLS)
        script_fail(c, KEEL_ERROR_UNSUPPORTED, "calls nest more than %d deep", SCRIPT_MAX_CALLS);
    script_value *registers = SCRIPT_NEW(c, script_value, function->register_count);
    for (size_t i = 0, first_keyword = count - keyword_count; i < count && script_spend(c, 1 + keyword_count); i++) {
        size_t place = i < first_keyword ? i : find_parameter(function, keywords[i - first_keyword]);
        if (place < function->parameter_count) {
            registers[place] = args[i];
        } else {
            script_fail(c, KEEL_ERROR_UNSUPPORTED, "%s does not take these arguments", function->name);
        }
    }
    for (size_t i = 0; i < function->parameter_count && !script_failed(c); i++) {
        const script_parameter *parameter = &function->parameters[i];
        if (registers[i].kind != SCRIPT_UNSET || parameter->default_text) continue;
        script_fail(c, KEEL_ERROR_FORMAT, "%s is not given '%s'", function->name, parameter->name.box->bytes);
    }
    if (!script_failed(c)) m->calls[m->call_count++] = (call_frame){function, 0, registers};
}

static script_value call_value(machine *m, const script_instruction *call, const script_value *args) {
    if (args[0].kind == SCRIPT_FUNCTION) {
        machine_enter(m, args[0].function, args + 1, call->count - 1, call->keywords, call->keyword_count);
        return (script_value){SCRIPT_UNSET};
    }
    if (args[0].kind != SCRIPT_CLASS || args[0].class->form != CLASS_TUPLE) {
        return script_fail(&m->context, KEEL_ERROR_FORMAT, "%s cannot be called", type_name(args[0]));
    }
    script_value tuple = script_sequence(&m->context, SCRIPT_TUPLE, args + 1, call->count - 1);
    if (tuple.kind == SCRIPT_TUPLE) tuple.box->class = args[0].class;
    return tuple;
}

static script_value call_method(machine *m, const script_instruction *call, const script_value *args) {
    const script_class *class = args[1].kind == SCRIPT_OBJECT ? args[1].box->class : NULL;
    const script_function *method = class ? script_find_method(class, args[0]) : NULL;
    if (method) {
        machine_enter(m, method, args + 1, call->count - 1, call->keywords, call->keyword_count);
    } else if (script_has_items(args[1]) && args[1].box->class && strstr(args[1].box->class->name, ".torch.classes.")) {
        script_fail(&m->context, KEEL_ERROR_UNSUPPORTED, "the model needs the C++ class %s", args[1].box->class->name);
    } else {
        refuse_member(m, args[1], "method", args[0]);
    }
    return (script_value){SCRIPT_UNSET};
}

static void leave(machine *m, script_value result) {
    if (--m->call_count == 0) {
        m->result = result;
        return;
    }
    call_frame *caller = &m->calls[m->call_count - 1];
    caller->registers[caller->function->instructions[caller->position - 1].result] = result;
}

/* ---- Instructions ---- */

static script_value make_container(machine *m, const script_instruction *make, const script_value *items) {
    script_context *c = &m->context;
    if (make->made.kind != SCRIPT_DICT) {
        script_value made = script_sequence(c, make->made.kind, items, make->count);
        if (!script_failed(c)) made.box->item_kind = make->made.item_kind;
        return made;
    }
    script_value dict = script_make(c, SCRIPT_DICT);
    for (uint32_t i = 0; i + 1 < make->count; i += 2) script_put(c, dict, items[i], items[i + 1]);
    return dict;
}

static script_value unpack(machine *m, const script_instruction *instruction, script_value whole) {
    whole = machine_view(m, whole);
    if (!script_is_sequence(whole))
        return script_fail(&m->context, KEEL_ERROR_FORMAT, "%s cannot be unpacked", type_name(whole));
    if (whole.box->count == instruction->unpack.count) return whole.box->items[instruction->unpack.index];
    return script_fail(&m->context, KEEL_ERROR_VALUE, "expected %u values to unpack, but got %zu",
                       (unsigned)instruction->unpack.count, whole.box->count);
}

static script_value make_object(machine *m, script_value class) {
    if (class.kind != SCRIPT_CLASS)
        return script_fail(&m->context, KEEL_ERROR_FORMAT, "%s is no class", type_name(class));
    script_value object = script_make(&m->context, SCRIPT_OBJECT);
    if (object.kind == SCRIPT_OBJECT) object.box->class = class.class;
    return object;
}

static script_value read_global(machine *m, const script_global *global) {
    if (global->value.kind != SCRIPT_UNSET) return global->value;
    return script_fail(&m->context, KEEL_ERROR_UNSUPPORTED,
                       "the code uses '%s', which neither the file nor Keel defines", global->name);
}

/* SCRIPT_UNSET if there is no result, or none yet. */
static script_value compute(machine *m, const script_instruction *instruction, script_value *args) {
    switch (instruction->opcode) {
    case OP_MOVE: return args[0];
    case OP_GLOBAL: return read_global(m, instruction->global);
    case OP_MAKE: return make_container(m, instruction, args);
    case OP_UNPACK: return unpack(m, instruction, args[0]);
    case OP_NEW: return make_object(m, args[0]);
    case OP_GET: return machine_get(m, args[0], args[1]);
    case OP_SET: set_attribute(m, args[0], args[1], args[2]); break;
    case OP_IS_INSTANCE: return script_bool(machine_is_instance(m, args[0], instruction->type));
    case OP_OPERATOR: return machine_call_operator(m, instruction, args);
    case OP_CALL: return call_value(m, instruction, args);
    case OP_CALL_METHOD: return call_method(m, instruction, args);
    case OP_RETURN: leave(m, args[0]); break;
    default: break;
    }
    return (script_value){SCRIPT_UNSET};
}

/* Whether an instruction can take a deferred number without knowing its value. For an operator, machine_call_operator
 * decides. */
static bool passes_deferred_numbers(const machine *m, const script_instruction *instruction, const script_value *args) {
    switch (instruction->opcode) {
    case OP_MOVE:
    case OP_OPERATOR:
    case OP_CALL_METHOD:
    case OP_JUMP_IF_GIVEN: return true;
    case OP_CALL: return args[0].kind == SCRIPT_FUNCTION;
    case OP_RETURN: return m->call_count > 1;
    default: return false;
    }
}

static bool read_operands(machine *m, const call_frame *a, const script_instruction *instruction, script_value *args) {
    for (uint32_t i = 0; i < instruction->count; i++) {
        script_value operand = instruction->operands[i];
        args[i] = operand.kind == SCRIPT_REGISTER ? a->registers[operand.i] : operand;
        if (args[i].kind == SCRIPT_UNSET && instruction->opcode != OP_JUMP_IF_GIVEN) {
            script_fail(&m->context, KEEL_ERROR_FORMAT, "a variable is read before it is set");
            return false;
        }
        if (args[i].kind != SCRIPT_DEFERRED || passes_deferred_numbers(m, instruction, args)) continue;
        if (!machine_force(m, &args[i])) return false;
    }
    return true;
}

static bool takes_jump(machine *m, const script_instruction *instruction, const script_value *args) {
    if (instruction->opcode == OP_JUMP_IF_GIVEN) return args[0].kind != SCRIPT_UNSET;
    if (instruction->opcode != OP_JUMP_IF_FALSE) return instruction->opcode == OP_JUMP;
    if (!script_is_number(args[0]))
        script_fail(&m->context, KEEL_ERROR_FORMAT, "a condition is %s", type_name(args[0]));
    return script_as_float(args[0]) == 0;
}

static void step(machine *m) {
    call_frame *a = &m->calls[m->call_count - 1];
    const script_instruction *instruction = &a->function->instructions[a->position];
    script_value few[FEW_OPERANDS];
    few[0] = few[1] = few[2] = SCRIPT_NONE_VALUE;
    script_value *args =
        instruction->count <= FEW_OPERANDS ? few : SCRIPT_NEW(&m->context, script_value, instruction->count);
    if (!script_spend(&m->context, 1) || !read_operands(m, a, instruction, args)) return;
    script_value result = compute(m, instruction, args);
    bool jumps = takes_jump(m, instruction, args);
    if (machine_is_stopped(m)) return;
    if (instruction->result != SCRIPT_NO_REGISTER) a->registers[instruction->result] = result;
    a->position = jumps ? instruction->target : a->position + 1;
}

/* ---- Stages ---- */

static size_t bytes_made(machine *m) { return m->context.bytes + machine_builder(m)->graph->memory.bytes; }

/* A stage that starts from a large frame may allocate more, so that saving the frame stays a small share of its time. A
 * restored list or dict also has no spare capacity, so its next item doubles it at once, and that alone must not end
 * the stage. */
static bool should_end_stage(machine *m, size_t bytes_at_first) {
    const call_frame *a = &m->calls[m->call_count - 1];
    const script_instruction *next = &a->function->instructions[a->position];
    bool jumps_back = next->opcode == OP_JUMP && next->target <= a->position;
    if (!jumps_back && a->position > 0) return false;
    size_t allowed =
        (jumps_back ? 1 : CALL_ALLOWANCE) * STAGE_BYTES + min_size(3 * bytes_at_first, SCRIPT_MAX_BYTES / 4);
    return bytes_made(m) - bytes_at_first > allowed;
}

static void add_place(const machine *m, keel_error *err) {
    size_t depth = m->call_count;
    while (depth > 0 && m->calls[depth - 1].function->is_prelude) depth--;
    if (depth == 0 || err->status == KEEL_ERROR_MEMORY || err->status == KEEL_ERROR_CANCELLED) return;
    const char *name = m->calls[depth - 1].function->name, *dot = strchr(name, '.');
    error_append(err, " (in %s)", dot ? dot + 1 : name);
}

static void run_stage(machine *m) {
    size_t bytes_at_first = bytes_made(m);
    while (m->call_count > 0 && !machine_is_stopped(m) && !should_end_stage(m, bytes_at_first)) step(m);
    if (script_failed(&m->context)) add_place(m, m->context.err);
}

static bool foresee(void *context, ir_value x, scalar *out) {
    (void)context;
    return machine_evaluate(x, 0, out);
}

static void end_stage(machine *m, region *memory, replay_stage *stage) {
    *stage = (replay_stage){0};
    if (m->call_count > 0) {
        stage->next = machine_save(m, memory);
    } else {
        machine_return(m, memory, stage);
        size_t result_outputs = m->stage.output_count;
        stage->change = machine_find_change(m);
        stage->held = machine_save(m, memory);
        stage->held_output_count = m->stage.output_count - result_outputs;
    }
    replay_close(&m->stage, memory, stage);
    stage->output_count -= stage->held_output_count;
    stage->steps = m->context.steps;
}

keel_status script_replay(const program *p, const replay_entry *entry, cancellation cancel, ir_graph *graph,
                          region *memory, replay_stage *stage, keel_error *err) {
    region values = region_make(graph->memory.heap);
    machine m = {.stage = {.program = p, .recorder = {.builder = ir_builder_make(graph, err)}},
                 .script = p->script->script};
    m.context = (script_context){&values,
                                 &machine_builder(&m)->status,
                                 err,
                                 .byte_limit = SCRIPT_MAX_BYTES,
                                 .step_limit = SCRIPT_MAX_STEPS,
                                 .cancel = cancel};
    replay_open(&m.stage);
    m.stage.recorder.try_evaluate = foresee;
    m.stage.recorder.default_dtype = p->default_dtype;
    m.calls = SCRIPT_NEW(&m.context, call_frame, SCRIPT_MAX_CALLS);
    m.weights = SCRIPT_NEW(&m.context, external_storage *, p->module->storage_count);
    m.copies = script_make(&m.context, SCRIPT_DICT);
    if (entry->frame) {
        machine_restore(&m, entry->frame->words);
        m.contents = entry->frame->demand_bytes > 0 ? entry->contents : NULL;
        if (!m.contents) replay_take_answers(&m.stage, entry->frame, entry->answer);
    } else {
        machine_begin(&m, entry);
    }
    m.context.step_limit = script_step_limit(m.script, m.action);
    run_stage(&m);
    if (!script_failed(&m.context)) end_stage(&m, memory, stage);
    region_free(&values);
    return *m.context.status;
}
