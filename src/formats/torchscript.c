#include "formats/torchscript.h"

#include <string.h>

enum { NEWEST_VERSION = 10 };

/* The limit for each pickle and each file of code. docs/torchscript.md states it. */
enum { MAX_ENTRY_BYTES = 64 << 20 };

typedef struct torchscript_reader {
    script_loader loader;
    unpickler unpickler;
    region scratch;
    const char *folder;
} torchscript_reader;

static keel_status read_entry(const torchscript_reader *r, const zip_entry *entry, char **out, keel_error *err) {
    *out = NULL;
    if (entry->size <= MAX_ENTRY_BYTES) return zip_read_new(r->unpickler.archive, entry, out, err);
    return error_set(err, KEEL_ERROR_UNSUPPORTED, "%s is larger than %d MiB", entry->name, MAX_ENTRY_BYTES >> 20);
}

static keel_status read_version(torchscript_reader *r, keel_error *err) {
    const zip_archive *archive = r->unpickler.archive;
    const zip_entry *entry = zip_find(archive, r->folder, ".data/version");
    if (!entry) entry = zip_find(archive, r->folder, "version");
    char digits[8] = {0};
    if (entry && entry->size < sizeof digits) KEEL_TRY(zip_read(archive, entry, digits, err));
    int version = 0;
    for (const char *at = digits; *at >= '0' && *at <= '9'; at++) version = 10 * version + (*at - '0');
    if (version == 0) return error_set(err, KEEL_ERROR_FORMAT, "the TorchScript archive has no version");
    r->loader.script->version = version;
    if (version <= NEWEST_VERSION) return KEEL_OK;
    return error_set(err, KEEL_ERROR_UNSUPPORTED, "the TorchScript file has version %d, and Keel reads up to %d",
                     version, NEWEST_VERSION);
}

/* code/__torch__/a/b.py defines the names that begin with "__torch__.a.b". */
static keel_status read_code(torchscript_reader *r, const zip_entry *entry, const char *path, keel_error *err) {
    char *qualifier = region_string(&r->scratch, path, strlen(path) - strlen(".py")), *code;
    if (!qualifier) return error_no_memory(err, "the code");
    for (char *slash = qualifier; (slash = strchr(slash, '/'));) *slash = '.';
    KEEL_TRY(read_entry(r, entry, &code, err));
    script_compile(&r->loader, qualifier, code, entry->size);
    heap_free(r->scratch.heap, code);
    return r->loader.status == KEEL_OK ? KEEL_OK : error_context(err, "code/%s", path);
}

static keel_status read_all_code(torchscript_reader *r, keel_error *err) {
    const zip_archive *archive = r->unpickler.archive;
    const char *prefix = region_printf(&r->scratch, "%scode/", r->folder);
    if (!prefix) return error_no_memory(err, "the code");
    for (const zip_entry *entry = archive->entries; entry < archive->entries + archive->count; entry++) {
        const char *suffix = strrchr(entry->name, '.');
        if (strncmp(entry->name, prefix, strlen(prefix)) != 0 || !suffix || strcmp(suffix, ".py") != 0) continue;
        /* macOS adds a "._" twin beside a file that it copies. */
        if (strncmp(strrchr(entry->name, '/'), "/._", 3) != 0)
            KEEL_TRY(read_code(r, entry, entry->name + strlen(prefix), err));
    }
    return KEEL_OK;
}

/* Parses NAME.pkl, whose storages are in the folder NAME. `*out` is NULL if there is no such entry. */
static keel_status parse_pickle(torchscript_reader *r, const char *name, const pickle **out, keel_error *err) {
    *out = NULL;
    const char *path = region_printf(&r->scratch, "%s.pkl", name);
    r->unpickler.storage_folder = region_printf(&r->scratch, "%s%s/", r->folder, name);
    if (!path || !r->unpickler.storage_folder) return error_no_memory(err, "a pickle");
    const zip_entry *entry = zip_find(r->unpickler.archive, r->folder, path);
    if (!entry) return KEEL_OK;
    char *bytes;
    KEEL_TRY(read_entry(r, entry, &bytes, err));
    r->loader.script->pickle_bytes = max_size(r->loader.script->pickle_bytes, entry->size);
    keel_status status = pickle_parse(bytes, entry->size, &r->scratch, out, err);
    heap_free(r->scratch.heap, bytes);
    return status == KEEL_OK ? KEEL_OK : error_context(err, "%s", path);
}

static keel_status read_constants(torchscript_reader *r, keel_error *err) {
    const pickle *constants;
    KEEL_TRY(parse_pickle(r, "constants", &constants, err));
    for (size_t i = 0; pickle_at(constants, i); i++) {
        script_value name = script_printf(&r->loader.context, "CONSTANTS.c%zu", i);
        script_global *global = script_declare(&r->loader, name);
        if (!global) break;
        global->value = torchscript_unpickle(&r->unpickler, pickle_at(constants, i), global->name);
    }
    return r->loader.status;
}

/* The examples are a dict from a method's name to a list of its arguments. Examples that cannot be read are ignored. */
static keel_status read_examples(torchscript_reader *r, aten_module *m, keel_error *err) {
    const pickle *all;
    keel_status status = parse_pickle(r, "traced_inputs", &all, err);
    if (status != KEEL_OK) return status == KEEL_ERROR_MEMORY || status == KEEL_ERROR_FILE ? status : KEEL_OK;
    keel_value examples;
    if (!all || !torchscript_unpickle_example(&r->unpickler, all, &examples) || examples.kind != KEEL_VALUE_DICT)
        return r->loader.status;
    for (size_t i = 0; i < examples.count; i++) {
        for (program *p = m->programs; p < m->programs + m->program_count; p++) {
            bool is_its = examples.items[i].kind == KEEL_VALUE_LIST && strcmp(examples.keys[i].string, p->name) == 0;
            if (is_its) script_set_examples(&r->loader, p, &examples.items[i]);
        }
    }
    return r->loader.status;
}

static keel_status read_parts(torchscript_reader *r, aten_module *m, keel_error *err) {
    const pickle *root;
    KEEL_TRY(r->loader.status);
    KEEL_TRY(read_version(r, err));
    KEEL_TRY(read_all_code(r, err));
    KEEL_TRY(parse_pickle(r, "data", &root, err));
    r->loader.script->root = torchscript_unpickle(&r->unpickler, root, "");
    KEEL_TRY(r->loader.status);
    KEEL_TRY(read_constants(r, err));
    script_finish(&r->loader);
    KEEL_TRY(r->loader.status);
    m->torch_version = "unknown";
    return read_examples(r, m, err);
}

keel_status torchscript_read(const zip_archive *archive, const char *folder, aten_module *m, keel_error *err) {
    torchscript_reader r = {.scratch = region_make(m->memory.heap), .folder = folder};
    script_loader_begin(&r.loader, m, err);
    r.unpickler = (unpickler){&r.loader, archive, .scratch = r.loader.context};
    r.unpickler.scratch.memory = &r.scratch;
    r.unpickler.seen = script_make(&r.unpickler.scratch, SCRIPT_DICT);
    keel_status status = read_parts(&r, m, err);
    slab_supply_free(&m->slabs);
    region_free(&r.scratch);
    return status;
}
