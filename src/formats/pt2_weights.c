/* Parameters, buffers and constants. Each storage that the program uses is read once, straight into its own block. */
#include <string.h>

#include "formats/pt2_types.h"
#include "formats/torch_save.h"

/* The weights or the constants of an archive. */
typedef struct tensor_store {
    pt2_table table;    /* from a name to its JSON, or to its pickle */
    const char *folder; /* of raw storages */
    torch_save saved;
} tensor_store;

static keel_status index_raw(pt2_reader *r, const zip_entry *entry, tensor_store *store) {
    const json *index = NULL;
    KEEL_TRY(pt2_read_json(r, entry, &index));
    store->folder = region_string(&r->scratch, entry->name, (size_t)(strrchr(entry->name, '/') + 1 - entry->name));
    if (!store->folder) return pt2_no_memory(r);
    const json *config = json_get(index, "config");
    for (size_t i = 0; json_is(config, JSON_OBJECT) && i < config->count; i++) {
        KEEL_TRY(pt2_put(r, pt2_key(store->table, config->items[i].key), &config->items[i]));
    }
    return KEEL_OK;
}

static keel_status index_pickled(pt2_reader *r, const zip_entry *entry, tensor_store *store) {
    if (torch_save_open(&r->archive, entry, &store->saved, r->err) != KEEL_OK) {
        return error_context(r->err, "entry %s", entry->name);
    }
    const pickle *dict = store->saved.root;
    for (size_t i = 0; i + 1 < dict->count; i += 2) {
        const pickle *name = dict->items[i];
        if (pickle_is(name, PICKLE_STRING))
            KEEL_TRY(pt2_put(r, pt2_key(store->table, name->string), dict->items[i + 1]));
    }
    return KEEL_OK;
}

static keel_status index_store(pt2_reader *r, const zip_entry *entry, tensor_store *store) {
    if (!entry || entry->size == 0) return KEEL_OK;
    return r->layout.has_pickled_weights ? index_pickled(r, entry, store) : index_raw(r, entry, store);
}

/* Fails as torch_save_tensor does. */
static keel_status describe_raw(pt2_reader *r, const tensor_store *store, const json *payload, stored_tensor *out) {
    const json *meta = json_get(payload, "tensor_meta");
    program_slot recorded = pt2_slot_of(meta);
    if (json_is_true(json_get(payload, "use_pickle")) || recorded.dtype == KEEL_NO_DTYPE) return KEEL_ERROR_UNSUPPORTED;

    const char *path = json_string(json_get(payload, "path_name"));
    *out = (stored_tensor){
        .archive = &r->archive,
        .entry = path ? zip_find(&r->archive, store->folder, path) : NULL,
        .dtype = recorded.dtype,
        .layout.shape.rank = recorded.rank,
        .offset = pt2_example_size(json_get(meta, "storage_offset"), -1),
    };
    if (!out->entry) {
        error_set(r->err, KEEL_ERROR_FORMAT, "the archive has no entry %s%s", store->folder, path ? path : "");
        return KEEL_ERROR_FORMAT;
    }
    for (size_t axis = 0; axis < (size_t)recorded.rank; axis++) {
        out->layout.shape.dims[axis] = pt2_example_size(json_at(json_get(meta, "sizes"), axis), -1);
        out->layout.strides[axis] = pt2_example_size(json_at(json_get(meta, "strides"), axis), -1);
    }
    return stored_tensor_check(out, r->err);
}

static keel_status describe(pt2_reader *r, const tensor_store stores[2], const char *name, stored_tensor *out) {
    for (size_t i = 0; i < 2; i++) {
        const void *found = pt2_find(r, pt2_key(stores[i].table, name));
        if (!found) continue;
        return r->layout.has_pickled_weights ? torch_save_tensor(&stores[i].saved, found, out, r->err)
                                             : describe_raw(r, &stores[i], found, out);
    }
    error_set(r->err, KEEL_ERROR_FORMAT, "the archive does not hold it");
    return KEEL_ERROR_FORMAT;
}

