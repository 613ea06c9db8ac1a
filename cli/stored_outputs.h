/* PyTorch's outputs for a method's example inputs, which keel.export stores in an extra file: a .npz with one array for
 * each output, in order, encoded as base64 because torch.export takes only text there. Its name is
 * keel_outputs.npz.base64 for forward, and keel_outputs.<method>.npz.base64 for any other. */
#ifndef KEEL_CLI_STORED_OUTPUTS_H
#define KEEL_CLI_STORED_OUTPUTS_H

#include "support.h"

/* Allocates one dense tensor for each of the method's outputs. `*out` is NULL if the file stores none. */
keel_status stored_outputs_read(const keel_model *model, const keel_method *method, keel_tensor **out, keel_error *err);

#endif
