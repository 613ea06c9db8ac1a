#include "ir/constant.h"

#include <string.h>

#include "base/platform.h"

bool packings_equal(const ir_packing *a, const ir_packing *b) { return memcmp(a, b, sizeof *a) == 0; }

hash128 packing_hash(hash128 seed, const ir_packing *packing) {
    const char *name = packing->packer->name;
    return hash_bytes(hash_bytes(seed, name, strlen(name)), packing->params, sizeof packing->params);
}

void constant_free_data(heap *memory, ir_constant *constant) {
    if (constant->is_mapped) {
        if (constant->data) platform_discard_pages(constant->data, constant->bytes);
        heap_refund(memory, constant->bytes);
    } else {
        heap_free_pages(memory, constant->data);
    }
    constant->data = NULL;
}

/* ---- The store ---- */

void constant_store_init(constant_store *store, heap *memory) {
    *store = (constant_store){.heap = memory};
    mutex_init(&store->lock);
}

static void release(constant_store *store, ir_constant *constant) {
    mutex_lock(&store->lock);
    bool was_last = --constant->users == 0;
    if (was_last && constant->is_published) hash_table_remove(&store->by_key, constant->key);
    if (store->by_key.count == 0) hash_table_free(store->heap, &store->by_key);
    mutex_unlock(&store->lock);
    if (!was_last) return;
    constant_free_data(store->heap, constant);
    heap_free(store->heap, constant);
}

static bool is_transform(const ir_constant *constant) {
    return constant->packing.packer && !constant->packing.packer->unpack;
}

bool constant_store_has_transforms(const constant_store *store) {
    const ir_constant *resident = store->residents;
    while (resident && !is_transform(resident)) resident = resident->next_resident;
    return resident != NULL;
}

/* Returns the bytes of the constants. */
static size_t release_chain(constant_store *store, ir_constant *next) {
    size_t bytes = 0;
    while (next) {
        ir_constant *resident = next;
        next = resident->next_resident;
        bytes += resident->bytes;
        release(store, resident);
    }
    return bytes;
}

size_t constant_store_drop_transforms(constant_store *store) {
    ir_constant *dropped = NULL;
    mutex_lock(&store->lock);
    for (ir_constant **link = &store->residents; *link;) {
        ir_constant *resident = *link;
        if (is_transform(resident)) {
            *link = resident->next_resident;
            resident->next_resident = dropped;
            dropped = resident;
        } else {
            link = &resident->next_resident;
        }
    }
    mutex_unlock(&store->lock);
    return release_chain(store, dropped);
}

void constant_store_trim(constant_store *store) {
    mutex_lock(&store->lock);
    hash_table_trim(store->heap, &store->by_key);
    mutex_unlock(&store->lock);
}

void constant_store_drop_residents(constant_store *store) {
    release_chain(store, store->residents);
    store->residents = NULL;
    slab_supply_free(&store->slabs);
}

static void make_resident(constant_store *store, ir_constant *constant) {
    constant->users++;
    constant->next_resident = store->residents;
    store->residents = constant;
}

bool constant_store_add_mapped(constant_store *store, const ir_constant *mapped) {
    if (!heap_charge(store->heap, mapped->bytes)) return false;
    ir_constant *constant = heap_alloc(store->heap, sizeof *constant);
    if (!constant || !hash_table_put(store->heap, &store->by_key, mapped->key, constant)) {
        heap_free(store->heap, constant);
        heap_refund(store->heap, mapped->bytes);
        return false;
    }
    *constant = *mapped;
    constant->is_published = true;
    make_resident(store, constant);
    return true;
}

void constant_store_destroy(constant_store *store) {
    constant_store_drop_residents(store);
    hash_table_free(store->heap, &store->on_devices);
    mutex_destroy(&store->lock);
}

/* ---- Holds ---- */

static ir_constant *hold_published(constant_store *store, hash128 key) {
    mutex_lock(&store->lock);
    ir_constant *constant = hash_table_find(&store->by_key, key);
    if (constant) constant->users++;
    mutex_unlock(&store->lock);
    return constant;
}

static ir_constant *hold_new(constant_holds *holds, hash128 key, size_t bytes) {
    constant_store *store = holds->store;
    ir_constant *constant = heap_alloc(store->heap, sizeof *constant);
    void *data = store->is_settling ? slab_alloc(store->heap, &store->slabs, bytes) : heap_alloc(store->heap, bytes);
    if (!constant || !data || !hash_table_put(store->heap, &holds->unpublished, key, constant)) {
        heap_free(store->heap, data);
        heap_free(store->heap, constant);
        return NULL;
    }
    *constant = (ir_constant){.data = data, .bytes = bytes, .key = key, .users = 1};
    return constant;
}

ir_constant *constant_hold(constant_holds *holds, hash128 key, size_t bytes, bool *is_new) {
    *is_new = false;
    ir_constant *constant = hash_table_find(&holds->unpublished, key);
    if (constant) return constant;
    size_t used = holds->count * sizeof(ir_constant *);
    if (!heap_buffer_reserve(holds->store->heap, &holds->list, used + sizeof(ir_constant *), used)) return NULL;
    constant = hold_published(holds->store, key);
    *is_new = !constant;
    if (*is_new) constant = hold_new(holds, key, bytes);
    if (constant) ((ir_constant **)holds->list.data)[holds->count++] = constant;
    return constant;
}

void constant_holds_publish(constant_holds *holds) {
    constant_store *store = holds->store;
    mutex_lock(&store->lock);
    for (size_t i = 0; i < holds->count; i++) {
        ir_constant *constant = ((ir_constant **)holds->list.data)[i];
        if (hash_table_find(&store->by_key, constant->key)) continue;
        constant->is_published = hash_table_put(store->heap, &store->by_key, constant->key, constant);
        if (constant->is_published && store->is_settling) make_resident(store, constant);
    }
    mutex_unlock(&store->lock);
    hash_table_free(store->heap, &holds->unpublished);
}

void constant_holds_free(constant_holds *holds) {
    for (size_t i = 0; i < holds->count; i++) release(holds->store, ((ir_constant **)holds->list.data)[i]);
    heap_buffer_free(holds->store->heap, &holds->list);
    hash_table_free(holds->store->heap, &holds->unpublished);
    holds->count = 0;
}
