/* Calls an operator that is written in Python. keel/_operators.py turns what passes here into arrays and back.
 *
 * Tensors are copied both ways. An array can outlive its call, in a traceback for one, and must not then point into a
 * run's memory. */
#include <string.h>

#include "arrays.h"

/* (dtype, shape, bytes), with a bytearray if it is written. `written` keeps each such one by its tensor's address. */
static PyObject *copy_tensor(const keel_tensor *tensor, PyObject *written) {
    Py_ssize_t bytes = array_bytes(tensor);
    PyObject *contents = NULL;
    if (tensor->flags & KEEL_TENSOR_READ_ONLY) {
        contents = PyBytes_FromStringAndSize(tensor->data, bytes);
    } else {
        PyObject *key = PyLong_FromVoidPtr((void *)tensor);
        contents = key ? Py_XNewRef(PyDict_GetItem(written, key)) : NULL;
        if (key && !contents) contents = PyByteArray_FromStringAndSize(tensor->data, bytes);
        if (contents && PyDict_SetItem(written, key, contents) != 0) Py_CLEAR(contents);
        Py_XDECREF(key);
    }
    return contents ? Py_BuildValue("iNN", (int)tensor->dtype, array_shape(tensor), contents) : NULL;
}

static PyObject *copy_list(const keel_value *items, size_t count, PyObject *written);

static PyObject *copy_value(const keel_value *value, PyObject *written) {
    switch (value->kind) {
    case KEEL_VALUE_BOOL: return PyBool_FromLong(value->integer != 0);
    case KEEL_VALUE_INT: return PyLong_FromLongLong(value->integer);
    case KEEL_VALUE_FLOAT: return PyFloat_FromDouble(value->real);
    case KEEL_VALUE_COMPLEX: return PyComplex_FromDoubles(value->real, value->imaginary);
    case KEEL_VALUE_STRING: return decode_text(value->string);
    case KEEL_VALUE_DTYPE: return Py_BuildValue("(i)", (int)value->integer);
    case KEEL_VALUE_TENSOR: return copy_tensor(value->tensor, written);
    case KEEL_VALUE_LIST: return copy_list(value->items, value->count, written);
    default: Py_RETURN_NONE;
    }
}

static PyObject *copy_list(const keel_value *items, size_t count, PyObject *written) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = copy_value(&items[i], written);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) != 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *list_keywords(const keel_call *call) {
    PyObject *list = PyList_New((Py_ssize_t)call->argument_count);
    for (size_t i = 0; list && i < call->argument_count; i++) {
        PyObject *item = call->keywords[i] ? decode_text(call->keywords[i]) : Py_NewRef(Py_None);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) != 0) Py_CLEAR(list);
    }
    return list;
}

/* Returns a bytearray with the dtype of each expected output. */
static PyObject *list_expected_dtypes(const keel_call *call) {
    PyObject *dtypes = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)call->expected_count);
    for (size_t i = 0; dtypes && i < call->expected_count; i++)
        PyByteArray_AsString(dtypes)[i] = (char)call->expected[i].dtype;
    return dtypes;
}

/* False, with an exception set or a failure recorded in the call. */
static bool give_output(keel_call *call, size_t index, PyObject *pair) {
    int dtype;
    PyObject *array;
    Py_buffer view;
    if (!PyArg_ParseTuple(pair, "iO", &dtype, &array) || PyObject_GetBuffer(array, &view, PyBUF_ND) != 0) return false;
    int64_t shape[KEEL_MAX_RANK];
    for (int axis = 0; axis < view.ndim && axis < KEEL_MAX_RANK; axis++) shape[axis] = view.shape[axis];
    bool has_dtype = (size_t)view.itemsize == keel_dtype_size((keel_dtype)dtype);
    void *data = call->output(call, index, has_dtype ? (keel_dtype)dtype : KEEL_NO_DTYPE, view.ndim, shape);
    if (data && view.len > 0) memcpy(data, view.buf, (size_t)view.len);
    PyBuffer_Release(&view);
    return data != NULL;
}

static bool write_back(PyObject *written) {
    PyObject *key, *contents;
    for (Py_ssize_t position = 0; PyDict_Next(written, &position, &key, &contents);) {
        const keel_tensor *tensor = PyLong_AsVoidPtr(key);
        Py_ssize_t bytes = array_bytes(tensor);
        if (PyByteArray_Size(contents) != bytes) return false;
        memcpy(tensor->data, PyByteArray_AsString(contents), (size_t)bytes);
    }
    return true;
}

static bool call_with_gil(keel_call *call) {
    PyObject *written = PyDict_New();
    PyObject *arguments = written ? copy_list(call->arguments, call->argument_count, written) : NULL;
    PyObject *keywords = arguments ? list_keywords(call) : NULL, *dtypes = keywords ? list_expected_dtypes(call) : NULL;
    PyObject *outputs = dtypes ? PyObject_CallFunctionObjArgs(call->context, arguments, keywords, dtypes, NULL) : NULL;
    Py_ssize_t count = outputs ? PyList_Size(outputs) : -1;
    bool is_done = count >= 0 && write_back(written);
    for (Py_ssize_t i = 0; is_done && i < count; i++)
        is_done = give_output(call, (size_t)i, PyList_GetItem(outputs, i));
    Py_XDECREF(outputs);
    Py_XDECREF(dtypes);
    Py_XDECREF(keywords);
    Py_XDECREF(arguments);
    Py_XDECREF(written);
    return is_done;
}

/* It runs on the thread that called the model, so an exception stays set for raise_failure. */
static keel_status run_operator(keel_call *call) {
    PyGILState_STATE gil = PyGILState_Ensure();
    bool is_done = call_with_gil(call);
    PyGILState_Release(gil);
    return is_done ? KEEL_OK : KEEL_ERROR_OPERATOR;
}

bool operators_describe(PyObject *operators, PyObject *libraries, keel_load_options *options) {
    options->operator_count = operators ? (size_t)PyTuple_Size(operators) : 0;
    options->library_count = libraries ? (size_t)PyTuple_Size(libraries) : 0;
    keel_operator *described = PyMem_Calloc(options->operator_count, sizeof *described);
    const char **paths = PyMem_Calloc(options->library_count, sizeof *paths);
    options->operators = described;
    options->libraries = paths;
    if (!described || !paths) return PyErr_NoMemory() != NULL;
    for (size_t i = 0; i < options->operator_count; i++) {
        PyObject *function;
        if (!PyArg_ParseTuple(PyTuple_GetItem(operators, (Py_ssize_t)i), "sO", &described[i].schema, &function))
            return false;
        described[i].run = run_operator;
        described[i].context = function;
    }
    for (size_t i = 0; i < options->library_count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(libraries, (Py_ssize_t)i), "y", &paths[i])) return false;
    }
    return true;
}

void operators_forget(const keel_load_options *options) {
    PyMem_Free((void *)options->operators);
    PyMem_Free((void *)options->libraries);
}

PyObject *raise_failure(const module_state *state, const keel_error *err) {
    if (!PyErr_Occurred()) return raise_error(state, err);
    if (err->status != KEEL_ERROR_OPERATOR || !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyObject *type, *cause, *traceback;
    PyErr_Fetch(&type, &cause, &traceback);
    PyErr_NormalizeException(&type, &cause, &traceback);
    if (traceback) PyException_SetTraceback(cause, traceback);
    PyObject *error =
        PyObject_CallFunction(state->make_error, "iNO", (int)err->status, decode_text(err->message), cause);
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    Py_XDECREF(cause);
    Py_XDECREF(type);
    return NULL;
}
