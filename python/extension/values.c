#include "values.h"

#include "script/value.h"

/* ---- Arguments ---- */

typedef struct borrowed_tensor {
    keel_tensor tensor;
    array_hold hold;
    struct borrowed_tensor *next;
} borrowed_tensor;

static void *checked(void *memory) { return memory ? memory : PyErr_NoMemory(); }

static bool borrow(const module_state *state, borrowed_values *b, PyObject *object, keel_value *out, int depth);

static bool borrow_tensor(const module_state *state, borrowed_values *b, PyObject *object, keel_value *out) {
    bool is_torch = PyCapsule_CheckExact(object) ||
                    (state->tensor_type && PyObject_TypeCheck(object, (PyTypeObject *)state->tensor_type));
    if (!is_torch && !PyObject_TypeCheck(object, (PyTypeObject *)state->ndarray)) return false;
    borrowed_tensor *added = checked(REGION_NEW(&b->memory, borrowed_tensor, 1));
    if (!added || !array_borrow(state, object, &added->tensor, &added->hold)) return false;
    added->next = b->tensors;
    b->tensors = added;
    b->has_torch_tensors |= is_torch && state->from_numpy;
    *out = (keel_value){KEEL_VALUE_TENSOR, .tensor = &added->tensor};
    return true;
}

/* Bytes that are not UTF-8 come out as lone surrogates, and go back in as they were. */
static bool borrow_string(borrowed_values *b, PyObject *object, keel_value *out) {
    PyObject *encoded =
        PyBytes_Check(object) ? Py_NewRef(object) : PyUnicode_AsEncodedString(object, "utf-8", "surrogateescape");
    if (!encoded) return false;
    size_t length = (size_t)PyBytes_Size(encoded);
    *out = (keel_value){KEEL_VALUE_STRING, length,
                        .string = checked(region_string(&b->memory, PyBytes_AsString(encoded), length))};
    Py_DECREF(encoded);
    return out->string != NULL;
}

/* Takes over a new tuple or list, which no other code can change meanwhile. Returns NULL where `borrow` would return
 * false. */
static const keel_value *borrow_items(const module_state *state, borrowed_values *b, PyObject *own, size_t *count,
                                      int depth) {
    *count = own ? (size_t)PySequence_Size(own) : 0;
    keel_value *items = own ? checked(REGION_NEW(&b->memory, keel_value, *count)) : NULL;
    for (size_t i = 0; items && i < *count; i++) {
        PyObject *item = PyTuple_Check(own) ? PyTuple_GetItem(own, (Py_ssize_t)i) : PyList_GetItem(own, (Py_ssize_t)i);
        if (!borrow(state, b, item, &items[i], depth + 1)) items = NULL;
    }
    Py_XDECREF(own);
    return items;
}

static bool borrow_dict(const module_state *state, borrowed_values *b, PyObject *dict, keel_value *out, int depth) {
    PyObject *keys = PyDict_Keys(dict), *items = keys ? PyDict_Values(dict) : NULL;
    out->kind = KEEL_VALUE_DICT;
    out->keys = borrow_items(state, b, keys, &out->count, depth);
    if (!out->keys) Py_CLEAR(items);
    size_t count;
    out->items = borrow_items(state, b, items, &count, depth);
    return out->items && count == out->count;
}

static bool borrow(const module_state *state, borrowed_values *b, PyObject *object, keel_value *out, int depth) {
    int overflow = 0;
    if (depth > SCRIPT_MAX_NESTING) return false;
    if (object == Py_None || object == Py_Ellipsis) {
        out->kind = object == Py_None ? KEEL_VALUE_NONE : KEEL_VALUE_DEFAULT;
    } else if (PyLong_Check(object)) {
        *out = (keel_value){PyBool_Check(object) ? KEEL_VALUE_BOOL : KEEL_VALUE_INT,
                            .integer = PyLong_AsLongLongAndOverflow(object, &overflow)};
    } else if (PyFloat_Check(object)) {
        *out = (keel_value){KEEL_VALUE_FLOAT, .real = PyFloat_AsDouble(object)};
    } else if (PyComplex_Check(object)) {
        *out = (keel_value){KEEL_VALUE_COMPLEX, .real = PyComplex_RealAsDouble(object),
                            .imaginary = PyComplex_ImagAsDouble(object)};
    } else if (PyUnicode_Check(object) || PyBytes_Check(object)) {
        return borrow_string(b, object, out);
    } else if (PyTuple_Check(object) || PyList_Check(object)) {
        out->kind = PyTuple_Check(object) ? KEEL_VALUE_TUPLE : KEEL_VALUE_LIST;
        out->items = borrow_items(state, b, PySequence_Tuple(object), &out->count, depth);
        return out->items != NULL;
    } else {
        /* An OrderedDict's order need not be that of the dict under it. */
        return PyDict_CheckExact(object) ? borrow_dict(state, b, object, out, depth)
                                         : borrow_tensor(state, b, object, out);
    }
    return !overflow;
}

