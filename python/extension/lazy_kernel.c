/* keel._keel.Kernel: what torch's dispatcher calls to record one operator. */
#include "lazy.h"

#include <string.h>

#define MAX_PARAMETERS 32
#define MAX_RETURNS 9

/* A return value is either the position of an argument or one of these. */
enum { RETURN_RESULT = -1, RETURN_ALL_RESULTS = -2 };

typedef struct kernel_object {
    PyObject header;
    device_object *device;
    const lazy_operator *op;
    PyObject *names;     /* of the parameters */
    PyObject *otherwise; /* takes the calls that cannot be recorded */
    int returns[MAX_RETURNS];
    int return_count;
} kernel_object;

typedef struct kernel_call {
    const kernel_object *kernel;
    PyObject *given[MAX_PARAMETERS]; /* borrowed; NULL for a default */
    aten_value args[MAX_PARAMETERS];
    aten_value *items; /* of the lists */
    operand *operands;
    size_t item_count, operand_count;
    keel_dtype default_dtype;
    const char *stray_name; /* of an argument that should not be on the host */
    lazy_results results;   /* a copy, in which the call holds a reference to each buffer that is not NULL */
} kernel_call;

/* ---- Arguments. False, with no exception, means that Keel cannot take one. ---- */

/* As on other devices, a single number or an index may stay on the host. */
static bool may_be_on_host(const aten_parameter *parameter, const aten_tensor *view) {
    if (parameter->is_written) return false;
    return view->layout.shape.rank == 0 || (parameter->is_list && strcmp(parameter->name, "indices") == 0);
}

static bool convert_tensor(kernel_call *c, const aten_parameter *parameter, PyObject *object, aten_value *out) {
    operand *borrowed = &c->operands[c->operand_count];
    if (!operand_borrow(c->kernel->device, object, borrowed)) return false;
    c->operand_count++;
    aten_tensor *view = &borrowed->tensor.view;
    if (borrowed->is_on_host && !may_be_on_host(parameter, view)) c->stray_name = parameter->name;
    *out = (aten_value){.kind = ATEN_TENSOR, .tensor = view};
    return !borrowed->is_opaque;
}

static bool convert_number(PyObject *object, aten_value *out) {
    int overflow = 0;
    if (PyFloat_Check(object)) {
        *out = (aten_value){.kind = ATEN_FLOAT, .f = PyFloat_AsDouble(object)};
    } else {
        out->kind = PyBool_Check(object) ? ATEN_BOOL : ATEN_INT;
        out->i = PyLong_AsLongLongAndOverflow(object, &overflow);
    }
    return overflow == 0;
}

static bool convert_item(kernel_call *c, const aten_parameter *parameter, PyObject *object, aten_value *out) {
    const device_object *d = c->kernel->device;
    *out = (aten_value){.kind = ATEN_NONE};
    if (object == Py_None) return true;
    if (PyObject_TypeCheck(object, (PyTypeObject *)d->tensor_type)) return convert_tensor(c, parameter, object, out);
    if (PyLong_Check(object) || PyFloat_Check(object)) return convert_number(object, out);
    if (PyUnicode_Check(object)) {
        *out = (aten_value){.kind = ATEN_STRING, .string = PyUnicode_AsUTF8AndSize(object, NULL)};
        if (!out->string) PyErr_Clear();
        return out->string != NULL;
    }
    bool is_dtype = parameter->type == ATEN_TYPE_DTYPE;
    PyObject *code = PyDict_GetItem(is_dtype ? d->dtypes : d->constants, object);
    if (code && code != Py_None)
        *out = (aten_value){.kind = is_dtype ? ATEN_DTYPE : ATEN_INT, .i = PyLong_AsLong(code)};
    return code != NULL;
}

static bool convert_argument(kernel_call *c, const aten_parameter *parameter, PyObject *object, aten_value *out) {
    if (!object) {
        *out = parameter->default_value;
        return parameter->has_default;
    }
    if (!PyList_Check(object)) return convert_item(c, parameter, object, out);
    Py_ssize_t count = PyList_Size(object);
    *out = (aten_value){.kind = ATEN_LIST, .count = (uint32_t)count, .items = c->items + c->item_count};
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!convert_item(c, parameter, PyList_GetItem(object, i), &c->items[c->item_count++])) return false;
    }
    return true;
}

static bool read_default_dtype(kernel_call *c) {
    PyObject *dtype = PyObject_CallNoArgs(c->kernel->device->get_default_dtype);
    PyObject *code = dtype ? PyDict_GetItem(c->kernel->device->dtypes, dtype) : NULL;
    Py_XDECREF(dtype);
    if (code) c->default_dtype = (keel_dtype)PyLong_AsLong(code);
    return code != NULL;
}

