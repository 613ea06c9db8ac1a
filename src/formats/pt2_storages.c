/* Reads the storages behind a program's weights, each once and straight into its own block, or finds that the module
 * has them already. The methods of one module share an entry of the archive, whoever writes to it. Separate programs
 * have an entry each, and share a storage where the bytes are equal and neither writes. */
#include "formats/pt2_reader.h"
#include "formats/stored_weight.h"

#define NO_STORAGE SIZE_MAX

/* How one program uses one entry of the archive. */
typedef struct entry_use {
    size_t storage;
    bool is_written;
    hash128 key; /* under which later programs look for it; zero if they may not share it */
} entry_use;

static hash128 entry_key(const zip_entry *entry) { return hash_word(pt2_key(PT2_STORAGES, ""), (uintptr_t)entry); }

static keel_status note_use(pt2_reader *r, const zip_entry *entry, bool is_written) {
    entry_use *use = pt2_find(r, entry_key(entry));
    if (!use) {
        use = region_copy(&r->scratch, &(entry_use){.storage = NO_STORAGE}, sizeof *use);
        if (!use) return pt2_no_memory(r);
        KEEL_TRY(pt2_put(r, entry_key(entry), use));
    }
    use->is_written |= is_written;
    return KEEL_OK;
}

/* Sets the key, and the storage if an earlier program has loaded it. */
static keel_status find_earlier(pt2_reader *r, const stored_tensor *tensor, entry_use *use) {
    const aten_module *m = r->program->module;
    const zip_entry *entry = tensor->entry;
    bool is_by_entry = m->shares_state && tensor->archive == &r->archive->zip;
    if (is_by_entry) {
        use->key = entry_key(entry);
    } else if (m->program_count > 1 && !use->is_written) {
        uint32_t crc;
        KEEL_TRY(zip_checksum(tensor->archive, entry, &crc, r->err));
        use->key = hash_word(hash_word((hash128){0}, entry->size), (uint64_t)tensor->dtype << 32 | crc);
    } else {
        return KEEL_OK;
    }

    const size_t *index = hash_table_find(&r->archive->storages, use->key);
    if (!index) return KEEL_OK;
    /* A module without its weights cannot compare bytes. If it shares a storage wrongly, its storages will not match
     * its cache, and the file is then read again in full. */
    bool is_same = is_by_entry || m->skips_data;
    if (!is_same) KEEL_TRY(stored_weight_compare(&m->storages[*index], tensor, &is_same, r->err));
    if (is_same) use->storage = *index;
    return KEEL_OK;
}

static keel_status load_storage(pt2_reader *r, const stored_tensor *tensor, program_weight *weight) {
    aten_module *m = r->program->module;
    entry_use *use = pt2_find(r, entry_key(tensor->entry));
    if (use->storage == NO_STORAGE) KEEL_TRY(find_earlier(r, tensor, use));
    if (use->storage == NO_STORAGE) {
        weight_role role = use->is_written ? WEIGHT_WRITTEN : weight->holds_codes ? WEIGHT_CODES : WEIGHT_PLAIN;
        KEEL_TRY(stored_weight_add(m, weight->name, tensor, role, r->err));
        use->storage = m->storage_count - 1;
    }
    weight->storage = use->storage;
    return use->is_written ? stored_weight_make_state(m, use->storage, tensor, r->err) : KEEL_OK;
}

static keel_status offer_to_later_programs(pt2_reader *r, const entry_use *use) {
    pt2_archive *a = r->archive;
    if (hash_equal(use->key, (hash128){0})) return KEEL_OK;
    size_t *index = region_copy(&a->zip.memory, &use->storage, sizeof *index);
    return index && hash_table_put(r->scratch.heap, &a->storages, use->key, index) ? KEEL_OK : pt2_no_memory(r);
}

keel_status pt2_load_storages(pt2_reader *r, const stored_tensor *tensors) {
    program *p = r->program;
    for (size_t i = 0; i < p->weight_count; i++) KEEL_TRY(note_use(r, tensors[i].entry, p->weights[i].is_written));
    for (size_t i = 0; i < p->weight_count; i++) {
        if (load_storage(r, &tensors[i], &p->weights[i]) == KEEL_OK) continue;
        return error_context(r->err, "weight '%s'", p->weights[i].name);
    }
    for (size_t i = 0; i < p->weight_count; i++) {
        KEEL_TRY(offer_to_later_programs(r, pt2_find(r, entry_key(tensors[i].entry))));
    }
    return KEEL_OK;
}
