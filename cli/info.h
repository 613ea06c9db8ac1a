/* What `keel info` found out about a model, and its two ways to print that. */
#ifndef KEEL_CLI_INFO_H
#define KEEL_CLI_INFO_H

#include "support.h"

typedef struct method_info {
    const keel_method *method;
    keel_plan *plan;     /* or NULL */
    const char *no_plan; /* the reason that `plan` is NULL */
} method_info;

typedef struct model_info {
    const keel_model *model;
    keel_statistics statistics;
    method_info *methods; /* the methods to show */
    size_t method_count;
    const method_info *chosen; /* by name or by default; NULL if the model has no default */
    bool is_on_accelerator, was_asked_to_quantize;
} model_info;

/* Returns the size of a port whose shape is fixed. */
size_t info_port_bytes(const keel_port *port);

void info_print_text(const model_info *info);
void info_print_json(const model_info *info);

#endif
