/* Chooses what an operator's name means for these arguments, and calls it. */
#include <limits.h>
#include <string.h>

#include "aten/user_call.h"
#include "script/builtins.h"

/* ---- Builtins ---- */

static bool fits_letter(script_value value, char letter) {
    static const char *const letters[] = {
        [SCRIPT_NONE] = "IS",  [SCRIPT_BOOL] = "bncr", [SCRIPT_INT] = "incrI", [SCRIPT_FLOAT] = "fncr",
        [SCRIPT_DEVICE] = "v", [SCRIPT_STRING] = "sS", [SCRIPT_TENSOR] = "t",  [SCRIPT_DEFERRED] = "r",
        [SCRIPT_TUPLE] = "uq", [SCRIPT_COMPLEX] = "c", [SCRIPT_LIST] = "lLq",  [SCRIPT_DICT] = "dD",
        [SCRIPT_OBJECT] = "o"};
    if (letter == 'x' || letter == 'h')
        return value.kind != SCRIPT_DEFERRED && (letter == 'x' || value.kind != SCRIPT_TENSOR);
    return letters[value.kind] && strchr(letters[value.kind], letter);
}

static bool fits_pattern(const char *pattern, const script_value *args, size_t count) {
    bool is_enough = false;
    for (size_t i = 0; i < count; i++) {
        is_enough |= *pattern == '|';
        pattern += *pattern == '|';
        if (!*pattern || !fits_letter(args[i], *pattern == '*' ? 'x' : *pattern)) return false;
        pattern += *pattern != '*';
    }
    return is_enough || !*pattern || *pattern == '|' || *pattern == '*';
}

static const script_builtin *choose_builtin(const script_instruction *call, const script_value *args) {
    for (size_t i = 0; call->keyword_count == 0 && i < call->op->builtin_count; i++) {
        if (fits_pattern(call->op->builtins[i]->pattern, args, call->count)) return call->op->builtins[i];
    }
    return NULL;
}

static script_value run_builtin(machine *m, const script_builtin *row, script_value *args, size_t count) {
    for (size_t i = 0; i < count; i++) args[i] = machine_view(m, args[i]);
    if (builtin_changes_first(row)) args[0] = machine_writable(m, args[0]);
    if (script_failed(&m->context)) return SCRIPT_NONE_VALUE;
    return row->run(&(builtin_call){m, &m->context, args, count, row->variant});
}

/* ---- Choosing an overload. Each conversion has a cost, and the cheapest overload wins. ---- */

enum { EXACT = 0, WIDENS = 1, SWAPS_TENSOR_AND_NUMBER = 2, CHANGES_KIND = 8, NO_FIT = 1 << 20 };

typedef struct call_arguments {
    const machine *machine;
    const script_instruction *call;
    script_value *values;
    bool has_tensor;
} call_arguments;

static int cost_of_item(const call_arguments *a, script_value value, const aten_parameter *parameter) {
    bool is_tensor = value.kind == SCRIPT_TENSOR;
    switch (parameter->type) {
    case ATEN_TYPE_TENSOR:
        if (is_tensor) return parameter->is_number ? SWAPS_TENSOR_AND_NUMBER : EXACT;
        if (!fits_letter(value, 'c') && value.kind != SCRIPT_DEFERRED) return NO_FIT;
        return parameter->is_number ? EXACT : a->has_tensor ? SWAPS_TENSOR_AND_NUMBER : NO_FIT;
    case ATEN_TYPE_INT:
        return value.kind == SCRIPT_INT ? EXACT : is_tensor || value.kind == SCRIPT_BOOL ? CHANGES_KIND : NO_FIT;
    case ATEN_TYPE_FLOAT:
        return value.kind == SCRIPT_FLOAT ? EXACT
               : value.kind == SCRIPT_INT ? WIDENS
               : is_tensor                ? CHANGES_KIND
                                          : NO_FIT;
    case ATEN_TYPE_BOOL: return value.kind == SCRIPT_BOOL ? EXACT : value.kind == SCRIPT_INT ? CHANGES_KIND : NO_FIT;
    case ATEN_TYPE_STRING: return value.kind == (parameter->is_device ? SCRIPT_DEVICE : SCRIPT_STRING) ? EXACT : NO_FIT;
    case ATEN_TYPE_DTYPE: return value.kind == SCRIPT_INT ? WIDENS : NO_FIT;
    case ATEN_TYPE_ANY: return script_has_items(value) && value.kind != SCRIPT_COMPLEX ? NO_FIT : EXACT;
    default: return NO_FIT;
    }
}

