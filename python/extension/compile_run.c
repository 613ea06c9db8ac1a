/* keel._keel.Compiler and Program: running a built graph on torch's tensors, into tensors that torch allocates. */
#include "compile.h"

#include "base/platform.h"
#include "base/pool.h"
#include "signals.h"

PyObject *compiler_error(const compiler_object *c, const keel_error *err) {
    const module_state *state = state_of((PyObject *)&c->header);
    return PyObject_CallFunction(state->make_error, "iN", (int)err->status, decode_text(err->message));
}

PyObject *compiler_refuse(const compiler_object *c, PyObject *cause) {
    PyObject *refusal = cause ? PyObject_CallFunctionObjArgs(c->refusal, cause, NULL) : NULL;
    if (refusal) PyErr_SetObject((PyObject *)Py_TYPE(refusal), refusal);
    Py_XDECREF(refusal);
    Py_XDECREF(cause);
    return NULL;
}

static bool refuse_input(const compiler_object *c, const char *problem) {
    keel_error err;
    error_set(&err, KEEL_ERROR_INPUT, "a compiled graph was given %s", problem);
    compiler_refuse(c, compiler_error(c, &err));
    return false;
}

/* ---- Arguments ---- */

static bool view_number(const compiler_object *c, PyObject *object, keel_tensor *out, torch_argument *hold) {
    *out = (keel_tensor){.data = &hold->number, .dtype = PyBool_Check(object) ? KEEL_BOOL : KEEL_INT64};
    scalar number;
    if (PyFloat_Check(object)) {
        out->dtype = KEEL_FLOAT64;
        number.f = PyFloat_AsDouble(object);
    } else {
        int overflow;
        number.i = PyLong_AsLongLongAndOverflow(object, &overflow);
        if (overflow) return refuse_input(c, "an integer beyond int64");
    }
    scalar_store(out->data, out->dtype, number);
    return !PyErr_Occurred();
}

/* A tensor that is contiguous or empty gets no strides, which spares the run its checks of them. */
static bool view_tensor(const compiler_object *c, PyObject *object, keel_tensor *out, torch_argument *hold) {
    dlpack_tensor seen;
    if (c->exchange->view_object(object, &seen) != 0) return false;
    keel_dtype dtype = dlpack_find_dtype(seen.code, (size_t)seen.bits * seen.lanes / 8);
    bool is_on_host = seen.device_type == DLPACK_CPU || seen.device_type == DLPACK_PINNED;
    if (!is_on_host || dtype == KEEL_NO_DTYPE || seen.rank > KEEL_MAX_RANK) {
        return refuse_input(c, "a tensor whose device, dtype or rank Keel cannot take");
    }
    *out = (keel_tensor){
        .data = seen.data ? (char *)seen.data + seen.byte_offset : NULL, .dtype = dtype, .rank = seen.rank};
    uint64_t count = 1;
    for (int axis = seen.rank - 1; axis >= 0; axis--) {
        out->shape[axis] = seen.shape[axis];
        hold->strides[axis] = seen.strides[axis];
        if (seen.shape[axis] != 1 && (uint64_t)seen.strides[axis] != count) out->strides = hold->strides;
        count *= (uint64_t)seen.shape[axis];
    }
    if (count == 0) out->strides = NULL;
    return true;
}

/* Returns 1 or 0, or -1 with an exception set. */
static int has_bit(PyObject *tensor, PyObject *method_name) {
    PyObject *is_set = PyObject_CallMethodObjArgs(tensor, method_name, NULL);
    int answer = is_set ? is_set == Py_True : -1;
    Py_XDECREF(is_set);
    return answer;
}

/* A negated or conjugated view has other values than its memory, and autograd's zeros have no memory. */
static int needs_copy(const compiler_object *c, PyObject *object, const keel_tensor *seen) {
    const module_state *state = state_of((PyObject *)&c->header);
    if (!seen->data) {
        tensor_shape shape = tensor_shape_of(seen);
        return shape_count(&shape) > 0;
    }
    int is_negative = has_bit(object, state->is_neg_name);
    return is_negative == 0 && dtype_is_complex(seen->dtype) ? has_bit(object, state->is_conj_name) : is_negative;
}

