/* A tensor that may be on the host, on a device or on both, and moves only when the other side needs it.
 * One thread at a time. */
#ifndef KEEL_BACKENDS_OFFLOAD_RESIDENT_H
#define KEEL_BACKENDS_OFFLOAD_RESIDENT_H

#include "backends/offload/shared_device.h"

/* Which copies are current. With neither, it has no contents yet, or has lost them. */
typedef struct residence {
    const void *host;
    bool is_on_device;
} residence;

/* A resident is empty if only its first three fields are set. The device must stay open while it lives. */
typedef struct resident {
    shared_device *device;
    heap *heap;
    size_t bytes;

    residence at;
    heap_buffer host_memory;
    device_buffer buffer;
} resident;

/* Frees what it holds on both sides. */
void resident_clear(resident *r);

/* Makes the caller's memory the resident's contents. It is only read, and must last until the resident is next
 * written. */
static inline void resident_borrow(resident *r, const void *contents) { r->at = (residence){contents, false}; }

/* Host memory for the caller to fill with new contents. NULL, with nothing changed, if memory runs out. */
KEEL_MUST_CHECK void *resident_replace(resident *r);

/* Returns the resident's own host memory, for a copy of the contents. `at` stays as it is. NULL, with an error, if
 * memory runs out. */
KEEL_MUST_CHECK void *resident_host_room(resident *r, keel_error *err);

/* Copies the contents into host memory, and changes nothing. */
KEEL_MUST_CHECK keel_status resident_copy_out(const resident *r, void *to, cancellation cancel, keel_error *err);

/* Makes `at.host` current. */
KEEL_MUST_CHECK keel_status resident_fetch(resident *r, cancellation cancel, keel_error *err);

/* Fails with KEEL_ERROR_DEVICE if it has no contents, or the device has lost them. */
KEEL_MUST_CHECK keel_status resident_check(const resident *r, keel_error *err);

#endif
