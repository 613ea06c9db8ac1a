#include "backends/pjrt/child/objects.h"

#include <stdlib.h>

/* Ids are consecutive, and the table needs its keys spread. */
static hash128 key_of(pjrt_id id) { return (hash128){(uint64_t)id * 0x9e3779b97f4a7c15u >> 32, id}; }

void objects_init(object_table *table) {
    *table = (object_table){0};
    heap_init(&table->heap, NULL, 0);
    mutex_init(&table->lock);
}

keel_status objects_add(object_table *table, pjrt_id id, const pjrt_api *api, pjrt_function destroy, void *handle,
                        keel_error *err) {
    pjrt_object *object = malloc(sizeof *object);
    if (object) *object = (pjrt_object){handle, api, destroy, 1};
    mutex_lock(&table->lock);
    bool is_added = object && hash_table_put(&table->heap, &table->by_id, key_of(id), object);
    mutex_unlock(&table->lock);
    if (is_added) return KEEL_OK;
    free(object);
    pjrt_destroy(api, destroy, handle);
    return error_no_memory(err, "a list of the plugin's objects");
}

void objects_remove(object_table *table, pjrt_id id) {
    mutex_lock(&table->lock);
    pjrt_object *object = hash_table_find(&table->by_id, key_of(id));
    if (object) hash_table_remove(&table->by_id, key_of(id));
    mutex_unlock(&table->lock);
    object_put(object);
}

pjrt_object *objects_get(object_table *table, pjrt_id id, keel_error *err) {
    mutex_lock(&table->lock);
    pjrt_object *object = hash_table_find(&table->by_id, key_of(id));
    if (object) object->users++;
    mutex_unlock(&table->lock);
    if (!object) error_set(err, KEEL_ERROR_DEVICE, "the PJRT plugin's process no longer has a buffer or program");
    return object;
}

void object_put(pjrt_object *object) {
    if (!object || --object->users > 0) return;
    pjrt_destroy(object->api, object->destroy, object->handle);
    free(object);
}