bool compiler_view(const compiler_object *c, PyObject *object, keel_tensor *out, torch_argument *hold) {
    hold->copy = NULL;
    if (!PyObject_TypeCheck(object, (PyTypeObject *)c->tensor_type)) return view_number(c, object, out, hold);
    int copies = view_tensor(c, object, out, hold) ? needs_copy(c, object, out) : -1;
    if (copies <= 0) return copies == 0;
    hold->copy = PyObject_CallMethod(object, "clone", NULL);
    if (!hold->copy || !view_tensor(c, hold->copy, out, hold)) return false;
    return out->data || refuse_input(c, "a tensor that has no memory");
}

/* ---- What a run asks of its host. The GIL is taken at the first request, and let go after the last. ---- */

typedef struct torch_call {
    run_host host;
    const compiler_object *compiler;
    const program *program;
    released_gil gil;
    PyObject *results;
    scalar *numbers; /* room for each output, in case it is one */
} torch_call;

static PyObject *make_tuple(const int64_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) != 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *make_tensor(const compiler_object *c, keel_dtype dtype, const tensor_layout *layout) {
    PyObject *sizes = make_tuple(layout->shape.dims, layout->shape.rank);
    PyObject *strides = sizes ? make_tuple(layout->strides, layout->shape.rank) : NULL;
    PyObject *type = strides ? PyTuple_GetItem(c->dtypes, dtype) : NULL;
    PyObject *tensor = type ? PyObject_CallFunctionObjArgs(c->empty_strided, sizes, strides, type, NULL) : NULL;
    Py_XDECREF(strides);
    Py_XDECREF(sizes);
    return tensor;
}

static bool place_output(torch_call *call, size_t index, keel_dtype dtype, const tensor_layout *layout, void **out) {
    *out = &call->numbers[index];
    if (call->program->outputs[index].port.flags & KEEL_PORT_NUMBER) {
        return layout->shape.rank == 0 && keel_dtype_size(dtype) <= sizeof(scalar);
    }
    PyObject *tensor = make_tensor(call->compiler, dtype, layout);
    dlpack_tensor seen;
    if (!tensor || PyList_SetItem(call->results, (Py_ssize_t)index, tensor) != 0 ||
        call->compiler->exchange->view_object(tensor, &seen) != 0) {
        return false;
    }
    if (seen.data) *out = (char *)seen.data + seen.byte_offset;
    platform_prefer_huge_pages(*out, (size_t)shape_count(&layout->shape) * keel_dtype_size(dtype));
    return true;
}

/* Torch's own exception stays set, and is the one that the caller sees. */
static keel_status torch_failed(keel_error *err) {
    return error_set(err, KEEL_ERROR_OPERATOR, "PyTorch could not supply what a compiled graph needs");
}

static keel_status allocate_output(run_host *host, size_t index, keel_dtype dtype, const tensor_layout *layout,
                                   void **out, keel_error *err) {
    torch_call *call = (torch_call *)host;
    if (index == 0) PyEval_RestoreThread(call->gil.thread);
    bool is_placed = place_output(call, index, dtype, layout, out);
    if (!is_placed || index + 1 == call->program->output_count) call->gil.thread = PyEval_SaveThread();
    return is_placed ? KEEL_OK : torch_failed(err);
}

static keel_status draw_seed(run_host *host, uint64_t *out, keel_error *err) {
    torch_call *call = (torch_call *)host;
    PyEval_RestoreThread(call->gil.thread);
    PyObject *seed = PyObject_CallNoArgs(call->compiler->draw_seed);
    if (seed) *out = PyLong_AsUnsignedLongLongMask(seed);
    Py_XDECREF(seed);
    bool has_failed = PyErr_Occurred() != NULL;
    call->gil.thread = PyEval_SaveThread();
    return has_failed ? torch_failed(err) : KEEL_OK;
}

/* ---- Arenas ---- */

static pooled_arena *take_arena(compiler_object *c) {
    pooled_arena *taken = c->idle_arenas;
    if (taken) {
        c->idle_arenas = taken->next;
    } else if ((taken = PyMem_Calloc(1, sizeof *taken))) {
        taken->arena.heap = &c->heap;
    }
    c->run_count += taken != NULL;
    return taken;
}

