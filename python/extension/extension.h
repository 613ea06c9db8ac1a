/* keel._keel: the C half of the Python package, on the stable ABI. _keel.pyi says what it offers.
 * Everything here needs the GIL. A function that returns NULL has set a Python exception. */
#ifndef KEEL_PYTHON_EXTENSION_H
#define KEEL_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#ifndef Py_LIMITED_API
#define Py_LIMITED_API 0x030B0000
#endif
#include <Python.h>

#include "base/dtype.h"

typedef struct module_state {
    PyObject *model_type, *runner_type, *memory_type;
    PyObject *make_error; /* keel._errors.from_status */
    PyObject *ndarray;
    PyObject *numpy_dtypes; /* a tuple, indexed by keel_dtype */
    PyObject *is_neg_name, *is_conj_name;

    /* NULL until Python first meets a tensor, so that torch is never imported from here. */
    PyObject *tensor_type, *to_dlpack, *from_numpy;

    unsigned long main_thread;
} module_state;

/* Returns a str, with U+FFFD for any bytes that are not UTF-8. A name from a damaged file may have such bytes. */
PyObject *decode_text(const char *string);

/* Raises the keel.Error that stands for `err`, and returns NULL. */
PyObject *raise_error(const module_state *state, const keel_error *err);

/* instance_new makes a zeroed instance of one of the module's types. Its tp_dealloc ends by calling instance_free. */
PyObject *instance_new(PyObject *type);
void instance_free(PyObject *self);

static inline module_state *state_of(PyObject *instance) { return PyType_GetModuleState(Py_TYPE(instance)); }

#define INSTANCE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE)
extern PyType_Spec model_spec, runner_spec, memory_spec;

PyObject *model_load(PyObject *module, PyObject *args, PyObject *keywords);

/* In operators.c. Fills in the options from a tuple of (schema, callable) and one of paths; either may be NULL. It
 * borrows their contents. Call operators_forget afterwards, even after a failure. */
bool operators_describe(PyObject *operators, PyObject *libraries, keel_load_options *options);
void operators_forget(const keel_load_options *options);

/* As raise_error, for a call that may have run operators. What an operator raised becomes the cause, and what a signal
 * handler raised stays. */
PyObject *raise_failure(const module_state *state, const keel_error *err);

/* Takes over `runner`, even when it fails. */
PyObject *runner_wrap(const module_state *state, keel_model *model, keel_runner *runner);

/* In describe.c. They give what the methods of Model with those names do. */
PyObject *describe_methods(const keel_model *model);
PyObject *describe_state(const keel_model *model);
PyObject *describe_extra_files(const keel_model *model);

size_t count_state(const keel_model *model);

/* Runs `runner`, or `model` if that is NULL, with the GIL released. The arguments are those of Model.run. */
PyObject *run_call(const module_state *state, keel_model *model, keel_runner *runner, PyObject *const *args,
                   Py_ssize_t arg_count);

/* As run_call, for a script, with the arguments of Model.call. */
PyObject *run_script(const module_state *state, keel_model *model, keel_runner *runner, PyObject *const *args,
                     Py_ssize_t arg_count);

#define FAST_METHOD(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

#endif
