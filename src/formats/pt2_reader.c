#include "formats/pt2_reader.h"

#include <string.h>

keel_status pt2_malformed(pt2_reader *r, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_set_va(r->err, KEEL_ERROR_FORMAT, format, args);
    va_end(args);
    return error_context(r->err, "the exported program is malformed");
}

keel_status pt2_gap(pt2_reader *r, const char *format, ...) {
    va_list args;
    va_start(args, format);
    keel_status status = program_add_gap_va(&r->builder, format, args);
    va_end(args);
    return status;
}

hash128 pt2_key(size_t table, const char *name) {
    return hash_bytes(hash_word((hash128){0}, table), name, strlen(name));
}

void *pt2_find(const pt2_reader *r, hash128 key) { return hash_table_find(&r->tables, key); }

keel_status pt2_put(pt2_reader *r, hash128 key, const void *value) {
    return hash_table_put(r->scratch.heap, &r->tables, key, (void *)value) ? KEEL_OK : pt2_no_memory(r);
}

const char *pt2_keep_string(pt2_reader *r, const char *string) {
    return region_string(&r->program->memory, string, strlen(string));
}

keel_status pt2_read_json(pt2_reader *r, const zip_entry *entry, const json **out) {
    if (entry->size >> 20 >= PT2_MAX_JSON_MIB) {
        return error_set(r->err, KEEL_ERROR_UNSUPPORTED, "%s has %zu bytes, and the limit is %d MiB", entry->name,
                         entry->size, PT2_MAX_JSON_MIB);
    }
    char *code = region_alloc(&r->scratch, entry->size + 1, 1);
    if (!code) return pt2_no_memory(r);
    KEEL_TRY(zip_read(&r->archive->zip, entry, code, r->err));
    if (json_parse(code, entry->size, &r->scratch, out, r->err) == KEEL_OK) return KEEL_OK;
    return error_context(r->err, "entry %s", entry->name);
}

bool pt2_has_tag(const json *choice, const char *tag) { return choice && strcmp(choice->key, tag) == 0; }
