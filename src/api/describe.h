/* A model as JSON, for `keel info --json` and for bindings. docs/command-line.md lists the fields.
 * Safe from any thread, for models with gaps too. */
#ifndef KEEL_API_DESCRIBE_H
#define KEEL_API_DESCRIBE_H

#include "exec/model.h"

/* The bytes of the model's own tensors, with shared storage counted once. State is included. */
size_t describe_weight_bytes(const program *p);

/* Appends one JSON object. `plan` may be NULL. */
void describe_model(const keel_model *model, const plan_summary *plan, text *out);

#endif