static int cost_of(const call_arguments *a, script_value value, const aten_parameter *parameter) {
    bool is_any = parameter->type == ATEN_TYPE_ANY;
    if (value.kind == SCRIPT_NONE) return parameter->is_optional || is_any ? EXACT : NO_FIT;
    if (is_any ? !script_is_sequence(value) : !parameter->is_list) return cost_of_item(a, value, parameter);
    if (!script_is_sequence(value)) {
        return value.kind == SCRIPT_INT && parameter->type == ATEN_TYPE_INT
                   ? (parameter->repeat ? WIDENS : CHANGES_KIND)
                   : NO_FIT;
    }
    const script_box *list = machine_view(a->machine, value).box;
    int most = EXACT;
    for (size_t i = 0; i < list->count; i++) {
        bool is_absent = list->items[i].kind == SCRIPT_NONE && parameter->has_optional_items;
        most = (int)max_i64(most, is_absent ? EXACT : cost_of_item(a, list->items[i], parameter));
    }
    return most;
}

/* The argument for a parameter, or NULL. */
static script_value *argument_for(const call_arguments *a, const aten_operator *op, size_t index) {
    size_t positional = a->call->count - a->call->keyword_count;
    if (index < positional) return op->parameters[index].is_keyword_only ? NULL : &a->values[index];
    for (size_t i = 0; i < a->call->keyword_count; i++) {
        if (script_is_text(a->call->keywords[i], op->parameters[index].name)) return &a->values[positional + i];
    }
    return NULL;
}

static int cost_of_overload(const call_arguments *a, const aten_operator *op) {
    size_t used = 0;
    int total = 0;
    for (size_t i = 0; i < op->parameter_count && total < NO_FIT; i++) {
        const script_value *value = argument_for(a, op, i);
        total += value ? cost_of(a, *value, &op->parameters[i]) : op->parameters[i].has_default ? EXACT : NO_FIT;
        used += value != NULL;
    }
    return used == a->call->count ? total : NO_FIT;
}

static const aten_operator *choose_overload(const call_arguments *a) {
    const aten_operator *best = NULL;
    int least = NO_FIT;
    for (size_t i = 0; i < a->call->op->overload_count && least > EXACT; i++) {
        int cost = cost_of_overload(a, a->call->op->overloads[i]);
        if (cost >= least) continue;
        best = a->call->op->overloads[i];
        least = cost;
    }
    return best;
}

/* ---- Recording ---- */

keel_dtype script_dtype(int64_t code) {
    FOR_EACH_DTYPE (dtype) {
        if (dtype_row_of(dtype)->c10 == code) return dtype;
    }
    return KEEL_NO_DTYPE;
}

