/* The lazy device's binding. Everything here needs the GIL, and NULL or false means that an exception is set, unless
 * it says otherwise. A device is never freed: torch keeps its kernels, and may drop tensors after Python has ended. */
#ifndef KEEL_PYTHON_LAZY_H
#define KEEL_PYTHON_LAZY_H

#include "extension.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "dlpack.h"
#include "lazy/session.h"

/* Finds the buffer behind a torch tensor. Each storage has a range of invented addresses, which nothing reads. */
typedef struct address_book {
    struct address_range **ranges;
    size_t count, capacity;
    struct address_range *unused;
    _Atomic(struct address_range *) returned; /* ranges freed by any thread, with or without the GIL */
} address_book;

typedef struct device_object {
    PyObject header;
    lazy_session *session;
    address_book addresses;

    /* The session's lock, and what its holder keeps. */
    PyThread_type_lock lock;
    atomic_ulong holder;
    PyThreadState *released_gil; /* NULL while the holder has the GIL */
    int64_t next_signal_check;
    lazy_controls at_entry;
    bool is_held_for_fork;
    unsigned long main_thread;

    /* From Python: see open_device in _keel.pyi. */
    const dlpack_exchange *exchange;
    PyObject *kernel_type, *tensor_type, *dtypes, *constants, *get_default_dtype, *on_run, *index_error, *grow;
} device_object;

PyObject *lazy_open_device(PyObject *module, PyObject *args);

/* lazy_guard.c */
PyObject *lazy_guard_method(PyObject *module, PyObject *answer);

/* ---- lazy_lock.c ---- */

/* The session may be used only between these two calls. Python must not be used there, because a sync releases the GIL.
 * device_leave tells `on_run` of any graph that ran, with `cause`, and raises `err` unless `status` is KEEL_OK. */
KEEL_MUST_CHECK bool device_enter(device_object *d);
KEEL_MUST_CHECK bool device_leave(device_object *d, const char *cause, keel_status status, const keel_error *err);

/* The session's `poll`. */
keel_status device_poll(void *context, keel_error *err);

PyObject *device_before_fork(PyObject *self, PyObject *unused);
PyObject *device_after_fork(PyObject *self, PyObject *is_child);

/* ---- lazy_tensors.c ---- */

/* A torch tensor as the session takes it. */
typedef struct operand {
    lazy_tensor tensor; /* holds a reference to the buffer, which is NULL for a host or empty tensor */
    void *host_data;
    bool is_on_host;
    bool is_opaque; /* Keel lacks the dtype, so `tensor` shows the same bytes as integers */
} operand;

/* False, with no exception and nothing held, for a tensor that is not in the host's memory or the device's. */
KEEL_MUST_CHECK bool operand_borrow(device_object *d, PyObject *object, operand *out);
void operand_release(operand *borrowed);

/* A torch tensor with a storage of its own. Takes over one reference to the buffer, even when it fails. */
PyObject *tensor_wrap(device_object *d, const lazy_tensor *tensor);

PyObject *device_allocate(PyObject *self, PyObject *size);
PyObject *device_redirect(PyObject *self, PyObject *args);
PyObject *device_upload(PyObject *self, PyObject *host);
PyObject *device_transfer(PyObject *self, PyObject *args);

/* ---- lazy_kernel.c ---- */

extern PyType_Spec kernel_spec;
PyObject *device_kernel(PyObject *self, PyObject *args);

#endif
