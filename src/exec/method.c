#include "exec/method.h"

#include <string.h>

#include "aten/conditions.h"
#include "aten/decompositions.h"
#include "aten/user_operator.h"
#include "script/script.h"

/* A list of unsupported operators leaves this many bytes of a message free, for the path before it and the advice after
 * it. */
#define MESSAGE_RESERVE 400

/* A decomposed file has no quantisation operators left. There, the sign of quantisation is a round() together with int8
 * weights. */
static bool quantizes(const program *p) {
    bool has_codes = false;
    for (size_t i = 0; i < p->weight_count; i++) has_codes |= p->weights[i].dtype == KEEL_INT8;
    for (size_t i = 0; i < p->instruction_count; i++) {
        const char *name = p->instructions[i].op ? p->instructions[i].op->name : "";
        if (strstr(name, ".quantize_") || strstr(name, "fake_quant") || strstr(name, "_obs_fq_")) return true;
        if (has_codes && strcmp(name, "aten.round.default") == 0) return true;
    }
    return false;
}

static uint32_t flags_of(const program *p) {
    if (p->script) return p->script->flags;
    uint32_t flags =
        (module_state_used_by(p) ? KEEL_METHOD_USES_STATE : 0) | (p->in_training_mode ? KEEL_METHOD_TRAINING_MODE : 0);
    if (quantizes(p)) flags |= KEEL_METHOD_QUANTIZES;
    for (size_t i = 0; i < p->slot_count; i++) {
        if (p->slots[i].dtype == KEEL_FLOAT16) flags |= KEEL_METHOD_USES_FLOAT16;
        if (p->slots[i].dtype == KEEL_BFLOAT16) flags |= KEEL_METHOD_USES_BFLOAT16;
    }
    return flags;
}

bool method_describe(model_method *m, region *memory) {
    const program *p = m->program;
    size_t condition_count = 0;
    while (conditions_describe(p, condition_count)) condition_count++;
    const keel_port **inputs = REGION_NEW(memory, const keel_port *, p->input_count);
    const keel_port **outputs = REGION_NEW(memory, const keel_port *, p->output_count);
    const char **conditions = REGION_NEW(memory, const char *, condition_count);
    if (!inputs || !outputs || !conditions) return false;

    for (size_t i = 0; i < p->input_count; i++) inputs[i] = &p->inputs[i].port;
    for (size_t i = 0; i < p->output_count; i++) outputs[i] = &p->outputs[i].port;
    for (size_t i = 0; i < condition_count; i++) conditions[i] = conditions_describe(p, i);
    m->description = (keel_method){
        .name = p->name,
        .inputs = inputs,
        .input_count = p->input_count,
        .outputs = outputs,
        .output_count = p->output_count,
        .conditions = conditions,
        .condition_count = condition_count,
        .unsupported = p->gaps,
        .unsupported_count = p->gap_count,
        .flags = flags_of(p),
    };
    if (!p->script) return true;
    m->description.parameters = (const keel_parameter *const *)p->script->parameters;
    m->description.parameter_count = p->script->parameter_count;
    m->description.result_type = p->script->result_type;
    return true;
}

static bool decomposition_closes_every_gap(const program *p) {
    for (size_t i = 0; i < p->gap_count; i++) {
        if (!aten_decomposition_helps(p->gaps[i].name)) return false;
    }
    return true;
}

static bool has_layout_of_a_processor(const program *p) {
    static const char *const operators[] = {"aten._weight_int4pack_mm", "aten._dyn_quant_matmul_4bit",
                                            "torchao.da8w4_linear_cpu"};
    for (size_t i = 0; i < p->gap_count; i++) {
        for (size_t k = 0; k < COUNT_OF(operators); k++) {
            if (strncmp(p->gaps[i].name, operators[k], strlen(operators[k])) == 0) return true;
        }
    }
    return false;
}

keel_status method_check_ports(const model_method *m, keel_error *err) {
    KEEL_TRY(method_check_support(m, err));
    if (!(m->description.flags & KEEL_METHOD_NEEDS_VALUES)) return KEEL_OK;
    return error_set(err, KEEL_ERROR_USAGE,
                     "the method '%s' takes or gives more than tensors and numbers: call it with keel_method_call or "
                     "keel_runner_call",
                     m->description.name);
}

/* Whether the user could supply a missing operator. That excludes missing features, whose names are phrases, and
 * higher-order operators, which take graphs or Python objects. */
static bool lacks_an_operator(const program *p) {
    for (size_t i = 0; i < p->gap_count; i++) {
        const char *name = p->gaps[i].name;
        if (strchr(name, '.') && !strchr(name, ' ') && !strstr(name, "higher_order.")) return true;
    }
    return false;
}

keel_status method_check_support(const model_method *m, keel_error *err) {
    const program *p = m->program;
    if (p->gap_count == 0 || p->script) return KEEL_OK;
    error_set(err, KEEL_ERROR_UNSUPPORTED, "the model needs what Keel %s lacks:", keel_version());
    if (p->module->program_count > 1) error_context(err, "method '%s'", p->name);
    for (size_t i = 0; i < p->gap_count; i++) {
        const keel_tally *gap = &p->gaps[i];
        if (i > 0 && strlen(err->message) + strlen(gap->name) + MESSAGE_RESERVE > sizeof err->message) {
            error_append(err, " and %zu more, which `keel info` lists", p->gap_count - i);
            break;
        }
        error_append(err, "%s %s", i > 0 ? "," : "", gap->name);
        if (gap->count > 1) error_append(err, " (%zu uses)", gap->count);
    }
    if (has_layout_of_a_processor(p)) {
        return error_append(err, ". The layout of such packed weights depends on the processor that exported them, "
                                 "which the file does not name. Quantise with torchao's IntxWeightOnlyConfig instead");
    }
    if (decomposition_closes_every_gap(p)) {
        return error_append(err, ". Calling run_decompositions() before saving gives operators that Keel has instead");
    }
    if (!lacks_an_operator(p)) return KEEL_ERROR_UNSUPPORTED;
    return error_append(err, ADVICE_TO_SUPPLY);
}