static void free_idle_arenas(compiler_object *c, size_t kept) {
    pooled_arena **link = &c->idle_arenas;
    for (; *link && kept > 0; kept--) link = &(*link)->next;
    while (*link) {
        pooled_arena *surplus = *link;
        *link = surplus->next;
        heap_buffer_free(&c->heap, &surplus->arena.buffer);
        PyMem_Free(surplus);
    }
}

/* One idle arena is kept for each run in progress, plus one. The others are freed, so a burst of threads leaves no
 * memory behind. */
static void return_arena(compiler_object *c, pooled_arena *taken) {
    taken->next = c->idle_arenas;
    c->idle_arenas = taken;
    free_idle_arenas(c, c->run_count--);
}

/* ---- Running ---- */

/* PyTorch may be able to run a call that the recorder refuses. If a call is wrong for PyTorch too, the user then gets
 * PyTorch's error. */
static PyObject *raise_run_failure(const torch_call *call, const keel_error *err) {
    const compiler_object *c = call->compiler;
    const ir_origin *culprit = call->host.culprit;
    if (PyErr_Occurred()) return NULL;
    bool is_refusal = err->status == KEEL_ERROR_UNSUPPORTED || err->status == KEEL_ERROR_INPUT ||
                      (err->status == KEEL_ERROR_INTERNAL && culprit);
    if (!is_refusal) return raise_error(state_of((PyObject *)&c->header), err);
    PyObject *error = compiler_error(c, err);
    return compiler_refuse(c, culprit ? Py_BuildValue("{sN}", culprit->node_name, error) : error);
}

static bool wrap_numbers(const torch_call *call) {
    for (size_t i = 0; i < call->program->output_count; i++) {
        const keel_port *port = &call->program->outputs[i].port;
        if (!(port->flags & KEEL_PORT_NUMBER)) continue;
        scalar value = scalar_load(&call->numbers[i], port->dtype);
        PyObject *number = port->dtype == KEEL_BOOL    ? PyBool_FromLong(value.i != 0)
                           : port->dtype == KEEL_INT64 ? PyLong_FromLongLong(value.i)
                                                       : PyFloat_FromDouble(value.f);
        if (!number || PyList_SetItem(call->results, (Py_ssize_t)i, number) != 0) return false;
    }
    return true;
}

static bool run_viewed(const program_object *self, torch_call *call, const keel_tensor *inputs) {
    pooled_arena *taken = take_arena(self->compiler);
    if (!taken) {
        PyErr_NoMemory();
        return false;
    }
    call->host.arena = &taken->arena;
    run_request request = {self->model->methods, inputs, call->program->input_count, .host = &call->host};
    if (PyThread_get_thread_ident() == state_of(&self->compiler->header)->main_thread) {
        request.options = (keel_run_options){.interrupt = signals_check, .interrupt_context = &call->gil};
    }
    keel_error err;
    call->gil.thread = PyEval_SaveThread();
    keel_status status = model_run(&request, &err);
    PyEval_RestoreThread(call->gil.thread);
    return_arena(self->compiler, taken);
    if (status == KEEL_OK) return wrap_numbers(call);
    raise_run_failure(call, &err);
    return false;
}

static bool view_and_run(const program_object *self, torch_call *call, PyObject *arguments, keel_tensor *inputs,
                         torch_argument *holds) {
    const program *p = call->program;
    bool is_fine = true;
    size_t held = 0;
    for (; is_fine && held < p->input_count; held++) {
        is_fine =
            compiler_view(self->compiler, PyTuple_GetItem(arguments, (Py_ssize_t)held), &inputs[held], &holds[held]);
        if (is_fine && holds[held].copy && p->inputs[held].port.flags & KEEL_PORT_WRITTEN) {
            is_fine = refuse_input(self->compiler, "a negated or conjugated view to write to");
        }
    }
    is_fine = is_fine && run_viewed(self, call, inputs);
    while (held > 0) Py_XDECREF(holds[--held].copy);
    return is_fine;
}

