/* Python's arrays and tensors as keel_tensors, and results as NumPy arrays. Neither direction copies. Everything here
 * needs the GIL, and NULL means that an exception is set. */
#ifndef KEEL_PYTHON_ARRAYS_H
#define KEEL_PYTHON_ARRAYS_H

#include "extension.h"

/* What keeps an input's memory and strides alive. */
typedef struct array_hold {
    PyObject *capsule; /* DLPack's; otherwise NULL, and `buffer` is in use */
    bool is_tensor;    /* the object is a torch tensor */
    Py_buffer buffer;
    int64_t strides[KEEL_MAX_RANK];
} array_hold;

/* Views an object in place. False, with nothing held and no exception set, if that cannot be done. */
bool array_borrow(const module_state *state, PyObject *object, keel_tensor *out, array_hold *hold);
void array_release(array_hold *hold);

/* Moves an owned tensor's memory into a new NumPy array. Afterwards `owned` needs freeing only if this failed. */
PyObject *array_adopt(const module_state *state, keel_tensor *owned);

/* As array_adopt, but returns a torch tensor if `as_tensor` is set and the dtype is not bfloat16. */
PyObject *array_make_result(const module_state *state, keel_tensor *owned, bool as_tensor);

/* Returns the size of a dense tensor. */
Py_ssize_t array_bytes(const keel_tensor *tensor);

/* Returns the shape as a tuple of ints. */
PyObject *array_shape(const keel_tensor *tensor);

#endif
