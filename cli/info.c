/* keel info */
#include <inttypes.h>
#include <string.h>

#include "api/describe.h"
#include "api/load.h"
#include "aten/conditions.h"
#include "commands.h"
#include "inputs.h"
#include "print.h"

typedef const keel_port *(*port_getter)(const keel_model *model, size_t index);

static void print_size(int64_t least, int64_t most) {
    if (least == most) {
        printf("%" PRId64, least);
    } else if (most != INT64_MAX) {
        printf("%" PRId64 " to %" PRId64, least, most);
    } else if (least > 0) {
        printf("%" PRId64 " or more", least);
    } else {
        printf("any");
    }
}

static void print_port(const keel_port *port, int name_width) {
    printf("  %-*s  %s ", name_width, port->name, keel_dtype_name(port->dtype));
    if (port->flags & KEEL_PORT_NUMBER) {
        printf("number\n");
        return;
    }
    printf("[");
    for (int i = 0; i < port->rank; i++) {
        if (i > 0) printf(", ");
        print_size(port->min_shape[i], port->max_shape[i]);
    }
    printf("]%s\n", port->flags & KEEL_PORT_WRITTEN ? ", which the model writes to" : "");
}

static void print_ports(const keel_model *model, const char *title, port_getter port_at) {
    size_t width = 0;
    for (size_t i = 0; port_at(model, i); i++) width = max_size(width, strlen(port_at(model, i)->name));
    printf("%s%s\n", title, port_at(model, 0) ? "" : " none");
    for (size_t i = 0; port_at(model, i); i++) print_port(port_at(model, i), (int)min_size(width, 40));
}

static void print_conditions(const program *p) {
    if (conditions_describe(p, 0)) printf("The inputs must also satisfy:\n");
    for (size_t i = 0; conditions_describe(p, i); i++) printf("  %s\n", conditions_describe(p, i));
}

static void print_state(const aten_module *p) {
    bool is_first = true;
    for (size_t i = 0; i < p->storage_count; i++) {
        const module_storage *storage = &p->storages[i];
        if (!storage->is_state) continue;
        if (is_first) printf("State, of which each runner has a copy:\n");
        is_first = false;
        printf("  %s  %s, %s\n", storage->name, keel_dtype_name(storage->dtype),
               format_bytes(storage->constant.bytes).text);
    }
}

static void print_extra_files(const aten_module *p) {
    if (p->extra_file_count > 0) printf("Extra files:\n");
    for (size_t i = 0; i < p->extra_file_count; i++) {
        printf("  %s  %s\n", p->extra_files[i].name, format_bytes(p->extra_files[i].size).text);
    }
}

static void print_gaps(const program *p) {
    printf("Unsupported:%s\n", p->gap_count == 0 ? " nothing" : "");
    for (size_t i = 0; i < p->gap_count; i++) {
        printf("  %s  %zu use%s\n", p->gaps[i].name, p->gaps[i].count, plural(p->gaps[i].count));
    }
}

static void print_device(const keel_model *model, const executable *plan) {
    printf("Device: %s, with %zu program%s\n", model_device(model)->description, plan->device_programs,
           plural(plan->device_programs));
    printf("Falls back to the CPU:%s\n", plan->fallback_count == 0 ? " nothing" : "");
    for (size_t i = 0; i < plan->fallback_count; i++) {
        printf("  %s  %zu primitive%s\n", plan->fallbacks[i].operator_name, plan->fallbacks[i].count,
               plural(plan->fallbacks[i].count));
    }
}

/* `no_plan` says why `summary` is NULL. */
static void print_text(const keel_model *model, const plan_summary *summary, const char *no_plan) {
    const program *p = model->methods->program;
    printf("Exported by PyTorch %s\n", p->module->torch_version);
    print_ports(model, "Inputs:", keel_model_input);
    print_conditions(p);
    print_ports(model, "Outputs:", keel_model_output);
    printf("Weights: %s in %zu tensor%s\n", format_bytes(module_weight_bytes(p->module)).text, p->weight_count,
           plural(p->weight_count));
    print_state(p->module);
    print_extra_files(p->module);
    if (summary) {
        printf("Plan: %zu step%s in an arena of %s%s\n", summary->plan.step_count, plural(summary->plan.step_count),
               format_bytes(summary->plan.arena_bytes).text,
               summary->is_whole ? "" : ", up to the first size or branch that depends on data");
        if (model_device(model)->shared) print_device(model, &summary->plan);
    } else if (p->gap_count == 0) {
        printf("Plan: none, because %s\n", no_plan);
    }
    print_gaps(p);
    if (p->in_training_mode) {
        printf("Warning: the model was exported in training mode, so dropout and batch norm act as in training.\n"
               "  Call .eval() before exporting, unless that is what you want.\n");
    }
}

static keel_status print_and_free(text *t, keel_error *err) {
    keel_status status = t->failed ? error_no_memory(err, "the text") : KEEL_OK;
    if (status == KEEL_OK) fputs(text_string(t), stdout);
    text_free(t);
    return status;
}

static keel_status gather_runnable(const keel_model *model, const options *o, region *memory, keel_tensor **inputs,
                                   keel_error *err) {
    KEEL_TRY(method_check_support(model->methods, err));
    return inputs_gather(model, o, memory, inputs, err);
}

static keel_status show_ir(keel_model *model, const options *o, region *memory, keel_error *err) {
    keel_tensor *inputs;
    KEEL_TRY(gather_runnable(model, o, memory, &inputs, err));
    text ir = text_make(memory->heap);
    listing wanted = {has_option(o, OPTION_STABLEHLO) ? LISTING_STABLEHLO : LISTING_IR, &ir};
    keel_status status = method_print_ir(model->methods, inputs, keel_model_input_count(model), wanted, err);
    if (status == KEEL_OK) return print_and_free(&ir, err);
    text_free(&ir);
    return status;
}

static keel_status show_description(keel_model *model, const options *o, region *memory, keel_error *err) {
    keel_tensor *inputs;
    plan_summary summary;
    keel_status status = gather_runnable(model, o, memory, &inputs, err);
    if (status == KEEL_OK)
        status = method_prepare(model->methods, inputs, keel_model_input_count(model), NULL, 0, &summary, err);

    /* The rest is worth showing without a plan, unless the user named inputs to plan for. */
    if (status != KEEL_OK && o->input_count > 0) return status;
    const plan_summary *plan = status == KEEL_OK ? &summary : NULL;
    if (!has_option(o, OPTION_JSON)) {
        print_text(model, plan, err->message);
        return KEEL_OK;
    }
    text json = text_make(memory->heap);
    describe_model(model, plan, &json);
    text_printf(&json, "\n");
    return print_and_free(&json, err);
}

keel_status command_info(const options *o, keel_error *err) {
    keel_model *model;
    KEEL_TRY(load_with_gaps(o->model_path, &o->load, &model, err));
    heap own_heap;
    heap_init(&own_heap, NULL, 0);
    region memory = region_make(&own_heap);
    keel_status status = has_option(o, OPTION_IR | OPTION_STABLEHLO) ? show_ir(model, o, &memory, err)
                                                                     : show_description(model, o, &memory, err);
    region_free(&memory);
    keel_model_free(model);
    return status;
}
