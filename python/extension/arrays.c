#include "arrays.h"

#include <string.h>

#include "dlpack.h"

/* ---- Inputs ---- */

/* Reads the struct module's notation. NumPy has no bfloat16, so _numpy_dtypes.py makes a record with one field so
 * named. */
static int buffer_kind(const char *format) {
    if (!format) return KIND_UINT;
    if (format[0] == 'T') return strstr(format, "H:bfloat16:") ? KIND_BFLOAT : KIND_UNKNOWN;
    if (format[0] == '@' || format[0] == '=' || format[0] == '<') format++;
    if (strcmp(format, "Zf") == 0 || strcmp(format, "Zd") == 0) return KIND_COMPLEX;
    if (format[0] == '\0' || format[1] != '\0') return KIND_UNKNOWN;
    if (strchr("efd", format[0])) return KIND_FLOAT;
    if (strchr("bhilq", format[0])) return KIND_INT;
    if (strchr("BHILQ", format[0])) return KIND_UINT;
    return format[0] == '?' ? KIND_BOOL : KIND_UNKNOWN;
}

static bool view_buffer(array_hold *hold, keel_tensor *out) {
    const Py_buffer *buffer = &hold->buffer;
    *out = (keel_tensor){.data = buffer->buf,
                         .dtype = dlpack_find_dtype(buffer_kind(buffer->format), (size_t)buffer->itemsize),
                         .rank = buffer->ndim,
                         .strides = buffer->strides ? hold->strides : NULL,
                         .flags = buffer->readonly ? KEEL_TENSOR_READ_ONLY : 0};
    if (out->dtype == KEEL_NO_DTYPE || out->rank > KEEL_MAX_RANK) return false;
    for (int i = 0; i < out->rank; i++) {
        out->shape[i] = buffer->shape[i];
        if (!buffer->strides) continue;
        if (buffer->strides[i] % buffer->itemsize != 0) return false;
        hold->strides[i] = buffer->strides[i] / buffer->itemsize;
    }
    return true;
}

static bool view_capsule(PyObject *capsule, bool may_be_on_device, keel_tensor *out) {
    const dlpack_managed *versioned =
        PyCapsule_IsValid(capsule, DLPACK_VERSIONED_NAME) ? PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_NAME) : NULL;
    if (versioned && versioned->major != DLPACK_MAJOR_VERSION) return false;
    const dlpack_tensor *tensor = versioned ? &versioned->tensor : PyCapsule_GetPointer(capsule, DLPACK_NAME);
    if (!tensor || tensor->lanes != 1 || tensor->bits % 8 != 0 || tensor->rank > KEEL_MAX_RANK) return false;
    /* A write to a copy would not reach the caller. */
    bool is_read_only = versioned && versioned->flags & (DLPACK_IS_READ_ONLY | DLPACK_IS_COPY);
    bool is_on_host = tensor->device_type == DLPACK_CPU || tensor->device_type == DLPACK_PINNED;
    if (!is_on_host && !may_be_on_device) return false;
    *out = (keel_tensor){.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL,
                         .dtype = dlpack_find_dtype(tensor->code, tensor->bits / 8),
                         .rank = tensor->rank,
                         .strides = tensor->strides,
                         .flags = is_read_only ? KEEL_TENSOR_READ_ONLY : 0,
                         .device_type = is_on_host ? 0 : tensor->device_type,
                         .device_index = tensor->device_index};
    for (int i = 0; i < out->rank; i++) out->shape[i] = tensor->shape[i];
    return out->dtype != KEEL_NO_DTYPE;
}

/* DLPack would drop a pending negation or conjugation. */
static bool lacks_bit(PyObject *tensor, PyObject *method_name) {
    PyObject *is_set = PyObject_CallMethodObjArgs(tensor, method_name, NULL);
    bool is_clear = is_set == Py_False;
    Py_XDECREF(is_set);
    return is_clear;
}

/* DLPack is the one view of a tensor that leaves it as it was: Tensor.numpy() forbids resizing it ever after. */
static PyObject *export_tensor(const module_state *state, PyObject *tensor) {
    return lacks_bit(tensor, state->is_neg_name) ? PyObject_CallFunctionObjArgs(state->to_dlpack, tensor, NULL) : NULL;
}

