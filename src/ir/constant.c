#include "ir/constant.h"

ir_constant *constant_find(constant_store *store, hash128 key) {
    ir_constant *constant = hash_table_find(&store->by_key, key);
    if (constant) constant->users++;
    return constant;
}

ir_constant *constant_add(constant_store *store, hash128 key, size_t bytes, bool is_lasting) {
    ir_constant *constant = heap_alloc_zeroed(store->heap, 1, sizeof *constant);
    void *data = is_lasting ? slab_alloc(store->heap, &store->slabs, bytes) : heap_alloc(store->heap, bytes);
    if (!constant || !data || !hash_table_put(store->heap, &store->by_key, key, constant)) {
        heap_free(store->heap, data);
        heap_free(store->heap, constant);
        return NULL;
    }
    *constant = (ir_constant){.data = data, .bytes = bytes, .key = key, .users = 1};
    return constant;
}

void constant_release(constant_store *store, ir_constant *constant) {
    if (--constant->users > 0) return;
    hash_table_remove(&store->by_key, constant->key);
    heap_free(store->heap, constant->data);
    heap_free(store->heap, constant);
}

void constant_store_free(constant_store *store) {
    hash_table_free(store->heap, &store->by_key);
    hash_table_free(store->heap, &store->on_devices);
    slab_supply_free(&store->slabs);
}

bool constant_hold(constant_holds *holds, ir_constant *constant) {
    size_t used = holds->count * sizeof(ir_constant *);
    if (!heap_buffer_reserve(holds->store->heap, &holds->list, used + sizeof(ir_constant *), used)) {
        constant_release(holds->store, constant);
        return false;
    }
    ((ir_constant **)holds->list.data)[holds->count++] = constant;
    return true;
}

void constant_holds_free(constant_holds *holds) {
    ir_constant **constants = holds->list.data;
    for (size_t i = 0; i < holds->count; i++) constant_release(holds->store, constants[i]);
    heap_buffer_free(holds->store->heap, &holds->list);
    holds->count = 0;
}
