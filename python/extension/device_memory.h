/* Results in a device's memory, for callers whose arrays are not torch's. Python holds one as a capsule, and lends it
 * out through DLPack. It keeps its device open, and lasts until the capsule and every borrower have let go. Both
 * functions need the GIL, and NULL means that an exception is set. */
#ifndef KEEL_PYTHON_DEVICE_MEMORY_H
#define KEEL_PYTHON_DEVICE_MEMORY_H

#include "extension.h"

/* Makes room on the model's device for an output whose dtype and shape are set, and points the output at it. */
PyObject *device_memory_new(const module_state *state, const keel_model *model, keel_tensor *output);

/* _keel.lend_device_memory */
PyObject *device_memory_lend(PyObject *module, PyObject *args);

#endif
