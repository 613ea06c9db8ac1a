/* Python's values as keel_values, and back, for the methods of a script. Tensors are not copied in either direction.
 * Everything here needs the GIL. */
#ifndef KEEL_PYTHON_VALUES_H
#define KEEL_PYTHON_VALUES_H

#include "arrays.h"
#include "base/region.h"

/* Values that view Python's objects. The struct must not move while it is in use. */
typedef struct borrowed_values {
    keel_value all;
    bool has_torch_tensors;
    heap heap;
    region memory;
    struct borrowed_tensor *tensors;
} borrowed_values;

/* Views an object and all that is in it. False with an exception, or with none if something in it is not one of
 * Python's plain types, or an array that can be read in place. Call values_release afterwards, even after a failure. */
bool values_borrow(const module_state *state, PyObject *object, borrowed_values *out);
void values_release(borrowed_values *borrowed);

/* Takes over a result, even when it fails. `finish` is as _keel.pyi says. */
PyObject *value_adopt(const module_state *state, keel_value *result, bool as_tensors, PyObject *finish);

#endif