bool array_borrow(const module_state *state, PyObject *object, keel_tensor *out, array_hold *hold) {
    bool is_viewed;
    hold->capsule = NULL;
    hold->buffer.obj = NULL;
    hold->is_tensor = state->tensor_type && PyObject_TypeCheck(object, (PyTypeObject *)state->tensor_type);
    if (hold->is_tensor) {
        hold->capsule = export_tensor(state, object);
        is_viewed = hold->capsule && view_capsule(hold->capsule, false, out) &&
                    (!dtype_is_complex(out->dtype) || lacks_bit(object, state->is_conj_name));
    } else if (PyCapsule_CheckExact(object)) {
        hold->capsule = Py_NewRef(object);
        is_viewed = view_capsule(object, true, out);
    } else {
        is_viewed = PyObject_GetBuffer(object, &hold->buffer, PyBUF_RECORDS_RO) == 0 && view_buffer(hold, out);
    }
    if (!is_viewed) {
        PyErr_Clear();
        array_release(hold);
    }
    return is_viewed;
}

void array_release(array_hold *hold) {
    Py_XDECREF(hold->capsule);
    PyBuffer_Release(&hold->buffer);
}

/* ---- Results ---- */

/* The `base` of a result: it lends out the bytes of an owned tensor, and frees them with itself. */
typedef struct memory_object {
    PyObject header;
    keel_tensor tensor;
} memory_object;

Py_ssize_t array_bytes(const keel_tensor *tensor) {
    Py_ssize_t bytes = (Py_ssize_t)keel_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++) bytes *= (Py_ssize_t)tensor->shape[i];
    return bytes;
}

static int memory_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const keel_tensor *tensor = &((memory_object *)self)->tensor;
    return PyBuffer_FillInfo(view, self, tensor->data, array_bytes(tensor), 0, flags);
}

static void memory_dealloc(PyObject *self) {
    keel_tensor_free(&((memory_object *)self)->tensor);
    instance_free(self);
}

static PyType_Slot memory_slots[] = {
    {Py_bf_getbuffer, (void *)memory_get_buffer}, {Py_tp_dealloc, (void *)memory_dealloc}, {0, NULL}};

PyType_Spec memory_spec = {"keel._keel.Memory", sizeof(memory_object), 0, INSTANCE_FLAGS, memory_slots};

PyObject *array_shape(const keel_tensor *tensor) {
    PyObject *shape = PyTuple_New(tensor->rank);
    for (int i = 0; shape && i < tensor->rank; i++) {
        PyObject *size = PyLong_FromLongLong(tensor->shape[i]);
        if (!size || PyTuple_SetItem(shape, i, size) != 0) Py_CLEAR(shape);
    }
    return shape;
}

PyObject *array_adopt(const module_state *state, keel_tensor *owned) {
    PyObject *dtype = PyTuple_GetItem(state->numpy_dtypes, owned->dtype);
    PyObject *shape = dtype ? array_shape(owned) : NULL;
    PyObject *memory = shape ? instance_new(state->memory_type) : NULL;
    PyObject *array = NULL;
    if (memory) {
        ((memory_object *)memory)->tensor = *owned;
        *owned = (keel_tensor){0};
        array = PyObject_CallFunctionObjArgs(state->ndarray, shape, dtype, memory, NULL);
    }
    Py_XDECREF(memory);
    Py_XDECREF(shape);
    return array;
}

PyObject *array_make_result(const module_state *state, keel_tensor *owned, bool as_tensor) {
    /* torch.from_numpy does not know our stand-in for bfloat16, so Python converts those. */
    bool converts = as_tensor && owned->dtype != KEEL_BFLOAT16;
    PyObject *array = array_adopt(state, owned);
    if (!array || !converts) return array;
    PyObject *tensor = PyObject_CallFunctionObjArgs(state->from_numpy, array, NULL);
    Py_DECREF(array);
    return tensor;
}
