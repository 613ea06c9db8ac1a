/* The memory formats that PyTorch gives to images. */
#ifndef KEEL_ATEN_OPS_MEMORY_FORMAT_H
#define KEEL_ATEN_OPS_MEMORY_FORMAT_H

#include "aten/call.h"

/* As Tensor.suggest_memory_format: whether the strides rise in channels-last order, with or without gaps. False for
 * anything but a tensor of rank 4 or 5. */
bool aten_is_channels_last(const aten_value *value);

/* A new tensor, which is channels-last if asked and if its rank allows, and otherwise contiguous. */
void aten_return_image(aten_call *c, ir_value value, bool channels_last);

#endif
