/* The one context that all users of a device's name share, and the gate in front of it, which keeps a forked child and
 * an exiting process out of the device's libraries. It is always open for an isolated device. Safe from any thread. */
#ifndef KEEL_BACKENDS_OFFLOAD_SHARED_DEVICE_H
#define KEEL_BACKENDS_OFFLOAD_SHARED_DEVICE_H

#include "backends/accelerator.h"

/* A shared device lasts as long as the process. A caller may also wrap a private context in one, by setting only the
 * first three fields and `epoch`. */
typedef struct shared_device {
    const accelerator *table;
    device_context *context; /* NULL while nobody uses it */
    const char *name;

    uint64_t epoch; /* of the process that opened it; 0 if none has */
    /* The calls that are between shared_device_enter and shared_device_leave. */
    atomic_size_t entered;
    size_t users;
    keel_error failure; /* why it did not open */
    struct shared_device *next;
} shared_device;

/* `name` is the table's, alone or with a colon and an argument. */
KEEL_MUST_CHECK keel_status shared_device_open(const accelerator *table, const char *name, cancellation cancel,
                                               shared_device **out, keel_error *err);
void shared_device_close(shared_device *d);

/* Every call of the table lies between these two. They nest. Entering fails in a forked child and once the process has
 * begun to exit, and an exit waits for those inside to leave. */
KEEL_MUST_CHECK keel_status shared_device_enter(shared_device *d, keel_error *err);
void shared_device_leave(shared_device *d);

/* As shared_device_enter, for code that releases something. If it returns false, the release is left to the system. */
KEEL_MUST_CHECK bool shared_device_try_enter(shared_device *d);

/* Refuses every later entry, and waits for those inside to leave. It is an exit handler, which a host that knows of
 * its exit sooner may call itself. */
void shared_devices_shut(void);

/* Makes a buffer ready to be given `count` elements. What it held may be lost. The caller must have entered the
 * device. */
KEEL_MUST_CHECK keel_status shared_device_reserve(shared_device *d, device_buffer *buffer, keel_dtype dtype,
                                                  int64_t count, keel_error *err);

/* Fails with the cause if the device has lost a buffer's contents. */
KEEL_MUST_CHECK keel_status shared_device_check(const shared_device *d, const device_buffer *buffer, keel_error *err);

/* Empties a buffer, which may be empty already. */
void shared_device_release(shared_device *d, device_buffer *buffer);

/* A span of work on a device. From scope_begin to scope_end it has entered the device and holds a lease. One thread at
 * a time. */
typedef struct device_scope {
    shared_device *device;
    cancellation cancel;
    device_lease *lease; /* NULL before it has begun */
} device_scope;

/* Does nothing if the scope has begun. The transfers begin it themselves. */
KEEL_MUST_CHECK keel_status scope_begin(device_scope *scope, keel_error *err);
KEEL_MUST_CHECK keel_status scope_upload(device_scope *scope, device_buffer *to, keel_dtype dtype, int64_t count,
                                         const void *from, keel_error *err);
KEEL_MUST_CHECK keel_status scope_download(device_scope *scope, void *to, const device_buffer *from, keel_error *err);

/* Waits for the scope's work, if it began. Returns `status` if that is a failure, and otherwise how the work went. */
KEEL_MUST_CHECK keel_status scope_end(device_scope *scope, keel_status status, keel_error *err);

#endif