/* This one may also fail with an exception. */
static bool convert_arguments(kernel_call *c, PyObject *args, PyObject *kwargs) {
    const aten_operator *op = c->kernel->op->op;
    size_t positional = (size_t)PyTuple_Size(args), found = 0, room = 0;
    for (size_t i = 0; i < op->parameter_count; i++) {
        PyObject *given = i < positional ? PyTuple_GetItem(args, (Py_ssize_t)i) : NULL;
        if (!given && kwargs) given = PyDict_GetItem(kwargs, PyTuple_GetItem(c->kernel->names, (Py_ssize_t)i));
        c->given[i] = given;
        found += given != NULL;
        if (given) room += PyList_Check(given) ? (size_t)PyList_Size(given) : 1;
    }
    if (found != positional + (kwargs ? (size_t)PyDict_Size(kwargs) : 0) || room > UINT32_MAX) return false;
    c->items = PyMem_Malloc(room * sizeof *c->items);
    c->operands = PyMem_Malloc(room * sizeof *c->operands);
    if (!c->items || !c->operands) return PyErr_NoMemory() != NULL;
    for (size_t i = 0; i < op->parameter_count; i++) {
        if (!convert_argument(c, &op->parameters[i], c->given[i], &c->args[i])) return false;
    }
    return read_default_dtype(c);
}

/* ---- Recording, with the session's lock ---- */

/* Gives a buffer to an operand that is empty or on the host. */
static keel_status give_buffer(lazy_session *session, operand *borrowed, keel_error *err) {
    lazy_tensor *tensor = &borrowed->tensor;
    tensor_layout host = tensor->view.layout;
    if (borrowed->is_on_host) tensor->view.layout = layout_dense(&host.shape, NULL);
    tensor->buffer =
        lazy_buffer_create(session, (size_t)shape_count(&host.shape) * keel_dtype_size(tensor->view.dtype));
    if (!tensor->buffer) return error_no_memory(err, "an operand");
    return lazy_write(session, tensor, borrowed->host_data, &host, err);
}

static void release_results(const lazy_results *results) {
    for (size_t i = 0; i < results->count; i++) {
        if (results->items[i].tensor.buffer) lazy_buffer_release(results->items[i].tensor.buffer);
    }
}

static keel_status record(kernel_call *c, keel_error *err) {
    lazy_session *session = c->kernel->device->session;
    if (c->stray_name) {
        return error_set(err, KEEL_ERROR_INPUT,
                         "%s: Expected all tensors to be on the same device, but '%s' is on cpu and not on keel:0",
                         c->kernel->op->op->name, c->stray_name);
    }
    for (size_t i = 0; i < c->operand_count; i++) {
        if (!c->operands[i].tensor.buffer) KEEL_TRY(give_buffer(session, &c->operands[i], err));
    }
    lazy_session_controls(session)->default_dtype = c->default_dtype;
    lazy_results results;
    KEEL_TRY(lazy_call(session, c->kernel->op, c->args, &results, err));
    if (results.count == 0) return KEEL_OK;
    /* Making a tensor can run any Python code, so it has to wait until the lock is free. */
    lazy_result *copy = malloc(results.count * sizeof *copy);
    if (!copy) {
        release_results(&results);
        return error_no_memory(err, "an operator's results");
    }
    c->results = (lazy_results){memcpy(copy, results.items, results.count * sizeof *copy), results.count};
    return KEEL_OK;
}

/* ---- Results ---- */

static PyObject *take_result(kernel_call *c, size_t index) {
    if (index >= c->results.count) Py_RETURN_NONE;
    lazy_result *result = &c->results.items[index];
    switch (result->value.kind) {
    case ATEN_BOOL: return PyBool_FromLong(result->value.i != 0);
    case ATEN_INT: return PyLong_FromLongLong(result->value.i);
    case ATEN_FLOAT: return PyFloat_FromDouble(result->value.f);
    case ATEN_TENSOR: break;
    default: Py_RETURN_NONE;
    }
    lazy_tensor tensor = result->tensor;
    result->tensor.buffer = NULL;
    return tensor_wrap(c->kernel->device, &tensor);
}

/* An empty `out=` that had to grow takes over the new result. */
static PyObject *return_argument(kernel_call *c, size_t index, PyObject *argument) {
    bool has_grown =
        c->kernel->op->op->form == ATEN_FORM_OUT && index < c->results.count && c->results.items[index].is_new;
    if (!has_grown) return Py_NewRef(argument);
    return PyObject_CallFunction(c->kernel->device->grow, "ON", argument, take_result(c, index));
}

