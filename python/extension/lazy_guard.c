/* Answers the one question that torch's device guard asks of Python: the device's type.
 *
 * Torch asks from destructors and `noexcept` functions, in forward and backward passes alike, and aborts if Python
 * raises. pybind11 looks the method up, reads the name of the running Python function, calls the method and drops it.
 * Reading that name runs any pending signal handler, and the call fails if an exception is on its way out.
 *
 * So for as long as the looked-up method lives, the thread runs under a new, empty Python thread state. That has no
 * running function and no exception. A signal stays due, and Python handles it at its next ordinary chance. */
#include "lazy.h"

/* An attribute of the guard's class. */
typedef struct guard_method {
    PyObject header;
    PyObject *answer, *bound_type;
} guard_method;

/* The result of looking that attribute up. Only pybind11 may hold one: no Python code can run meanwhile. */
typedef struct bound_method {
    PyObject header;
    PyObject *answer;
    PyThreadState *suspended; /* NULL if there was no memory for another */
} bound_method;

static PyObject *bound_call(PyObject *self, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(kwargs)) {
    return Py_NewRef(((bound_method *)self)->answer);
}

static void bound_dealloc(PyObject *self) {
    PyThreadState *suspended = ((bound_method *)self)->suspended;
    if (suspended) {
        PyThreadState *empty = PyThreadState_Swap(suspended);
        PyThreadState_Clear(empty);
        PyThreadState_Delete(empty);
    }
    instance_free(self);
}

static PyObject *method_get(PyObject *self, PyObject *guard, PyObject *Py_UNUSED(owner)) {
    const guard_method *method = (guard_method *)self;
    if (!guard) return Py_NewRef(self);
    bound_method *bound = (bound_method *)instance_new(method->bound_type);
    if (!bound) return NULL;
    bound->answer = method->answer;
    PyThreadState *empty = PyThreadState_New(PyInterpreterState_Get());
    bound->suspended = empty ? PyThreadState_Swap(empty) : NULL;
    return (PyObject *)bound;
}

/* With this, a lookup skips the instance's dict, where it would lose an exception that is on its way out. */
static int method_set(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(guard), PyObject *Py_UNUSED(value)) {
    PyErr_SetString(PyExc_AttributeError, "the guard cannot be changed");
    return -1;
}

static PyType_Slot bound_slots[] = {
    {Py_tp_call, (void *)bound_call}, {Py_tp_dealloc, (void *)bound_dealloc}, {0, NULL}};
static PyType_Slot method_slots[] = {
    {Py_tp_descr_get, (void *)method_get}, {Py_tp_descr_set, (void *)method_set}, {0, NULL}};

static PyType_Spec bound_spec = {"keel._keel.BoundGuardMethod", sizeof(bound_method), 0, INSTANCE_FLAGS, bound_slots};
static PyType_Spec method_spec = {"keel._keel.GuardMethod", sizeof(guard_method), 0, INSTANCE_FLAGS, method_slots};

PyObject *lazy_guard_method(PyObject *module, PyObject *answer) {
    PyObject *bound_type = PyType_FromModuleAndSpec(module, &bound_spec, NULL);
    PyObject *type = bound_type ? PyType_FromModuleAndSpec(module, &method_spec, NULL) : NULL;
    guard_method *method = type ? (guard_method *)instance_new(type) : NULL;
    Py_XDECREF(type);
    if (!method) {
        Py_XDECREF(bound_type);
        return NULL;
    }
    /* Torch keeps its guard for good, so these are never released. */
    method->answer = Py_NewRef(answer);
    method->bound_type = bound_type;
    return (PyObject *)method;
}
