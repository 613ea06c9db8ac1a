/* The list of an archive's entries. */
#include <string.h>

#include "formats/little_endian.h"
#include "formats/zip.h"

enum {
    END_BYTES = 22,
    MAX_COMMENT_BYTES = 65535,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,
    RECORD_BYTES = 46,
    ZIP64_EXTRA_ID = 1,
    MAX_DEFLATE_RATIO = 1032
};

typedef struct directory_place {
    uint64_t offset, size, count;
} directory_place;

static keel_status damaged(keel_error *err, const char *what) {
    return error_set(err, KEEL_ERROR_FORMAT, "the file is truncated or damaged: in its zip directory, %s", what);
}

/* The range must lie inside the archive. */
static keel_status read_at(const zip_archive *archive, uint64_t offset, void *to, size_t size, keel_error *err) {
    return source_read(&archive->file, archive->start + offset, to, size, err);
}

/* Looks for the end record among the last `window` bytes. `*found` is its offset, or stays as it is. */
static keel_status search_for_end(zip_archive *archive, size_t window, uint64_t *found, keel_error *err) {
    if (window > archive->size) window = (size_t)archive->size;
    unsigned char *tail = heap_alloc(archive->memory.heap, window);
    if (!tail) return error_no_memory(err, "the zip directory");

    keel_status status = read_at(archive, archive->size - window, tail, window, err);
    for (size_t left = END_BYTES; status == KEEL_OK && left <= window; left++) {
        const unsigned char *record = tail + window - left;
        if (memcmp(record, "PK\5\6", 4) == 0 && load_le16(record + 20) <= left - END_BYTES) {
            *found = archive->size - left;
            break;
        }
    }
    heap_free(archive->memory.heap, tail);
    return status;
}

static keel_status read_end64(const zip_archive *archive, uint64_t end, directory_place *place, keel_error *err) {
    unsigned char locator[LOCATOR_BYTES], record[END64_BYTES];
    if (end < LOCATOR_BYTES + END64_BYTES) return KEEL_OK;
    KEEL_TRY(read_at(archive, end - LOCATOR_BYTES, locator, sizeof locator, err));
    if (memcmp(locator, "PK\6\7", 4) != 0) return KEEL_OK;

    uint64_t offset = load_le64(locator + 8);
    if (offset > end - LOCATOR_BYTES - END64_BYTES) return damaged(err, "the zip64 record lies outside the file");
    KEEL_TRY(read_at(archive, offset, record, sizeof record, err));
    if (memcmp(record, "PK\6\6", 4) != 0) return damaged(err, "the zip64 record is missing");
    *place = (directory_place){load_le64(record + 48), load_le64(record + 40), load_le64(record + 32)};
    return KEEL_OK;
}

static keel_status locate_directory(zip_archive *archive, directory_place *place, keel_error *err) {
    uint64_t end = UINT64_MAX;
    KEEL_TRY(search_for_end(archive, END_BYTES, &end, err));
    if (end == UINT64_MAX) KEEL_TRY(search_for_end(archive, END_BYTES + MAX_COMMENT_BYTES, &end, err));
    if (end == UINT64_MAX) {
        return error_set(err, KEEL_ERROR_FORMAT,
                         "the file has no zip directory at the end of its %llu bytes: it is truncated, or not a zip "
                         "archive",
                         (unsigned long long)archive->size);
    }

    unsigned char record[END_BYTES];
    KEEL_TRY(read_at(archive, end, record, sizeof record, err));
    *place = (directory_place){load_le32(record + 16), load_le32(record + 12), load_le16(record + 10)};
    KEEL_TRY(read_end64(archive, end, place, err));
    if (place->offset > end || place->size > end - place->offset || place->size >= SIZE_MAX / 2) {
        return damaged(err, "the entries lie outside the file");
    }
    if (place->count > place->size / RECORD_BYTES) return damaged(err, "there are fewer entries than stated");
    return KEEL_OK;
}

/* The zip64 extra field holds, in this order, only those of `fields` that overflowed. */
static bool widen_fields(const unsigned char *extra, size_t size, uint64_t *const fields[3]) {
    while (size >= 4) {
        size_t length = load_le16(extra + 2);
        if (length > size - 4) return false;
        if (load_le16(extra) == ZIP64_EXTRA_ID) {
            size_t used = 0;
            for (size_t i = 0; i < 3; i++) {
                if (*fields[i] != UINT32_MAX) continue;
                if (length - used < 8) return false;
                *fields[i] = load_le64(extra + 4 + used);
                used += 8;
            }
            return true;
        }
        extra += 4 + length;
        size -= 4 + length;
    }
    return true;
}