static aten_value convert_item(machine *m, script_value value, aten_type type) {
    switch (value.kind) {
    case SCRIPT_BOOL: return (aten_value){.kind = ATEN_BOOL, .i = value.i};
    case SCRIPT_FLOAT: return (aten_value){.kind = ATEN_FLOAT, .f = value.f};
    case SCRIPT_STRING: return (aten_value){.kind = ATEN_STRING, .string = value.box->bytes};
    case SCRIPT_DEVICE: return (aten_value){.kind = ATEN_STRING, .string = "cpu"};
    case SCRIPT_TENSOR: return (aten_value){.kind = ATEN_TENSOR, .tensor = machine_tensor(m, value)};
    case SCRIPT_DEFERRED: return (aten_value){.kind = ATEN_DEFERRED, .tensor = machine_tensor(m, value)};
    case SCRIPT_COMPLEX: {
        double *parts = SCRIPT_NEW(&m->context, double, 2);
        for (int i = 0; parts && i < 2; i++) parts[i] = value.box->items[i].f;
        return (aten_value){.kind = ATEN_COMPLEX, .parts = parts};
    }
    case SCRIPT_INT:
        if (type != ATEN_TYPE_DTYPE) return (aten_value){.kind = ATEN_INT, .i = value.i};
        if (script_dtype(value.i)) return (aten_value){.kind = ATEN_DTYPE, .i = script_dtype(value.i)};
        script_fail(&m->context, KEEL_ERROR_UNSUPPORTED, "Keel lacks the dtype that PyTorch numbers %lld",
                    (long long)value.i);
        return (aten_value){ATEN_NONE};
    default: return (aten_value){ATEN_NONE};
    }
}

static aten_value convert(machine *m, script_value value, aten_type type) {
    if (!script_is_sequence(value)) return convert_item(m, value, type);
    const script_box *list = machine_view(m, value).box;
    aten_value *items = SCRIPT_NEW(&m->context, aten_value, list->count);
    for (size_t i = 0; i < list->count && !script_failed(&m->context); i++)
        items[i] = convert_item(m, list->items[i], type);
    return (aten_value){.kind = ATEN_LIST, .count = (uint32_t)list->count, .items = items};
}

/* The table does not say what an operator returns, and a list of one tensor is not that tensor. */
static bool gives_list(const aten_operator *op) {
    static const char *const marks[] = {
        "split",          "chunk.",    "unbind",     "meshgrid",   "broadcast_tensors", "nonzero_numpy",
        ".where.default", ".Sequence", ".gradient.", "._foreach_", "_bin_edges"};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (strstr(op->name, marks[i])) return true;
    }
    return false;
}

/* Replaces a one-element result by a literal if it is known. A trace's long chains of size arithmetic then take one
 * step each to evaluate. */
static void fold(machine *m, aten_storage *storage) {
    ir_value x = storage->value;
    scalar element;
    if (ir_count(x) != 1 || ir_as_scalar(x, &element) || !machine_evaluate(x, 0, &element)) return;
    storage->value = ir_reshape(machine_builder(m), machine_literal(m, x->dtype, element), x->shape);
}

static script_value convert_result(machine *m, const call_arguments *a, const call_result *result) {
    aten_value value = result->value;
    switch (value.kind) {
    case ATEN_BOOL: return script_bool(value.i);
    case ATEN_INT: return script_int(value.i);
    case ATEN_FLOAT: return script_float(value.f);
    case ATEN_DTYPE: return script_int(dtype_row_of((keel_dtype)value.i)->c10);
    case ATEN_COMPLEX:
        return script_sequence(&m->context, SCRIPT_COMPLEX,
                               (script_value[]){script_float(value.parts[0]), script_float(value.parts[1])}, 2);
    case ATEN_DEFERRED: return machine_wrap(m, SCRIPT_DEFERRED, value.tensor);
    case ATEN_TENSOR: break;
    default: return SCRIPT_NONE_VALUE;
    }
    if (result->is_new) fold(m, value.tensor->storage);
    for (size_t i = 0; !result->is_new && i < a->call->count; i++) {
        if (a->values[i].kind == SCRIPT_TENSOR && machine_header(m, a->values[i]) == value.tensor) return a->values[i];
    }
    return machine_wrap(m, SCRIPT_TENSOR, value.tensor);
}

static script_value gather_results(machine *m, const call_arguments *a, script_kind kind, size_t first, size_t count) {
    script_value all = script_make(&m->context, kind);
    for (size_t i = first; i < first + count; i++)
        script_append(&m->context, all, convert_result(m, a, &m->results.items[i]));
    return all;
}

/* A user's operator gives its outputs as one flat sequence. If its schema has one list among them, that list gets all
 * the outputs that the other results do not. */
