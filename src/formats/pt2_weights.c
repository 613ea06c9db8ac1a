/* Finds a program's parameters, buffers and constants in the archive. */
#include <string.h>

#include "formats/pt2_types.h"
#include "formats/torch_save.h"

/* The weights or the constants of an archive. */
typedef struct tensor_store {
    pt2_table table;    /* from a name to its JSON, or to its pickle */
    const char *folder; /* of raw storages */
    torch_save saved;
    struct own_pickle *pickles;
} tensor_store;

/* Even in an archive of raw storages, a tensor subclass is a pickle of its own, which torch.save wrote. */
typedef struct own_pickle {
    torch_save saved;
    struct own_pickle *next;
} own_pickle;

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

static const pickle *pickle_along(const pickle *outermost, const pt2_weight_path *path) {
    return path->outer ? torch_save_attribute(pickle_along(outermost, path->outer), path->attribute) : outermost;
}

static keel_status open_pickle(pt2_reader *r, tensor_store *store, const zip_entry *entry, const torch_save **out) {
    hash128 key = pt2_key(PT2_PICKLES, entry->name);
    *out = pt2_find(r, key);
    if (*out) return KEEL_OK;
    own_pickle *opened = region_copy(&r->scratch, &(own_pickle){.next = store->pickles}, sizeof *opened);
    if (!opened) return pt2_no_memory(r);
    store->pickles = opened;
    *out = &opened->saved;
    if (torch_save_open(&r->archive->zip, entry, &opened->saved, r->err) == KEEL_OK) return pt2_put(r, key, *out);
    return error_context(r->err, "entry %s", entry->name);
}

/* Fails as torch_save_tensor does. */
static keel_status describe_raw(pt2_reader *r, tensor_store *store, const json *payload, const pt2_weight_path *weight,
                                stored_tensor *out) {
    const char *path = json_string(json_get(payload, "path_name"));
    const zip_entry *entry = path ? zip_find(&r->archive->zip, store->folder, path) : NULL;
    if (!entry) {
        error_set(r->err, KEEL_ERROR_FORMAT, "the archive has no entry %s%s", store->folder, path ? path : "");
        return KEEL_ERROR_FORMAT;
    }
    if (json_is_true(json_get(payload, "use_pickle"))) {
        const torch_save *saved = NULL;
        KEEL_TRY(open_pickle(r, store, entry, &saved));
        return torch_save_tensor(saved, pickle_along(saved->root, weight), out, r->err);
    }

    const json *meta = json_get(payload, "tensor_meta");
    program_slot recorded = pt2_slot_of(meta);
    if (weight->outer || recorded.dtype == KEEL_NO_DTYPE) return KEEL_ERROR_UNSUPPORTED;
    *out = (stored_tensor){
        .archive = &r->archive->zip,
        .entry = entry,
        .dtype = recorded.dtype,
        .layout.shape.rank = recorded.rank,
        .is_parameter = json_is_true(json_get(payload, "is_param")),
        .offset = pt2_example_size(json_get(meta, "storage_offset"), -1),
    };
    for (size_t axis = 0; axis < (size_t)recorded.rank; axis++) {
        out->layout.shape.dims[axis] = pt2_example_size(json_at(json_get(meta, "sizes"), axis), -1);
        out->layout.strides[axis] = pt2_example_size(json_at(json_get(meta, "strides"), axis), -1);
    }
    return stored_tensor_check(out, r->err);
}

static keel_status describe(pt2_reader *r, tensor_store stores[2], const pt2_weight_path *weight, stored_tensor *out) {
    const pt2_weight_path *outermost = weight;
    while (outermost->outer) outermost = outermost->outer;
    for (size_t i = 0; i < 2; i++) {
        const void *found = pt2_find(r, pt2_key(stores[i].table, outermost->name));
        if (!found) continue;
        if (!r->layout->has_pickled_weights) return describe_raw(r, &stores[i], found, weight, out);
        return torch_save_tensor(&stores[i].saved, pickle_along(found, weight), out, r->err);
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
static keel_status add_weight(pt2_reader *r, tensor_store stores[2], int32_t slot, stored_tensor *out) {
    program *p = r->program;
    const json *meta = pt2_facts(r, slot)->meta;
    const pt2_weight_path *path = pt2_facts(r, slot)->weight;
    KEEL_TRY(pt2_check_tensor(r, meta));
    if (meta && pt2_slot_of(meta).dtype == KEEL_NO_DTYPE) return KEEL_OK;

    keel_status status = describe(r, stores, path, out);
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
        .name = pt2_keep_string(r, path->name), .slot = slot, .dtype = out->dtype, .layout = out->layout};
    weight->offset = shape_count(&out->layout.shape) > 0 ? out->offset : 0;
    return weight->name ? KEEL_OK : pt2_no_memory(r);
}

static bool is_read_weight(const pt2_reader *r, int32_t slot) {
    return pt2_facts(r, slot)->weight && pt2_facts(r, slot)->is_read;
}

static keel_status load_weights(pt2_reader *r, tensor_store stores[2]) {
    program *p = r->program;
    KEEL_TRY(index_store(r, r->layout->weights, &stores[0]));
    KEEL_TRY(index_store(r, r->layout->constants, &stores[1]));
    size_t count = 0;
    for (int32_t slot = 0; (size_t)slot < p->slot_count; slot++) count += is_read_weight(r, slot);
    stored_tensor *tensors = REGION_NEW(&r->scratch, stored_tensor, count);
    p->weights = REGION_NEW(&p->memory, program_weight, count);
    if (!tensors || !p->weights) return pt2_no_memory(r);

    for (int32_t slot = 0; (size_t)slot < p->slot_count; slot++) {
        if (!is_read_weight(r, slot) || add_weight(r, stores, slot, &tensors[p->weight_count]) == KEEL_OK) continue;
        return error_context(r->err, "weight '%s'", pt2_facts(r, slot)->weight->name);
    }
    /* What the program writes decides which storages it can share with others. */
    KEEL_TRY(program_finish(p, r->err));
    return pt2_load_storages(r, tensors);
}

keel_status pt2_read_weights(pt2_reader *r) {
    tensor_store stores[2] = {{.table = PT2_WEIGHT_INDEX}, {.table = PT2_CONSTANT_INDEX}};
    keel_status status = load_weights(r, stores);
    for (size_t i = 0; i < 2; i++) {
        torch_save_close(&stores[i].saved);
        for (own_pickle *each = stores[i].pickles; each; each = each->next) torch_save_close(&each->saved);
    }
    return status;
}
