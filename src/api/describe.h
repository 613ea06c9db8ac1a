/* A model as JSON, for `keel info --json` and for bindings. docs/command-line.md lists the fields.
 * Safe from any thread, for models with gaps too. */
#ifndef KEEL_API_DESCRIBE_H
#define KEEL_API_DESCRIBE_H

#include "exec/model.h"

/* Appends one JSON object. `plan` may be NULL. */
void describe_model(const keel_model *model, const plan_summary *plan, text *out);

#endif
