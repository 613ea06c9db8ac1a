#include "backends/offload/weights.h"

typedef struct device_weight {
    device_buffer buffer;
    hash128 key;
    size_t users;
} device_weight;

static keel_status upload(const weight_holds *holds, ir_value node, cancellation cancel, device_buffer *to,
                          keel_error *err) {
    const ir_constant *constant = *node->attrs.constant;
    const ir_packer *packer = constant->packing.packer; /* a part on the CPU may have rearranged it */
    void *unpacked = packer ? heap_alloc(holds->store->heap, constant->bytes) : NULL;
    if (packer && !unpacked) return error_no_memory(err, "a weight on its way to the device");
    if (packer) packer->unpack(&constant->packing, constant->data, unpacked);
    device_scope scope = {holds->device, cancel};
    to->shape = &node->shape;
    keel_status status = scope_upload(&scope, to, node->dtype, ir_count(node), packer ? unpacked : constant->data, err);
    status = scope_end(&scope, status, err);
    to->shape = NULL;
    heap_free(holds->store->heap, unpacked);
    return status;
}

static void free_weight(const weight_holds *holds, device_weight *w) {
    shared_device_release(holds->device, &w->buffer);
    heap_free(holds->store->heap, w);
}

/* Holds the weight with this key. If there is none, `offered` becomes it, unless that is NULL or memory runs out. */
static device_weight *hold_listed(constant_store *store, hash128 key, device_weight *offered) {
    mutex_lock(&store->lock);
    device_weight *w = hash_table_find(&store->on_devices, key);
    if (!w && offered && hash_table_put(store->heap, &store->on_devices, key, offered)) w = offered;
    if (w) w->users++;
    mutex_unlock(&store->lock);
    return w;
}

/* No lock is held during the upload, so another compilation may finish the same one first. */
static keel_status add_weight(const weight_holds *holds, ir_value node, hash128 key, cancellation cancel,
                              device_weight **out, keel_error *err) {
    device_weight *w = heap_alloc_zeroed(holds->store->heap, 1, sizeof *w);
    if (!w) return error_no_memory(err, "a weight");
    w->key = key;
    keel_status status = upload(holds, node, cancel, &w->buffer, err);
    if (status == KEEL_OK) *out = hold_listed(holds->store, key, w);
    if (*out != w) free_weight(holds, w);
    return status == KEEL_OK && !*out ? error_no_memory(err, "a weight") : status;
}

/* An immutable buffer keeps its shape. */
static hash128 key_of(const weight_holds *holds, ir_value constant) {
    uint64_t facts[] = {constant->dtype, (uintptr_t)holds->device, holds->generation};
    hash128 key = hash_bytes((*constant->attrs.constant)->key, facts, sizeof facts);
    if (holds->device->table->allocate) return key;
    return hash_bytes(key, constant->shape.dims, (size_t)constant->shape.rank * sizeof(int64_t));
}

keel_status weight_hold(weight_holds *holds, ir_value constant, cancellation cancel, device_buffer **out,
                        keel_error *err) {
    size_t used = holds->count * sizeof(device_weight *);
    if (!heap_buffer_reserve(holds->store->heap, &holds->list, used + sizeof(device_weight *), used)) {
        return error_no_memory(err, "a weight");
    }
    hash128 key = key_of(holds, constant);
    device_weight *w = hold_listed(holds->store, key, NULL);
    keel_status status = w ? KEEL_OK : add_weight(holds, constant, key, cancel, &w, err);
    if (!w) return status;
    ((device_weight **)holds->list.data)[holds->count++] = w;
    *out = &w->buffer;
    return KEEL_OK;
}

void weight_holds_free(weight_holds *holds) {
    device_weight **weights = holds->list.data;
    for (size_t i = 0; i < holds->count; i++) {
        mutex_lock(&holds->store->lock);
        bool was_last = --weights[i]->users == 0;
        if (was_last) hash_table_remove(&holds->store->on_devices, weights[i]->key);
        mutex_unlock(&holds->store->lock);
        if (was_last) free_weight(holds, weights[i]);
    }
    heap_buffer_free(holds->store->heap, &holds->list);
    holds->count = 0;
}
