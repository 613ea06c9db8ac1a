/* PyTorch's outputs for a model's example inputs, which keel.export stores in an extra file: a .npz with one array for
 * each output, in order, encoded as base64 because torch.export takes only text there. */
#ifndef KEEL_CLI_STORED_OUTPUTS_H
#define KEEL_CLI_STORED_OUTPUTS_H

#include "base/region.h"

/* Makes one dense tensor in `memory` for each of the model's outputs. `*out` is NULL if the file stores none. */
KEEL_MUST_CHECK keel_status stored_outputs_read(const keel_model *model, region *memory, keel_tensor **out,
                                                keel_error *err);

#endif
