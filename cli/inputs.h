/* A model's inputs, from the files that -i names, or else from the examples stored in the model. */
#ifndef KEEL_CLI_INPUTS_H
#define KEEL_CLI_INPUTS_H

#include "base/region.h"
#include "options.h"

/* Makes one dense, writable tensor in `memory` for each of the model's inputs. Prints a notice for each conversion. */
KEEL_MUST_CHECK keel_status inputs_gather(const keel_model *model, const options *o, region *memory, keel_tensor **out,
                                          keel_error *err);

#endif