static script_value collect_around_list(machine *m, const call_arguments *a, const user_operator *callee) {
    size_t lists = 0, others = 0;
    for (const user_return *each = callee->returns; each < callee->returns + callee->return_count; each++) {
        lists += each->is_list;
        others += each->number != KEEL_NO_DTYPE || each->is_optional || each->argument != USER_NO_ARGUMENT;
    }
    if (lists > 1 || others > 0) {
        script_fail(&m->context, KEEL_ERROR_UNSUPPORTED, "in TorchScript, %s may give a list only among new tensors",
                    callee->name);
    } else if (m->results.count + 1 < callee->return_count) {
        script_fail(&m->context, KEEL_ERROR_OPERATOR, "%s gave too few outputs", callee->name);
    }
    script_value all = script_make(&m->context, SCRIPT_TUPLE);
    for (size_t i = 0, next = 0; i < callee->return_count && !script_failed(&m->context); i++) {
        size_t count = callee->returns[i].is_list ? m->results.count + 1 - callee->return_count : 1;
        script_value item = callee->returns[i].is_list ? gather_results(m, a, SCRIPT_LIST, next, count)
                                                       : convert_result(m, a, &m->results.items[next]);
        if (callee->return_count == 1) return item;
        script_append(&m->context, all, item);
        next += count;
    }
    return all;
}

static script_value collect_results(machine *m, const call_arguments *a, const aten_operator *op) {
    const call_results *results = &m->results;
    const user_call *users = user_call_of(op);
    for (size_t i = 0; users && i < users->callee->return_count; i++) {
        if (users->callee->returns[i].is_list) return collect_around_list(m, a, users->callee);
    }
    bool is_list = !users && gives_list(op);
    if (!is_list && results->count <= 1)
        return results->count ? convert_result(m, a, results->items) : SCRIPT_NONE_VALUE;
    if (!strstr(op->name, ".histogramdd."))
        return gather_results(m, a, is_list ? SCRIPT_LIST : SCRIPT_TUPLE, 0, results->count);
    script_value counts_and_edges = gather_results(m, a, SCRIPT_TUPLE, 0, 1);
    script_append(&m->context, counts_and_edges, gather_results(m, a, SCRIPT_LIST, 1, results->count - 1));
    return counts_and_edges;
}

static void check_write(machine *m, const aten_value *target) {
    for (uint32_t i = 0; target->kind == ATEN_LIST && i < target->count; i++) check_write(m, &target->items[i]);
    if (target->kind != ATEN_TENSOR || storage_gaps(target->tensor->storage) != GAPS_SEEN) return;
    script_fail(&m->context, KEEL_ERROR_INPUT,
                "the script writes to an argument that is not dense, or to what may be a copy of it; pass a "
                "contiguous one");
}

static script_value record(machine *m, const call_arguments *a, const aten_operator *op) {
    ir_builder *b = machine_builder(m);
    aten_value *args = SCRIPT_NEW(&m->context, aten_value, op->parameter_count);
    for (size_t i = 0; args && i < op->parameter_count; i++) {
        const script_value *value = argument_for(a, op, i);
        args[i] = value ? convert(m, *value, op->parameters[i].type) : op->parameters[i].default_value;
        if (op->parameters[i].is_written && !script_failed(&m->context)) check_write(m, &args[i]);
    }
    if (script_failed(&m->context)) return SCRIPT_NONE_VALUE;
    b->origin = a->call->origin;
    if (recorder_call(&m->stage.recorder, op, args, m->autocast, &m->results) != KEEL_OK) {
        error_context(b->err, "%s", a->call->op->name);
    }
    b->origin = NULL;
    return machine_is_stopped(m) ? SCRIPT_NONE_VALUE : collect_results(m, a, op);
}

/* ---- The choice ---- */

