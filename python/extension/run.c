/* One call from Python: borrow the arguments, run without the GIL, and hand over the results. */
#include "device_memory.h"
#include "signals.h"
#include "values.h"

/* A call with no more inputs and outputs than this keeps them on the stack. */
#define FEW_TENSORS 8

typedef struct call {
    const module_state *state;
    const keel_model *model;
    const keel_method *method;
    keel_runner *runner; /* may be NULL */
    double timeout_seconds;
    size_t input_count, output_count;
    keel_tensor *inputs, *outputs;
    array_hold *holds;
    PyObject *make_output; /* may be NULL */

    /* These take the place of the tensors, if `result` is set. */
    const keel_value *arguments;
    keel_value **result;
} call;

static keel_status run_method(const call *c, const keel_run_options *options, keel_error *err) {
    if (c->result) {
        return c->runner ? keel_runner_call(c->runner, c->method, c->arguments, c->input_count, c->result, options, err)
                         : keel_method_call(c->method, c->arguments, c->input_count, c->result, options, err);
    }
    return c->runner ? keel_runner_run_method(c->runner, c->method, c->inputs, c->input_count, c->outputs,
                                              c->output_count, options, err)
                     : keel_method_run(c->method, c->inputs, c->input_count, c->outputs, c->output_count, options, err);
}

static keel_status run_without_gil(const call *c, keel_error *err) {
    released_gil gil = {0};
    keel_run_options options = {
        .size = sizeof options, .timeout_seconds = c->timeout_seconds, .interrupt_context = &gil};
    if (PyThread_get_thread_ident() == c->state->main_thread) options.interrupt = signals_check;

    gil.thread = PyEval_SaveThread();
    keel_status status = run_method(c, &options, err);
    PyEval_RestoreThread(gil.thread);
    return status;
}

static PyObject *run_borrowed(const call *c) {
    for (size_t i = 0; i < c->output_count; i++) c->outputs[i] = (keel_tensor){.flags = KEEL_TENSOR_OWNED};
    keel_error err;
    if (run_without_gil(c, &err) != KEEL_OK) return raise_failure(c->state, &err);

    bool has_tensors = false;
    for (size_t i = 0; i < c->input_count; i++) has_tensors |= c->holds[i].is_tensor;

    PyObject *results = PyTuple_New((Py_ssize_t)c->output_count);
    for (size_t i = 0; i < c->output_count; i++) {
        PyObject *result = results ? array_make_result(c->state, &c->outputs[i], has_tensors) : NULL;
        if (!result || PyTuple_SetItem(results, (Py_ssize_t)i, result) != 0) Py_CLEAR(results);
        keel_tensor_free(&c->outputs[i]);
    }
    return results;
}

/* Adds (tensor, its capsule) or (device memory, shape) for an output of known shape, and points the output at it. */
static bool make_output(const call *c, size_t index, PyObject *made) {
    keel_tensor *output = &c->outputs[index], viewed;
    PyObject *shape = array_shape(output);
    PyObject *pair = shape ? PyObject_CallFunction(c->make_output, "nO", (Py_ssize_t)index, shape) : NULL;
    bool is_keels = pair == Py_None;
    if (is_keels) {
        Py_DECREF(pair);
        pair = Py_BuildValue("NO", device_memory_new(c->state, c->model, output), shape);
    }
    Py_XDECREF(shape);
    if (!pair || PyTuple_SetItem(made, (Py_ssize_t)index, pair) != 0) return false;
    if (is_keels) return true;
    array_hold hold;
    PyObject *memory = PyTuple_GetItem(pair, 1);
    if (!memory || !array_borrow(c->state, memory, &viewed, &hold)) {
        PyErr_SetString(PyExc_TypeError, "an output must be a pair of a result and its memory");
        return false;
    }
    array_release(&hold);
    *output = (keel_tensor){viewed.data, .capacity = output->capacity, .flags = viewed.data ? 0 : KEEL_TENSOR_OWNED,
                            .device_type = viewed.data ? viewed.device_type : 0, .device_index = viewed.device_index};
    return true;
}