bool values_borrow(const module_state *state, PyObject *object, borrowed_values *out) {
    *out = (borrowed_values){0};
    heap_init(&out->heap, NULL, 0);
    out->memory = region_make(&out->heap);
    return borrow(state, out, object, &out->all, 0);
}

void values_release(borrowed_values *borrowed) {
    for (borrowed_tensor *each = borrowed->tensors; each; each = each->next) array_release(&each->hold);
    region_free(&borrowed->memory);
}

/* ---- Results ---- */

typedef struct adoption {
    const module_state *state;
    bool as_tensors;
    PyObject *finish;
} adoption;

static PyObject *adopt(const adoption *a, const keel_value *value);

static PyObject *adopt_tensor(const adoption *a, keel_tensor *tensor) {
    bool is_bfloat16 = tensor->dtype == KEEL_BFLOAT16;
    PyObject *made = array_make_result(a->state, tensor, a->as_tensors);
    return made && is_bfloat16
               ? PyObject_CallFunction(a->finish, "OON", Py_None, a->as_tensors ? Py_True : Py_False, made)
               : made;
}

static PyObject *adopt_sequence(const adoption *a, const keel_value *items, size_t count, bool is_list) {
    PyObject *all = (is_list ? PyList_New : PyTuple_New)((Py_ssize_t)count);
    for (size_t i = 0; all && i < count; i++) {
        PyObject *item = adopt(a, &items[i]);
        if (!item || (is_list ? PyList_SetItem : PyTuple_SetItem)(all, (Py_ssize_t)i, item) != 0) Py_CLEAR(all);
    }
    return all;
}

static PyObject *adopt_dict(const adoption *a, const keel_value *value) {
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < value->count; i++) {
        PyObject *key = adopt(a, &value->keys[i]), *item = key ? adopt(a, &value->items[i]) : NULL;
        if (!item || PyDict_SetItem(dict, key, item) != 0) Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(item);
    }
    return dict;
}

static PyObject *adopt_container(const adoption *a, const keel_value *value) {
    PyObject *plain = value->kind == KEEL_VALUE_DICT
                          ? adopt_dict(a, value)
                          : adopt_sequence(a, value->items, value->count, value->kind == KEEL_VALUE_LIST);
    if (!plain || !value->string) return plain;
    PyObject *keys = adopt_sequence(a, value->keys, value->count, false),
             *name = keys ? decode_text(value->string) : NULL;
    PyObject *named = name ? PyObject_CallFunctionObjArgs(a->finish, name, keys, plain, NULL) : NULL;
    Py_XDECREF(name);
    Py_XDECREF(keys);
    Py_DECREF(plain);
    return named;
}

static PyObject *adopt(const adoption *a, const keel_value *value) {
    switch (value->kind) {
    case KEEL_VALUE_BOOL: return PyBool_FromLong(value->integer != 0);
    case KEEL_VALUE_INT: return PyLong_FromLongLong(value->integer);
    case KEEL_VALUE_FLOAT: return PyFloat_FromDouble(value->real);
    case KEEL_VALUE_COMPLEX: return PyComplex_FromDoubles(value->real, value->imaginary);
    case KEEL_VALUE_STRING: return PyUnicode_DecodeUTF8(value->string, (Py_ssize_t)value->count, "surrogateescape");
    case KEEL_VALUE_TENSOR: return adopt_tensor(a, (keel_tensor *)value->tensor);
    case KEEL_VALUE_LIST:
    case KEEL_VALUE_TUPLE:
    case KEEL_VALUE_DICT: return adopt_container(a, value);
    default: return Py_NewRef(Py_None);
    }
}

PyObject *value_adopt(const module_state *state, keel_value *result, bool as_tensors, PyObject *finish) {
    PyObject *made = adopt(&(adoption){state, as_tensors, finish}, result);
    keel_value_free(result);
    return made;
}