static const char *advice_for(const char *name) {
    if (strstr(name, "autograd.") || strcmp(name, "aten.backward") == 0)
        return ", since Keel keeps no tape for gradients";
    if (strstr(name, "quantiz") && (strstr(name, "packed_sequence") || strstr(name, "dynamic")))
        return ". Leave that layer out when you quantise the model";
    if (strstr(name, "quantiz"))
        return ", which belongs to static quantisation. Export the float model, or quantise it dynamically";
    if (strstr(name, "MKLDNN") || strstr(name, "mkldnn") || strstr(name, "prepacked.")) {
        return ", which optimize_for_inference or optimize_for_mobile put there. Save the model without that step";
    }
    return ADVICE_TO_SUPPLY;
}

static script_value refuse(machine *m, const script_instruction *call, const script_value *args) {
    const script_operator *op = call->op;
    keel_error *err = m->context.err;
    script_fail(&m->context, KEEL_ERROR_UNSUPPORTED, "the model needs what Keel %s lacks: %s", keel_version(),
                op->name);
    if (op->builtin_count == 0 && op->overload_count == 0) {
        error_append(err, "%s", advice_for(op->name));
        return SCRIPT_NONE_VALUE;
    }
    error_append(err, " of (");
    for (size_t i = 0, positional = call->count - call->keyword_count; i < min_size(call->count, UCHAR_MAX); i++) {
        error_append(err, "%s%s%s%s", i > 0 ? ", " : "",
                     i < positional ? "" : call->keywords[i - positional].box->bytes, i < positional ? "" : "=",
                     script_kind_name(args[i].kind));
    }
    error_append(err, ")");
    return SCRIPT_NONE_VALUE;
}

/* Pointwise operators and arithmetic take a deferred number as it is. Returns false as machine_force does. */
static bool force_unless_data(machine *m, const call_arguments *a) {
    bool has_deferred = false;
    for (size_t i = 0; i < a->call->count; i++) has_deferred |= a->values[i].kind == SCRIPT_DEFERRED;
    if (!has_deferred || choose_builtin(a->call, a->values)) return true;
    const aten_operator *op = a->has_tensor ? choose_overload(a) : NULL;
    if (op && op->row->flags & (ATEN_POINTWISE | ATEN_NUMBERS_ARE_DATA | ATEN_IS_USERS)) return true;
    for (size_t i = 0; i < a->call->count; i++) {
        if (a->values[i].kind == SCRIPT_DEFERRED && !machine_force(m, &a->values[i])) return false;
    }
    return true;
}

static void note_use_of_strides(machine *m, const script_operator *op, script_value tensor) {
    static const char *const names[] = {"aten.contiguous", "aten.is_contiguous", "aten.stride", "aten.reshape",
                                        "aten.reshape_as", "aten.flatten",       "aten.ravel"};
    aten_storage *storage = machine_header(m, tensor)->storage;
    for (size_t i = 0; storage_gaps(storage) == GAPS_UNSEEN && i < COUNT_OF(names); i++) {
        if (strcmp(op->name, names[i]) == 0) ((external_storage *)storage)->gaps = GAPS_SEEN;
    }
}

script_value machine_call_operator(machine *m, const script_instruction *call, script_value *args) {
    call_arguments a = {m, call, args};
    for (size_t i = 0; i < call->count; i++) a.has_tensor |= args[i].kind == SCRIPT_TENSOR;
    if (!force_unless_data(m, &a)) return SCRIPT_NONE_VALUE;
    if (call->count > 0 && args[0].kind == SCRIPT_TENSOR) note_use_of_strides(m, call->op, args[0]);
    const script_builtin *builtin = choose_builtin(call, args);
    if (builtin) return run_builtin(m, builtin, args, call->count);
    const aten_operator *overload = choose_overload(&a);
    if (overload) return record(m, &a, overload);
    const script_function *composite = call->op->composite;
    if (!composite || composite == m->calls[m->call_count - 1].function) return refuse(m, call, args);
    machine_enter(m, composite, args, call->count, call->keywords, call->keyword_count);
    return (script_value){SCRIPT_UNSET};
}
