/* keel._keel.Runner. C leaves it to the caller to keep a runner on one thread at a time; here that is checked. */
#include "extension.h"

#include "base/error.h"

typedef struct runner_object {
    PyObject header;
    keel_runner *runner;
    keel_model *model; /* which the runner keeps alive */
    bool is_busy;      /* guarded by the GIL */
} runner_object;

PyObject *runner_wrap(const module_state *state, keel_model *model, keel_runner *runner) {
    runner_object *self = (runner_object *)instance_new(state->runner_type);
    if (!self) {
        keel_runner_free(runner);
        return NULL;
    }
    self->runner = runner;
    self->model = model;
    return &self->header;
}

/* The runner, unless a call on it is in progress. */
static runner_object *idle_runner(PyObject *object) {
    runner_object *self = (runner_object *)object;
    if (!self->is_busy) return self;
    keel_error err;
    error_set(&err, KEEL_ERROR_USAGE, "the runner is in use: give each thread its own, from model.runner()");
    raise_error(state_of(object), &err);
    return NULL;
}

static PyObject *runner_call(PyObject *object, PyObject *const *args, Py_ssize_t count) {
    runner_object *self = idle_runner(object);
    if (!self) return NULL;
    self->is_busy = true;
    PyObject *results = run_call(state_of(object), self->model, self->runner, args, count);
    self->is_busy = false;
    return results;
}

static PyObject *runner_make_clone(PyObject *object, PyObject *Py_UNUSED(unused)) {
    const runner_object *self = idle_runner(object);
    if (!self) return NULL;
    keel_runner *clone;
    keel_error err;
    if (keel_runner_clone(self->runner, &clone, &err) != KEEL_OK) return raise_error(state_of(object), &err);
    return runner_wrap(state_of(object), self->model, clone);
}

static PyObject *runner_reset_state(PyObject *object, PyObject *Py_UNUSED(unused)) {
    const runner_object *self = idle_runner(object);
    if (!self) return NULL;
    keel_runner_reset(self->runner);
    Py_RETURN_NONE;
}

static PyObject *runner_set_seed(PyObject *object, PyObject *args) {
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "K", &seed)) return NULL;
    const runner_object *self = idle_runner(object);
    if (!self) return NULL;
    keel_runner_seed(self->runner, seed);
    Py_RETURN_NONE;
}

static void runner_dealloc(PyObject *object) {
    keel_runner_free(((runner_object *)object)->runner);
    instance_free(object);
}

static PyMethodDef runner_methods[] = {{"run", FAST_METHOD(runner_call), NULL},
                                       {"clone", runner_make_clone, METH_NOARGS, NULL},
                                       {"reset", runner_reset_state, METH_NOARGS, NULL},
                                       {"seed", runner_set_seed, METH_VARARGS, NULL},
                                       {NULL, NULL, 0, NULL}};

static PyType_Slot runner_slots[] = {
    {Py_tp_methods, runner_methods}, {Py_tp_dealloc, (void *)runner_dealloc}, {0, NULL}};

PyType_Spec runner_spec = {"keel._keel.Runner", sizeof(runner_object), 0, INSTANCE_FLAGS, runner_slots};