/* If the output shapes depend on data, the outputs cannot be made beforehand, and the results are in host memory. */
static PyObject *run_into_made_outputs(const call *c) {
    keel_error err;
    PyThreadState *thread = PyEval_SaveThread();
    keel_status status = keel_method_prepare(c->method, c->inputs, c->input_count, c->outputs, c->output_count, &err);
    PyEval_RestoreThread(thread);
    if (status != KEEL_OK) return status == KEEL_ERROR_UNSUPPORTED ? run_borrowed(c) : raise_error(c->state, &err);
    PyObject *made = PyTuple_New((Py_ssize_t)c->output_count);
    for (size_t i = 0; made && i < c->output_count; i++) {
        if (!make_output(c, i, made)) Py_CLEAR(made);
    }
    if (made && run_without_gil(c, &err) != KEEL_OK) {
        Py_DECREF(made);
        return raise_failure(c->state, &err);
    }
    for (size_t i = 0; made && i < c->output_count; i++) keel_tensor_free(&c->outputs[i]);
    return made;
}

static PyObject *borrow_and_run(const call *c, PyObject *arguments) {
    size_t held = 0;
    while (held < c->input_count) {
        PyObject *argument = PyTuple_GetItem(arguments, (Py_ssize_t)held);
        if (!array_borrow(c->state, argument, &c->inputs[held], &c->holds[held])) break;
        held++;
    }
    PyObject *results =
        held == c->input_count ? (c->make_output ? run_into_made_outputs : run_borrowed)(c) : Py_NewRef(Py_None);
    while (held > 0) array_release(&c->holds[--held]);
    return results;
}

/* Reads the first two arguments, which are the method and the timeout. */
static bool begin_call(call *c, keel_model *model, PyObject *const *args) {
    c->model = model;
    c->method = keel_model_method(model, PyLong_AsSize_t(args[0]));
    c->timeout_seconds = c->method ? PyFloat_AsDouble(args[1]) : 0;
    if (!c->method && !PyErr_Occurred()) PyErr_Format(PyExc_IndexError, "the model has no such method");
    return !PyErr_Occurred();
}

static PyObject *call_borrowed(call c, const borrowed_values *borrowed, PyObject *finish) {
    keel_value *result;
    keel_error err;
    c.arguments = borrowed->all.items;
    c.input_count = borrowed->all.count;
    c.result = &result;
    if (run_without_gil(&c, &err) != KEEL_OK) return raise_failure(c.state, &err);
    return value_adopt(c.state, result, borrowed->has_torch_tensors, finish);
}

PyObject *run_script(const module_state *state, keel_model *model, keel_runner *runner, PyObject *const *args,
                     Py_ssize_t arg_count) {
    if (arg_count != 4 || !PyTuple_Check(args[2])) return PyErr_Format(PyExc_TypeError, "call() takes four arguments");
    call c = {state, .runner = runner};
    if (!begin_call(&c, model, args)) return NULL;
    borrowed_values borrowed;
    PyObject *result = values_borrow(state, args[2], &borrowed) ? call_borrowed(c, &borrowed, args[3])
                       : PyErr_Occurred()                       ? NULL
                                                                : Py_NewRef(Py_NotImplemented);
    values_release(&borrowed);
    return result;
}

PyObject *run_call(const module_state *state, keel_model *model, keel_runner *runner, PyObject *const *args,
                   Py_ssize_t arg_count) {
    if (arg_count < 3 || arg_count > 4) return PyErr_Format(PyExc_TypeError, "run() takes three or four arguments");
    keel_tensor inputs[FEW_TENSORS], outputs[FEW_TENSORS];
    array_hold holds[FEW_TENSORS];
    call c = {state,
              .runner = runner,
              .inputs = inputs,
              .outputs = outputs,
              .holds = holds,
              .make_output = arg_count == 4 ? args[3] : NULL};
    if (!begin_call(&c, model, args)) return NULL;
    PyObject *arguments = args[2];
    size_t output_count = c.output_count = c.method->output_count;
    Py_ssize_t count = PyTuple_Size(arguments);
    if (count < 0) return NULL;
    c.input_count = (size_t)count;
    if (c.input_count <= FEW_TENSORS && output_count <= FEW_TENSORS) return borrow_and_run(&c, arguments);

    c.inputs = PyMem_Calloc(c.input_count, sizeof *c.inputs);
    c.outputs = PyMem_Calloc(output_count, sizeof *c.outputs);
    c.holds = PyMem_Calloc(c.input_count, sizeof *c.holds);
    PyObject *results = c.inputs && c.outputs && c.holds ? borrow_and_run(&c, arguments) : PyErr_NoMemory();
    PyMem_Free(c.inputs);
    PyMem_Free(c.outputs);
    PyMem_Free(c.holds);
    return results;
}
