#include "formats/pt2.h"

#include <string.h>

#include "formats/pt2_reader.h"

/* PyTorch raises the minor version for additions, which a reader may pass over, and the major one for the rest. */
enum { SCHEMA_MAJOR = 8, SCHEMA_MINOR_OF_TORCH_2_7 = 7 };

typedef struct schema_version {
    long long major, minor; /* `major` is negative if the file does not say */
} schema_version;

/* The earliest files hold a plain number. */
static schema_version version_of(const pt2_reader *r) {
    const json *version = json_get(r->root, "schema_version");
    return (schema_version){json_int_or(json_get(version, "major"), json_int_or(version, -1)),
                            json_int_or(json_get(version, "minor"), 0)};
}

static keel_status refuse_version(pt2_reader *r) {
    schema_version version = version_of(r);
    const char *torch_version = json_string(json_get(r->root, "torch_version"));
    error_set(r->err, KEEL_ERROR_UNSUPPORTED, "the file has schema version %lld.%lld", version.major, version.minor);
    if (torch_version) error_append(r->err, ", from PyTorch %s", torch_version);
    if (version.major <= SCHEMA_MAJOR) {
        return error_append(r->err, ", which is too old. Export it again with PyTorch 2.7 or later");
    }
    return error_append(r->err, ", and Keel reads major version %d. Use a newer Keel, or export with an older PyTorch",
                        SCHEMA_MAJOR);
}

static keel_status check_version(pt2_reader *r) {
    const char *torch_version = json_string(json_get(r->root, "torch_version"));
    r->program->torch_version = pt2_keep_string(r, torch_version ? torch_version : "unknown");
    if (!r->program->torch_version) return pt2_no_memory(r);

    long long major = version_of(r).major;
    if (major < 0) return pt2_malformed(r, "it has no schema version");
    return major == SCHEMA_MAJOR ? KEEL_OK : refuse_version(r);
}

static keel_status read_extra_files(pt2_reader *r) {
    program *p = r->program;
    const char *folder = region_printf(&r->scratch, "%s%s", r->layout.folder, r->layout.extra_folder);
    if (!folder) return pt2_no_memory(r);

    size_t capacity = 0, folder_length = strlen(folder);
    for (size_t i = 0; i < r->archive.count; i++) {
        const zip_entry *entry = &r->archive.entries[i];
        if (strncmp(entry->name, folder, folder_length) != 0) continue;
        program_file *files = region_grow(&p->memory, p->extra_files, p->extra_file_count, &capacity, sizeof *files);
        const char *name = pt2_keep_string(r, entry->name + folder_length);
        void *bytes = region_alloc(&p->memory, entry->size + 1, 1);
        if (!files || !name || !bytes) return error_no_memory(r->err, entry->name);
        KEEL_TRY(zip_read(&r->archive, entry, bytes, r->err));
        files[p->extra_file_count++] = (program_file){name, bytes, entry->size};
        p->extra_files = files;
    }
    return KEEL_OK;
}

static keel_status read_parts(pt2_reader *r, const source *file) {
    KEEL_TRY(pt2_open_archive(r, file));
    KEEL_TRY(pt2_read_json(r, r->layout.graph, &r->root));
    KEEL_TRY(check_version(r));
    r->module = json_get(r->root, "graph_module");

    /* Many files from before PyTorch 2.7 read as later ones do. One that does not is old, and not damaged. */
    pt2_signature signature = {0};
    keel_status status = pt2_read_program(r, &signature);
    if (status == KEEL_ERROR_FORMAT && version_of(r).minor < SCHEMA_MINOR_OF_TORCH_2_7) return refuse_version(r);
    KEEL_TRY(status);
    KEEL_TRY(pt2_read_conditions(r, &signature));
    KEEL_TRY(pt2_read_weights(r, &signature));
    KEEL_TRY(read_extra_files(r));
    pt2_read_examples(r, &signature);
    return KEEL_OK;
}

keel_status pt2_read(const source *file, program *p, keel_error *err) {
    heap *memory = p->memory.heap;
    pt2_reader r = {.program = p, .err = err, .scratch = region_make(memory), .module_path = ""};
    keel_status status = read_parts(&r, file);

    zip_close(&r.archive);
    heap_buffer_free(memory, &r.slots);
    heap_buffer_free(memory, &r.instructions);
    heap_buffer_free(memory, &r.facts);
    hash_table_free(memory, &r.tables);
    region_free(&r.scratch);
    return status == KEEL_OK ? program_finish(p, err) : status;
}
