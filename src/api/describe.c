#include "api/describe.h"

#include <inttypes.h>

#include "aten/conditions.h"

static const char *json_bool(bool value) { return value ? "true" : "false"; }

/* Starts an item of an array with the "name" field of its object. */
static void begin_named(text *out, bool is_first, const char *name) {
    text_printf(out, "%s{\"name\": ", is_first ? "" : ", ");
    text_json_string(out, name);
}

static void write_sizes(text *out, const char *field, const int64_t *sizes, int rank) {
    text_printf(out, ", \"%s\": [", field);
    for (int i = 0; i < rank; i++) {
        if (i > 0) text_printf(out, ", ");
        if (sizes[i] == INT64_MAX) {
            text_printf(out, "null");
        } else {
            text_printf(out, "%" PRId64, sizes[i]);
        }
    }
    text_printf(out, "]");
}

static void write_port(text *out, bool is_first, const keel_port *port) {
    begin_named(out, is_first, port->name);
    text_printf(out, ", \"dtype\": \"%s\"", keel_dtype_name(port->dtype));
    write_sizes(out, "min_shape", port->min_shape, port->rank);
    write_sizes(out, "max_shape", port->max_shape, port->rank);
    text_printf(out, ", \"is_written\": %s, \"is_number\": %s}", json_bool(port->flags & KEEL_PORT_WRITTEN),
                json_bool(port->flags & KEEL_PORT_NUMBER));
}

static void write_ports(text *out, const program *p) {
    text_printf(out, "\"inputs\": [");
    for (size_t i = 0; i < p->input_count; i++) write_port(out, i == 0, &p->inputs[i].port);
    text_printf(out, "], \"outputs\": [");
    for (size_t i = 0; i < p->output_count; i++) write_port(out, i == 0, &p->outputs[i].port);
    text_printf(out, "]");
}

static void write_conditions(text *out, const program *p) {
    text_printf(out, ", \"conditions\": [");
    for (size_t i = 0; conditions_describe(p, i); i++) {
        if (i > 0) text_printf(out, ", ");
        text_json_string(out, conditions_describe(p, i));
    }
    text_printf(out, "]");
}

static void write_state(text *out, const aten_module *p) {
    text_printf(out, ", \"state\": [");
    bool is_first = true;
    for (size_t i = 0; i < p->storage_count; i++) {
        const module_storage *storage = &p->storages[i];
        if (!storage->is_state) continue;
        begin_named(out, is_first, storage->name);
        text_printf(out, ", \"dtype\": \"%s\", \"bytes\": %zu}", keel_dtype_name(storage->dtype),
                    storage->constant.bytes);
        is_first = false;
    }
    text_printf(out, "]");
}

static void write_extra_files(text *out, const aten_module *p) {
    text_printf(out, ", \"extra_files\": [");
    for (size_t i = 0; i < p->extra_file_count; i++) {
        begin_named(out, i == 0, p->extra_files[i].name);
        text_printf(out, ", \"bytes\": %zu}", p->extra_files[i].size);
    }
    text_printf(out, "]");
}

static void write_gaps(text *out, const program *p) {
    text_printf(out, ", \"unsupported\": [");
    for (size_t i = 0; i < p->gap_count; i++) {
        begin_named(out, i == 0, p->gaps[i].name);
        text_printf(out, ", \"uses\": %zu}", p->gaps[i].count);
    }
    text_printf(out, "]");
}

static void write_plan(text *out, const plan_summary *summary) {
    if (!summary) {
        text_printf(out, ", \"plan\": null");
        return;
    }
    text_printf(out, ", \"plan\": {\"steps\": %zu, \"arena_bytes\": %zu, \"peak_live_bytes\": %zu, \"is_whole\": %s",
                summary->plan.step_count, summary->plan.arena_bytes, summary->plan.peak_live_bytes,
                json_bool(summary->is_whole));
    text_printf(out, ", \"device_programs\": %zu, \"fallbacks\": [", summary->plan.device_programs);
    for (size_t i = 0; i < summary->plan.fallback_count; i++) {
        begin_named(out, i == 0, summary->plan.fallbacks[i].operator_name);
        text_printf(out, ", \"primitives\": %zu}", summary->plan.fallbacks[i].count);
    }
    text_printf(out, "]}");
}

void describe_model(const keel_model *model, const plan_summary *plan, text *out) {
    const program *p = model->module.forward ? model->module.forward : model->module.programs;
    text_printf(out, "{");
    write_ports(out, p);
    write_conditions(out, p);
    text_printf(out, ", \"weights\": {\"tensors\": %zu, \"bytes\": %zu}", p->weight_count,
                module_weight_bytes(p->module));
    write_state(out, p->module);
    write_extra_files(out, p->module);
    write_gaps(out, p);
    write_plan(out, plan);
    text_printf(out, ", \"training_mode\": %s, \"torch_version\": ", json_bool(p->in_training_mode));
    text_json_string(out, p->module->torch_version);
    text_printf(out, "}");
}
