/* The plugin's buffers and executables, by the library's ids. One may be released while a cancelled batch still uses
 * it, so it is destroyed by its last user. Safe from any thread. */
#ifndef KEEL_BACKENDS_PJRT_CHILD_OBJECTS_H
#define KEEL_BACKENDS_PJRT_CHILD_OBJECTS_H

#include "backends/pjrt/child/api.h"
#include "backends/pjrt/protocol.h"
#include "base/hash.h"
#include "base/mutex.h"

typedef struct pjrt_object {
    void *handle;
    const pjrt_api *api;
    pjrt_function destroy;
    atomic_size_t users;
} pjrt_object;

typedef struct object_table {
    heap heap;
    mutex lock;
    hash_table by_id;
} object_table;

void objects_init(object_table *table);

/* Takes over the handle, even if it fails. */
KEEL_MUST_CHECK keel_status objects_add(object_table *table, pjrt_id id, const pjrt_api *api, pjrt_function destroy,
                                        void *handle, keel_error *err);

/* An unknown id is ignored. */
void objects_remove(object_table *table, pjrt_id id);

/* Makes the caller a user, until object_put. NULL, with an error, for an unknown id. */
KEEL_MUST_CHECK pjrt_object *objects_get(object_table *table, pjrt_id id, keel_error *err);

/* NULL is ignored. */
void object_put(pjrt_object *object);

#endif