static PyObject *program_run(PyObject *object, PyObject *const *args, Py_ssize_t count) {
    const program_object *self = (program_object *)object;
    const program *p = self->model->module.programs;
    if (count != 2 || !PyTuple_Check(args[0]) || (size_t)PyTuple_Size(args[0]) != p->input_count) {
        return PyErr_Format(PyExc_TypeError, "run() takes a tuple of %zu inputs, and a number of threads",
                            p->input_count);
    }
    long threads = PyLong_AsLong(args[1]);
    if (PyErr_Occurred()) return NULL;
    run_host host = {.threads = (int)max_i64(min_i64(threads, POOL_MAX_THREADS), 1),
                     .allocate = allocate_output,
                     .draw_seed = draw_seed};
    torch_call call = {host, self->compiler, p, .results = PyList_New((Py_ssize_t)p->output_count)};
    for (size_t i = 0; call.results && i < p->output_count; i++) {
        PyList_SetItem(call.results, (Py_ssize_t)i, Py_NewRef(Py_None));
    }
    keel_tensor *inputs = PyMem_New(keel_tensor, p->input_count);
    torch_argument *holds = PyMem_New(torch_argument, p->input_count);
    call.numbers = PyMem_New(scalar, p->output_count);
    bool has_room = call.results && inputs && holds && call.numbers;
    if (!has_room) PyErr_NoMemory();
    if (!has_room || !view_and_run(self, &call, args[0], inputs, holds)) Py_CLEAR(call.results);
    PyMem_Free(call.numbers);
    PyMem_Free(holds);
    PyMem_Free(inputs);
    return call.results;
}

/* ---- The types ---- */

static void program_dealloc(PyObject *object) {
    program_object *self = (program_object *)object;
    program_object **link = &self->compiler->lenders;
    while (*link && *link != self) link = &(*link)->next_lender;
    if (*link) *link = self->next_lender;
    keel_model_free(self->model);
    Py_XDECREF(self->borrowed_from);
    if (--self->compiler->program_count == 0) free_idle_arenas(self->compiler, 0);
    Py_DECREF((PyObject *)self->compiler);
    instance_free(object);
}

static PyObject *program_bytes(PyObject *object, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromSize_t(atomic_load(&((program_object *)object)->model->heap.peak));
}

static PyMethodDef program_methods[] = {
    {"run", FAST_METHOD(program_run), NULL}, {"peak_bytes", program_bytes, METH_NOARGS, NULL}, {NULL, NULL, 0, NULL}};

static PyType_Slot program_slots[] = {
    {Py_tp_methods, program_methods}, {Py_tp_dealloc, (void *)program_dealloc}, {0, NULL}};

static PyType_Spec program_spec = {"keel._keel.Program", sizeof(program_object), 0, INSTANCE_FLAGS, program_slots};

static void compiler_dealloc(PyObject *object) {
    compiler_object *self = (compiler_object *)object;
    Py_XDECREF(self->program_type);
    Py_XDECREF(self->arguments);
    instance_free(object);
}

static PyMethodDef compiler_methods[] = {{"build", compiler_build, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

static PyType_Slot compiler_slots[] = {
    {Py_tp_methods, compiler_methods}, {Py_tp_dealloc, (void *)compiler_dealloc}, {0, NULL}};

static PyType_Spec compiler_spec = {"keel._keel.Compiler", sizeof(compiler_object), 0, INSTANCE_FLAGS, compiler_slots};

static bool start(compiler_object *c, PyObject *module, PyObject *args) {
    PyObject *capsule;
    if (!PyArg_ParseTuple(args, "OO!O!OOO", &capsule, &PyType_Type, &c->tensor_type, &PyTuple_Type, &c->dtypes,
                          &c->empty_strided, &c->draw_seed, &c->refusal)) {
        return false;
    }
    c->arguments = Py_NewRef(args);
    heap_init(&c->heap, NULL, 0);
    c->exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    c->program_type = c->exchange ? PyType_FromModuleAndSpec(module, &program_spec, NULL) : NULL;
    if (!c->program_type) return false;
    if (c->exchange->major == DLPACK_MAJOR_VERSION && c->exchange->view_object) return true;
    keel_error err;
    error_set(&err, KEEL_ERROR_UNSUPPORTED, "this torch has a DLPack that Keel does not know");
    raise_error(PyModule_GetState(module), &err);
    return false;
}

PyObject *compiler_open(PyObject *module, PyObject *args) {
    PyObject *type = PyType_FromModuleAndSpec(module, &compiler_spec, NULL);
    PyObject *self = type ? instance_new(type) : NULL;
    Py_XDECREF(type);
    if (self && !start((compiler_object *)self, module, args)) Py_CLEAR(self);
    return self;
}
