/* keel._keel.Device: opening it, and its methods that involve no tensor. */
#include "lazy.h"

static PyObject *device_sync(PyObject *self, PyObject *Py_UNUSED(unused)) {
    device_object *d = (device_object *)self;
    if (!device_enter(d)) return NULL;
    keel_error err;
    keel_status status = lazy_sync(d->session, &err);
    return device_leave(d, "keel.sync()", status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *device_set_threads(PyObject *self, PyObject *args) {
    device_object *d = (device_object *)self;
    int threads;
    if (!PyArg_ParseTuple(args, "i", &threads) || !device_enter(d)) return NULL;
    lazy_session_set_threads(d->session, threads);
    return device_leave(d, "", KEEL_OK, NULL) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *device_counters(PyObject *self, PyObject *Py_UNUSED(unused)) {
    device_object *d = (device_object *)self;
    if (!device_enter(d)) return NULL;
    lazy_controls now = *lazy_session_controls(d->session);
    size_t bytes = lazy_session_bytes(d->session);
    size_t peak = lazy_session_peak_bytes(d->session);
    if (!device_leave(d, "", KEEL_OK, NULL)) return NULL;
    return Py_BuildValue("{sKsKsKsnsn}", "compiles", (unsigned long long)now.compiles, "executions",
                         (unsigned long long)now.executions, "cache_hits", (unsigned long long)now.cache_hits, "bytes",
                         (Py_ssize_t)bytes, "peak_bytes", (Py_ssize_t)peak);
}

static PyObject *with_session(PyObject *self, void (*action)(lazy_session *s)) {
    device_object *d = (device_object *)self;
    if (!device_enter(d)) return NULL;
    action(d->session);
    return device_leave(d, "", KEEL_OK, NULL) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *device_reset_peak(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return with_session(self, lazy_session_reset_peak);
}

static PyObject *device_shed(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return with_session(self, lazy_session_trim);
}

static PyObject *device_random_state(PyObject *self, PyObject *Py_UNUSED(unused)) {
    device_object *d = (device_object *)self;
    if (!device_enter(d)) return NULL;
    lazy_controls now = *lazy_session_controls(d->session);
    if (!device_leave(d, "", KEEL_OK, NULL)) return NULL;
    return Py_BuildValue("KK", (unsigned long long)now.random_seed, (unsigned long long)now.random_offset);
}

static PyObject *device_set_random_state(PyObject *self, PyObject *args) {
    device_object *d = (device_object *)self;
    unsigned long long seed, offset;
    if (!PyArg_ParseTuple(args, "KK", &seed, &offset) || !device_enter(d)) return NULL;
    lazy_controls *controls = lazy_session_controls(d->session);
    controls->random_seed = (int64_t)seed;
    controls->random_offset = (int64_t)offset;
    return device_leave(d, "", KEEL_OK, NULL) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef device_methods[] = {{"sync", device_sync, METH_NOARGS, NULL},
                                       {"set_threads", device_set_threads, METH_VARARGS, NULL},
                                       {"counters", device_counters, METH_NOARGS, NULL},
                                       {"reset_peak", device_reset_peak, METH_NOARGS, NULL},
                                       {"shed", device_shed, METH_NOARGS, NULL},
                                       {"random_state", device_random_state, METH_NOARGS, NULL},
                                       {"set_random_state", device_set_random_state, METH_VARARGS, NULL},
                                       {"allocate", device_allocate, METH_O, NULL},
                                       {"redirect", device_redirect, METH_VARARGS, NULL},
                                       {"upload", device_upload, METH_O, NULL},
                                       {"transfer", device_transfer, METH_VARARGS, NULL},
                                       {"kernel", device_kernel, METH_VARARGS, NULL},
                                       {"before_fork", device_before_fork, METH_NOARGS, NULL},
                                       {"after_fork", device_after_fork, METH_O, NULL},
                                       {NULL, NULL, 0, NULL}};

/* Reached only by a device that failed to open. */
static void device_dealloc(PyObject *self) {
    device_object *d = (device_object *)self;
    lazy_session_free(d->session);
    if (d->lock) PyThread_free_lock(d->lock);
    Py_XDECREF(d->kernel_type);
    instance_free(self);
}

static PyType_Slot device_slots[] = {
    {Py_tp_methods, device_methods}, {Py_tp_dealloc, (void *)device_dealloc}, {0, NULL}};

static PyType_Spec device_spec = {"keel._keel.Device", sizeof(device_object), 0, INSTANCE_FLAGS, device_slots};

static bool start(device_object *d, PyObject *module, PyObject *args) {
    const module_state *state = PyModule_GetState(module);
    keel_load_options options = {.size = sizeof options};
    PyObject *capsule;
    if (!PyArg_ParseTuple(args, "siOO!O!O!OOOO", &options.device, &options.threads, &capsule, &PyType_Type,
                          &d->tensor_type, &PyDict_Type, &d->dtypes, &PyDict_Type, &d->constants, &d->get_default_dtype,
                          &d->on_run, &d->index_error, &d->grow)) {
        return false;
    }
    d->exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    d->kernel_type = d->exchange ? PyType_FromModuleAndSpec(module, &kernel_spec, NULL) : NULL;
    if (!d->kernel_type) return false;
    d->lock = PyThread_allocate_lock();
    if (!d->lock) return PyErr_NoMemory() != NULL;
    d->main_thread = state->main_thread;

    keel_error err;
    keel_status status = d->exchange->major == DLPACK_MAJOR_VERSION && d->exchange->view_object
                             ? lazy_session_create(&options, &d->session, &err)
                             : error_set(&err, KEEL_ERROR_DEVICE, "this torch has a DLPack that Keel does not know");
    if (status != KEEL_OK) return raise_error(state, &err) != NULL;
    lazy_session_controls(d->session)->poll = device_poll;
    lazy_session_controls(d->session)->poll_context = d;
    return true;
}

PyObject *lazy_open_device(PyObject *module, PyObject *args) {
    PyObject *type = PyType_FromModuleAndSpec(module, &device_spec, NULL);
    PyObject *self = type ? instance_new(type) : NULL;
    Py_XDECREF(type);
    if (!self || !start((device_object *)self, module, args)) {
        Py_XDECREF(self);
        return NULL;
    }
    /* The device borrows from its arguments, and neither is ever freed. */
    Py_INCREF(args);
    return Py_NewRef(self);
}
