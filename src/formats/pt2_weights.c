/* Finds a program's parameters, buffers and constants in the archive. */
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
    if (torch_save_open(&r->archive->zip, entry, &store->saved, r->err) != KEEL_OK) {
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
    return r->layout->has_pickled_weights ? index_pickled(r, entry, store) : index_raw(r, entry, store);
}

/* Fails as torch_save_tensor does. */
static keel_status describe_raw(pt2_reader *r, const tensor_store *store, const json *payload, stored_tensor *out) {
    const json *meta = json_get(payload, "tensor_meta");
    program_slot recorded = pt2_slot_of(meta);
    if (json_is_true(json_get(payload, "use_pickle")) || recorded.dtype == KEEL_NO_DTYPE) return KEEL_ERROR_UNSUPPORTED;

    const char *path = json_string(json_get(payload, "path_name"));
    *out = (stored_tensor){
        .archive = &r->archive->zip,
        .entry = path ? zip_find(&r->archive->zip, store->folder, path) : NULL,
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
        return r->layout->has_pickled_weights ? torch_save_tensor(&stores[i].saved, found, out, r->err)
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

/* `out` is the place for the next of the program's weights. */
static keel_status add_weight(pt2_reader *r, const tensor_store stores[2], const struct pt2_pending_weight *pending,
                              stored_tensor *out) {
    program *p = r->program;
    const json *meta = pt2_facts(r, pending->slot)->meta;
    KEEL_TRY(pt2_check_tensor(r, meta));
    if (meta && pt2_slot_of(meta).dtype == KEEL_NO_DTYPE) return KEEL_OK;

    keel_status status = describe(r, stores, pending->name, out);
    if (status == KEEL_ERROR_UNSUPPORTED) return pt2_gap(r, "weights that are tensor subclasses or Python objects");
    KEEL_TRY(status);
    if (!is_as_recorded(out, meta)) {
        return error_set(r->err, KEEL_ERROR_FORMAT,
                         "it is stored as %s %s, which is not what the graph was traced with",
                         keel_dtype_name(out->dtype), shape_format(&out->layout.shape).text);
    }

    /* An empty tensor may name any offset. */
    program_weight *weight = &p->weights[p->weight_count++];
    *weight = (program_weight){
        .name = pt2_keep_string(r, pending->name), .slot = pending->slot, .dtype = out->dtype, .layout = out->layout};
    weight->offset = shape_count(&out->layout.shape) > 0 ? out->offset : 0;
    return weight->name ? KEEL_OK : pt2_no_memory(r);
}

static keel_status load_weights(pt2_reader *r, const pt2_signature *signature, tensor_store stores[2]) {
    program *p = r->program;
    KEEL_TRY(index_store(r, r->layout->weights, &stores[0]));
    KEEL_TRY(index_store(r, r->layout->constants, &stores[1]));
    stored_tensor *tensors = REGION_NEW(&r->scratch, stored_tensor, signature->weight_count);
    p->weights = REGION_NEW(&p->memory, program_weight, signature->weight_count);
    if (!tensors || !p->weights) return pt2_no_memory(r);

    for (size_t i = 0; i < signature->weight_count; i++) {
        const struct pt2_pending_weight *pending = &signature->weights[i];
        if (!pt2_facts(r, pending->slot)->is_read) continue;
        if (add_weight(r, stores, pending, &tensors[p->weight_count]) == KEEL_OK) continue;
        return error_context(r->err, "weight '%s'", pending->name);
    }
    /* What the program writes decides which storages it can share with others. */
    KEEL_TRY(program_finish(p, r->err));
    return pt2_load_storages(r, tensors);
}

keel_status pt2_read_weights(pt2_reader *r, const pt2_signature *signature) {
    tensor_store stores[2] = {{.table = PT2_WEIGHT_INDEX}, {.table = PT2_CONSTANT_INDEX}};
    keel_status status = load_weights(r, signature, stores);
    torch_save_close(&stores[0].saved);
    torch_save_close(&stores[1].saved);
    return status;
}