static PyObject *make_return(kernel_call *c, size_t index) {
    int source = c->kernel->returns[index];
    if (source == RETURN_RESULT) return take_result(c, index);
    if (source != RETURN_ALL_RESULTS) return return_argument(c, index, c->given[source]);
    PyObject *list = PyList_New((Py_ssize_t)c->results.count);
    for (size_t i = 0; list && i < c->results.count; i++) {
        PyObject *item = take_result(c, i);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) != 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *make_returns(kernel_call *c) {
    int count = c->kernel->return_count;
    if (count <= 1) return count == 0 ? Py_NewRef(Py_None) : make_return(c, 0);
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = make_return(c, (size_t)i);
        if (!item || PyTuple_SetItem(tuple, i, item) != 0) Py_CLEAR(tuple);
    }
    return tuple;
}

/* NULL with no exception if Keel cannot take the call. */
static PyObject *try_call(kernel_call *c, PyObject *args, PyObject *kwargs) {
    device_object *d = c->kernel->device;
    if (!convert_arguments(c, args, kwargs) || !device_enter(d)) return NULL;
    keel_error err;
    keel_status status = record(c, &err);
    bool is_declined = status == KEEL_ERROR_UNSUPPORTED;
    if (!device_leave(d, c->kernel->op->op->name, is_declined ? KEEL_OK : status, &err) || is_declined) return NULL;
    return make_returns(c);
}

static PyObject *kernel_invoke(PyObject *self, PyObject *args, PyObject *kwargs) {
    kernel_call c = {.kernel = (const kernel_object *)self};
    PyObject *returned = try_call(&c, args, kwargs);
    release_results(&c.results);
    free(c.results.items);
    for (size_t i = 0; i < c.operand_count; i++) operand_release(&c.operands[i]);
    PyMem_Free(c.operands);
    PyMem_Free(c.items);
    return returned || PyErr_Occurred() ? returned : PyObject_Call(c.kernel->otherwise, args, kwargs);
}

/* ---- Making kernels ---- */

static void kernel_dealloc(PyObject *self) {
    Py_XDECREF(((kernel_object *)self)->names);
    Py_XDECREF(((kernel_object *)self)->otherwise);
    instance_free(self);
}

static PyType_Slot kernel_slots[] = {
    {Py_tp_call, (void *)kernel_invoke}, {Py_tp_dealloc, (void *)kernel_dealloc}, {0, NULL}};

PyType_Spec kernel_spec = {"keel._keel.Kernel", sizeof(kernel_object), 0, INSTANCE_FLAGS, kernel_slots};

/* Whether torch's call can be recorded as it comes. A view cannot, because it must share torch's storage object. */
static bool fits_schema(const aten_operator *op, PyObject *names) {
    if ((op->row->flags & ATEN_VIEW) && op->form != ATEN_FORM_COPY && !op->parameters[0].is_written) return false;
    if (op->parameter_count > MAX_PARAMETERS || (size_t)PyTuple_Size(names) != op->parameter_count) return false;
    for (size_t i = 0; i < op->parameter_count; i++) {
        PyObject *name = PyTuple_GetItem(names, (Py_ssize_t)i);
        if (!PyUnicode_Check(name) || PyUnicode_CompareWithASCIIString(name, op->parameters[i].name) != 0) return false;
    }
    return true;
}

static bool read_returns(kernel_object *kernel, PyObject *returns) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(returns); i++) {
        long source = PyLong_AsLong(PyTuple_GetItem(returns, i));
        if (PyErr_Occurred()) return false;
        if (i == MAX_RETURNS || source < RETURN_ALL_RESULTS || source >= (long)kernel->op->op->parameter_count) {
            return PyErr_Format(PyExc_ValueError, "%s cannot return %R", kernel->op->op->name, returns) != NULL;
        }
        kernel->returns[kernel->return_count++] = (int)source;
    }
    return true;
}

PyObject *device_kernel(PyObject *self, PyObject *args) {
    device_object *d = (device_object *)self;
    const char *name;
    PyObject *names, *returns, *otherwise;
    if (!PyArg_ParseTuple(args, "sO!O!O", &name, &PyTuple_Type, &names, &PyTuple_Type, &returns, &otherwise) ||
        !device_enter(d)) {
        return NULL;
    }
    const lazy_operator *op;
    keel_error err;
    keel_status status = lazy_find_operator(d->session, name, &op, &err);
    if (!device_leave(d, "", status, &err)) return NULL;
    if (!op || !fits_schema(op->op, names)) Py_RETURN_NONE;

    kernel_object *kernel = (kernel_object *)instance_new(d->kernel_type);
    if (!kernel) return NULL;
    kernel->device = d;
    kernel->op = op;
    kernel->names = Py_NewRef(names);
    kernel->otherwise = Py_NewRef(otherwise);
    if (!read_returns(kernel, returns)) Py_CLEAR(kernel);
    return (PyObject *)kernel;
}