static bool is_as_recorded(const stored_tensor *tensor, const json *meta) {
    program_slot recorded = pt2_slot_of(meta);
    if (recorded.dtype != tensor->dtype || recorded.rank != tensor->layout.shape.rank) return false;
    for (size_t axis = 0; axis < (size_t)recorded.rank; axis++) {
        if (pt2_example_size(json_at(json_get(meta, "sizes"), axis), -1) != tensor->layout.shape.dims[axis])
            return false;
    }
    return true;
}

static keel_status load_storage(pt2_reader *r, const stored_tensor *tensor, const char *name, size_t *index) {
    program *p = r->program;
    hash128 key = hash_word(pt2_key(PT2_STORAGES, ""), (uintptr_t)tensor->entry);
    program_storage *storage = pt2_find(r, key);
    if (storage) {
        *index = (size_t)(storage - p->storages);
        return KEEL_OK;
    }

    size_t size = tensor->entry->size, bytes = align_up(size, keel_dtype_size(tensor->dtype));
    *index = p->storage_count;
    storage = &p->storages[*index];
    *storage = (program_storage){.name = pt2_keep_string(r, name), .dtype = tensor->dtype};
    char *data = storage->name && bytes >= size ? slab_alloc(p->memory.heap, &p->slabs, bytes) : NULL;
    if (!data) return error_set(r->err, KEEL_ERROR_MEMORY, "out of memory for its %zu bytes", size);
    storage->constant = (ir_constant){
        .data = data, .bytes = bytes, .key = hash_word(pt2_key(PT2_STORAGES, name), *index), .is_weight = true};
    p->storage_count++;
    memset(data + size, 0, bytes - size);
    KEEL_TRY(stored_tensor_read_storage(tensor, data, r->err));
    return pt2_put(r, key, storage);
}

static keel_status load_weight(pt2_reader *r, const tensor_store stores[2], const struct pt2_pending_weight *pending) {
    program *p = r->program;
    const json *meta = pt2_facts(r, pending->slot)->meta;
    KEEL_TRY(pt2_check_tensor(r, meta));
    if (meta && pt2_slot_of(meta).dtype == KEEL_NO_DTYPE) return KEEL_OK;

    stored_tensor tensor;
    keel_status status = describe(r, stores, pending->name, &tensor);
    if (status == KEEL_ERROR_UNSUPPORTED) return pt2_gap(r, "weights that are tensor subclasses or Python objects");
    KEEL_TRY(status);
    if (!is_as_recorded(&tensor, meta)) {
        return error_set(r->err, KEEL_ERROR_FORMAT,
                         "it is stored as %s %s, which is not what the graph was traced with",
                         keel_dtype_name(tensor.dtype), shape_format(&tensor.layout.shape).text);
    }

    /* An empty tensor may name any offset. */
    program_weight *weight = &p->weights[p->weight_count];
    *weight = (program_weight){.slot = pending->slot, .dtype = tensor.dtype, .layout = tensor.layout};
    weight->offset = shape_count(&tensor.layout.shape) > 0 ? tensor.offset : 0;
    KEEL_TRY(load_storage(r, &tensor, pending->name, &weight->storage));
    p->weight_count++;
    return KEEL_OK;
}

static keel_status load_weights(pt2_reader *r, const pt2_signature *signature, tensor_store stores[2]) {
    program *p = r->program;
    KEEL_TRY(index_store(r, r->layout.weights, &stores[0]));
    KEEL_TRY(index_store(r, r->layout.constants, &stores[1]));
    p->storages = REGION_NEW(&p->memory, program_storage, signature->weight_count);
    p->weights = REGION_NEW(&p->memory, program_weight, signature->weight_count);
    if (!p->storages || !p->weights) return pt2_no_memory(r);

    for (size_t i = 0; i < signature->weight_count; i++) {
        const struct pt2_pending_weight *pending = &signature->weights[i];
        if (!pt2_facts(r, pending->slot)->is_read) continue;
        if (load_weight(r, stores, pending) != KEEL_OK) return error_context(r->err, "weight '%s'", pending->name);
    }
    return KEEL_OK;
}

keel_status pt2_read_weights(pt2_reader *r, const pt2_signature *signature) {
    tensor_store stores[2] = {{.table = PT2_WEIGHT_INDEX}, {.table = PT2_CONSTANT_INDEX}};
    keel_status status = load_weights(r, signature, stores);
    torch_save_close(&stores[0].saved);
    torch_save_close(&stores[1].saved);
    return status;
}