/* Reads one record of the directory, and gives its length. */
static keel_status read_record(zip_archive *archive, const unsigned char *record, size_t available, zip_entry *entry,
                               size_t *length, keel_error *err) {
    if (available < RECORD_BYTES || memcmp(record, "PK\1\2", 4) != 0) return damaged(err, "an entry is missing");
    size_t name_size = load_le16(record + 28), extra_size = load_le16(record + 30);
    *length = RECORD_BYTES + name_size + extra_size + load_le16(record + 32);
    if (*length > available) return damaged(err, "an entry is cut short");

    const unsigned char *name = record + RECORD_BYTES;
    if (name_size == 0 || memchr(name, 0, name_size)) return damaged(err, "an entry has no valid name");
    *entry = (zip_entry){
        .name = region_string(&archive->memory, (const char *)name, name_size),
        .stored_size = load_le32(record + 20),
        .header_offset = load_le32(record + 42),
        .crc = load_le32(record + 16),
        .method = load_le16(record + 10),
        .is_encrypted = load_le16(record + 8) & 1,
    };
    if (!entry->name) return error_no_memory(err, "the zip directory");

    uint64_t size = load_le32(record + 24);
    uint64_t *const fields[3] = {&size, &entry->stored_size, &entry->header_offset};
    if (!widen_fields(name + name_size, extra_size, fields)) return damaged(err, "an extra field is cut short");
    bool is_plausible = entry->method == ZIP_STORED ? entry->is_encrypted || size == entry->stored_size
                                                    : size / MAX_DEFLATE_RATIO <= entry->stored_size;
    if (!is_plausible || size >= SIZE_MAX) return damaged(err, "an entry's sizes do not agree");
    entry->size = (size_t)size;
    return KEEL_OK;
}

/* The place in the hash table where the name is, or would go. */
static const zip_entry **place_of(const zip_archive *archive, const char *folder, const char *name) {
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a, which can run over the two parts in turn */
    for (const char *c = folder; *c; c++) hash = (hash ^ (unsigned char)*c) * 0x100000001b3;
    for (const char *c = name; *c; c++) hash = (hash ^ (unsigned char)*c) * 0x100000001b3;

    size_t folder_length = strlen(folder);
    for (size_t i = (size_t)(hash ^ (hash >> 32));; i++) {
        const zip_entry **place = &archive->by_name[i % archive->by_name_capacity];
        if (!*place) return place;
        const char *other = (*place)->name;
        if (strncmp(other, folder, folder_length) == 0 && strcmp(other + folder_length, name) == 0) return place;
    }
}

static keel_status read_records(zip_archive *archive, const unsigned char *records, const directory_place *place,
                                keel_error *err) {
    archive->by_name_capacity = 2 * (size_t)place->count + 1;
    archive->by_name = REGION_NEW(&archive->memory, const zip_entry *, archive->by_name_capacity);
    archive->entries = REGION_NEW(&archive->memory, zip_entry, (size_t)place->count);
    if (!archive->by_name || !archive->entries) return error_no_memory(err, "the zip directory");

    size_t at = 0;
    uint64_t unclaimed = place->offset;
    for (uint64_t i = 0; i < place->count; i++) {
        zip_entry *entry = &archive->entries[archive->count];
        size_t length = 0;
        KEEL_TRY(read_record(archive, records + at, (size_t)place->size - at, entry, &length, err));
        at += length;
        if (entry->name[strlen(entry->name) - 1] == '/') continue;

        /* Entries that share bytes would let a small file ask for any amount of memory. */
        if (entry->stored_size > unclaimed) return damaged(err, "the entries are larger than the file");
        unclaimed -= entry->stored_size;

        const zip_entry **named = place_of(archive, "", entry->name);
        if (*named) return error_set(err, KEEL_ERROR_FORMAT, "the zip archive has two entries named %s", entry->name);
        *named = entry;
        archive->count++;
        archive->has_crcs |= entry->crc != 0;
    }
    return KEEL_OK;
}

static keel_status read_directory(zip_archive *archive, keel_error *err) {
    directory_place place = {0};
    KEEL_TRY(locate_directory(archive, &place, err));
    unsigned char *records = heap_alloc(archive->memory.heap, (size_t)place.size);
    if (!records) return error_no_memory(err, "the zip directory");
    keel_status status = read_at(archive, place.offset, records, (size_t)place.size, err);
    if (status == KEEL_OK) status = read_records(archive, records, &place, err);
    heap_free(archive->memory.heap, records);
    return status;
}

keel_status zip_open(const source *from, heap *memory, zip_archive *out, keel_error *err) {
    *out = (zip_archive){.file = *from, .size = from->size, .memory = region_make(memory)};
    keel_status status = read_directory(out, err);
    if (status != KEEL_OK) zip_close(out);
    return status;
}

static keel_status read_nested_directory(const zip_archive *outer, const zip_entry *entry, zip_archive *archive,
                                         keel_error *err) {
    if (entry->method == ZIP_STORED && !entry->is_encrypted) {
        KEEL_TRY(zip_locate(outer, entry, &archive->start, err));
    } else {
        KEEL_TRY(zip_read_new(outer, entry, &archive->unpacked, err));
        archive->file = source_from_memory(archive->unpacked, entry->size);
    }
    return read_directory(archive, err);
}

keel_status zip_open_nested(const zip_archive *outer, const zip_entry *entry, zip_archive *out, keel_error *err) {
    *out = (zip_archive){.file = outer->file, .size = entry->size, .memory = region_make(outer->memory.heap)};
    keel_status status = read_nested_directory(outer, entry, out, err);
    if (status != KEEL_OK) zip_close(out);
    return status;
}

void zip_close(zip_archive *archive) {
    if (!archive->memory.heap) return;
    heap_free(archive->memory.heap, archive->unpacked);
    region_free(&archive->memory);
    *archive = (zip_archive){.memory = archive->memory};
}

const zip_entry *zip_find(const zip_archive *archive, const char *folder, const char *name) {
    return *place_of(archive, folder, name);
}
