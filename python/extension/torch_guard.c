/* Makes the device guard that torch gives a Python device answer without calling Python.
 *
 * Torch asks the guard from destructors, and on its way to a Python method pybind11 runs signal handlers. So Ctrl-C
 * during a backward would abort the process. Nothing short of replacing entries of the guard's C++ vtable prevents
 * that. It depends on the C++ ABI and on the order of methods in c10's DeviceGuardImplInterface, so _device/backward.py
 * asks for it only on the builds of torch where it has been tested. Nothing else relies on it. */
#include "lazy.h"

#include <string.h>

enum { PRIVATE_USE_1 = 20 };

/* The vtable's entries. Two words, the offset and the type, come before them. */
enum { TYPE, EXCHANGE_DEVICE, GET_DEVICE, GET_STREAM = 5, GET_NEW_STREAM = 8, EXCHANGE_STREAM, ENTRY_COUNT = 26 };
enum { PREFIX_WORDS = 2 };

typedef void (*vtable_entry)(void);

typedef struct c10_device {
    int8_t type, index;
} c10_device;

typedef struct c10_stream {
    c10_device device;
    int64_t id;
} c10_stream;

/* There is one device and one stream, so no argument matters. The caller clears up those that it passed. */
static int8_t the_type(void) { return PRIVATE_USE_1; }
static c10_device the_device(void) { return (c10_device){PRIVATE_USE_1, 0}; }
static c10_stream the_stream(void) { return (c10_stream){the_device(), 0}; }

PyObject *lazy_detach_guard(PyObject *Py_UNUSED(module), PyObject *registry_address) {
    static vtable_entry copy[PREFIX_WORDS + ENTRY_COUNT];
    vtable_entry ***registry = PyLong_AsVoidPtr(registry_address);
    if (!registry) return NULL;
    vtable_entry **guard = registry[PRIVATE_USE_1], *entries = copy + PREFIX_WORDS;
    if (!guard || *guard == entries) Py_RETURN_NONE;
    memcpy(copy, *guard - PREFIX_WORDS, sizeof copy);
    entries[TYPE] = (vtable_entry)the_type;
    entries[EXCHANGE_DEVICE] = entries[GET_DEVICE] = (vtable_entry)the_device;
    entries[GET_STREAM] = entries[GET_NEW_STREAM] = entries[EXCHANGE_STREAM] = (vtable_entry)the_stream;
    *guard = entries;
    Py_RETURN_NONE;
}
