#include "device_memory.h"

#include <stdlib.h>

#include "backends/offload/shared_device.h"
#include "dlpack.h"
#include "exec/model.h"

#define MEMORY_NAME "keel.device_memory"

/* A borrower may let go on any thread, without the GIL. */
typedef struct device_memory {
    atomic_size_t users;
    shared_device *device;
    device_buffer buffer;
    tensor_layout layout;
} device_memory;

/* A borrower's kernels may still be reading it, so the work on the default stream is waited for first. */
static void release(device_memory *memory) {
    if (atomic_fetch_sub(&memory->users, 1) > 1) return;
    keel_error ignored;
    device_scope scope = {memory->device};
    if (memory->buffer.handle && scope_begin(&scope, &ignored) == KEEL_OK) {
        keel_status status = memory->device->table->borrow(scope.lease, &memory->buffer, &ignored);
        if (scope_end(&scope, status, &ignored) == KEEL_OK) shared_device_release(memory->device, &memory->buffer);
    }
    shared_device_close(memory->device);
    free(memory);
}

static void release_capsule(PyObject *capsule) { release(PyCapsule_GetPointer(capsule, MEMORY_NAME)); }

static keel_status allocate(device_memory *memory, keel_error *err) {
    int64_t count = shape_count(&memory->layout.shape);
    if (count == 0) return KEEL_OK;
    KEEL_TRY(shared_device_enter(memory->device, err));
    keel_status status = shared_device_reserve(memory->device, &memory->buffer, memory->buffer.dtype, count, err);
    shared_device_leave(memory->device);
    return status;
}

PyObject *device_memory_new(const module_state *state, const keel_model *model, keel_tensor *output) {
    const device *d = model_device(model);
    if (device_dlpack_type(d) == 0) return PyErr_Format(PyExc_TypeError, "the model's device shares no memory");
    device_memory *memory = calloc(1, sizeof *memory);
    if (!memory) return PyErr_NoMemory();
    tensor_shape shape = tensor_shape_of(output);
    *memory = (device_memory){1, .buffer.dtype = output->dtype, .layout = layout_dense(&shape, NULL)};
    keel_error err;
    if (shared_device_open(d->shared->table, d->shared->name, (cancellation){0}, &memory->device, &err) != KEEL_OK) {
        free(memory);
        return raise_error(state, &err);
    }
    PyObject *capsule = allocate(memory, &err) == KEEL_OK ? PyCapsule_New(memory, MEMORY_NAME, release_capsule)
                                                          : raise_error(state, &err);
    if (!capsule) {
        release(memory);
        return NULL;
    }
    void *data = memory->buffer.handle;
    *output = (keel_tensor){data, .capacity = output->capacity, .flags = data ? 0 : KEEL_TENSOR_OWNED,
                            .device_type = data ? device_dlpack_type(d) : 0, .device_index = device_dlpack_index(d)};
    return capsule;
}

/* ---- Lending ---- */

static void end_loan(dlpack_managed *loan) {
    release(loan->context);
    free(loan);
}

static void end_unversioned_loan(dlpack_unversioned *loan) {
    release(loan->context);
    free(loan);
}

/* A consumer renames a capsule when it takes the loan over. */
static void end_untaken_loan(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED_NAME))
        end_loan(PyCapsule_GetPointer(capsule, DLPACK_VERSIONED_NAME));
    if (PyCapsule_IsValid(capsule, DLPACK_NAME)) end_unversioned_loan(PyCapsule_GetPointer(capsule, DLPACK_NAME));
}

PyObject *device_memory_lend(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *held;
    int is_versioned;
    device_memory *memory =
        PyArg_ParseTuple(args, "Op", &held, &is_versioned) ? PyCapsule_GetPointer(held, MEMORY_NAME) : NULL;
    if (!memory) return NULL;
    keel_dtype dtype = memory->buffer.dtype;
    dlpack_tensor tensor = {memory->buffer.handle,
                            memory->device->table->dlpack_type,
                            memory->device->context->index,
                            memory->layout.shape.rank,
                            (uint8_t)dtype_row_of(dtype)->dlpack,
                            (uint8_t)(8 * keel_dtype_size(dtype)),
                            1,
                            memory->layout.shape.dims,
                            memory->layout.strides};
    void *loan = malloc(max_size(sizeof(dlpack_managed), sizeof(dlpack_unversioned)));
    if (!loan) return PyErr_NoMemory();
    if (is_versioned) {
        *(dlpack_managed *)loan = (dlpack_managed){DLPACK_MAJOR_VERSION, 0, memory, end_loan, 0, tensor};
    } else {
        *(dlpack_unversioned *)loan = (dlpack_unversioned){tensor, memory, end_unversioned_loan};
    }
    PyObject *capsule = PyCapsule_New(loan, is_versioned ? DLPACK_VERSIONED_NAME : DLPACK_NAME, end_untaken_loan);
    if (capsule) {
        atomic_fetch_add(&memory->users, 1);
    } else {
        free(loan);
    }
    return capsule;
}
