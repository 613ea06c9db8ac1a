#include "catalog.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../platform.h"
#include "batch.h"
#include "datatypes.h"
#include "memory.h"

static const char *const suffixes[] = {".pt2", ".pt", ".jit", ".torchscript"};

served_model *catalog_find(const catalog *c, const char *name) {
    for (size_t i = 0; i < c->count; i++) {
        if (strcmp(c->models[i].name, name) == 0) return &c->models[i];
    }
    return NULL;
}

/* ---- Finding the files ---- */

static keel_status add_model(catalog *c, const char *name, const char *version, const char *path, keel_error *err) {
    const served_model *earlier = catalog_find(c, name);
    if (earlier)
        return fail(err, KEEL_ERROR_USAGE, "%s and %s would both be served as '%s'", earlier->path, path, name);
    c->models = make_room(c->models, c->count, sizeof *c->models);
    c->models[c->count++] = (served_model){name, version, path};
    return KEEL_OK;
}

static keel_status add_file(catalog *c, const char *path, keel_error *err) {
    const char *slash = strrchr(path, '/');
    char *name = allocate_text("%s", slash ? slash + 1 : path), *suffix = strrchr(name, '.');
    if (suffix && suffix > name) *suffix = '\0';
    return add_model(c, name, "1", path, err);
}

static bool is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

/* The names in a folder, in order and without the hidden ones. They end with NULL. */
static keel_status list_folder(const char *path, const char ***names, keel_error *err) {
    struct dirent **entries;
    int count = scandir(path, &entries, is_visible, alphasort), cause = errno;
    *names = ALLOCATE(const char *, count < 0 ? 1 : (size_t)count + 1);
    if (count < 0) return fail(err, KEEL_ERROR_FILE, "%s: %s", path, strerror(cause));
    for (int i = 0; i < count; i++) {
        (*names)[i] = allocate_text("%s", entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return KEEL_OK;
}

static bool is_later_version(const char *name, const char *latest) {
    if (name[strspn(name, "0123456789")] != '\0' || (name[0] == '0' && name[1])) return false;
    return !latest || strlen(name) > strlen(latest) || (strlen(name) == strlen(latest) && strcmp(name, latest) > 0);
}

/* A model of a Triton repository. A folder with no versions in it is no model, and is passed over. */
static keel_status add_latest_version(catalog *c, const char *folder, const char *name, keel_error *err) {
    const char **names, *latest = NULL;
    TRY(list_folder(folder, &names, err));
    for (; *names; names++) {
        if (is_later_version(*names, latest) && is_folder(allocate_text("%s/%s", folder, *names))) latest = *names;
    }
    if (!latest) return KEEL_OK;
    for (size_t i = 0; i < LENGTH_OF(suffixes); i++) {
        const char *path = allocate_text("%s/%s/model%s", folder, latest, suffixes[i]);
        if (platform_exists(path)) return add_model(c, name, latest, path, err);
    }
    return fail(err, KEEL_ERROR_FILE, "%s/%s has no model.pt2 or model.pt", folder, latest);
}

static bool has_model_suffix(const char *name) {
    const char *suffix = strrchr(name, '.');
    for (size_t i = 0; suffix && i < LENGTH_OF(suffixes); i++) {
        if (strcmp(suffix, suffixes[i]) == 0) return true;
    }
    return false;
}

static keel_status add_folder(catalog *c, const char *folder, keel_error *err) {
    size_t before = c->count;
    const char **names;
    TRY(list_folder(folder, &names, err));
    for (; *names; names++) {
        const char *path = allocate_text("%s/%s", folder, *names);
        if (!is_folder(path)) {
            if (has_model_suffix(*names)) TRY(add_file(c, path, err));
        } else if (strcmp(*names, "lost+found") != 0) {
            TRY(add_latest_version(c, path, *names, err));
        }
    }
    if (c->count > before) return KEEL_OK;
    return fail(err, KEEL_ERROR_FILE, "%s has no models: expected NAME.pt2, NAME.pt or NAME/1/model.pt2 in it", folder);
}

/* ---- Loading ---- */

static keel_status check_ports(const keel_port *const *ports, size_t count, keel_error *err) {
    for (size_t i = 0; i < count; i++) {
        if (ports[i]->dtype == KEEL_NO_DTYPE || datatype_name(ports[i]->dtype)) continue;
        return fail(err, KEEL_ERROR_UNSUPPORTED,
                    "'%s' is %s, which the protocol lacks. Export it through torch.view_as_real", ports[i]->name,
                    keel_dtype_name(ports[i]->dtype));
    }
    return KEEL_OK;
}

static keel_status prepare_model(const options *o, served_model *m, keel_error *err) {
    if (keel_model_find_method(m->model, o->method, &m->method, err) != KEEL_OK && o->method) return err->status;
    if (m->method) TRY(check_ports(m->method->inputs, m->method->input_count, err));
    if (m->method) TRY(check_ports(m->method->outputs, m->method->output_count, err));
    if (o->serve.batch == 1 || batching_create(m->method, has_option(o, OPTION_QUANTIZE), &m->batching, err) == KEEL_OK)
        return KEEL_OK;
    return fail(err, err->status, "--batch cannot join its requests: %s", err->message);
}

keel_status catalog_load(const options *o, catalog *out, keel_error *err) {
    *out = (catalog){0};
    for (size_t i = 0; i < o->path_count; i++)
        TRY((is_folder(o->paths[i]) ? add_folder : add_file)(out, o->paths[i], err));
    keel_load_options load = o->load;
    load.allocator = &counted_allocator;
    for (served_model *m = out->models; m < out->models + out->count; m++) {
        TRY(keel_model_load(m->path, &load, &m->model, err));
        keel_statistics loaded = {.size = sizeof loaded};
        TRY(keel_model_statistics(m->model, &loaded, err));
        if (loaded.cache_problem) fprintf(stderr, "keel: note: the cache is not used: %s\n", loaded.cache_problem);
        out->threads = loaded.threads;
        if (prepare_model(o, m, err) != KEEL_OK) return fail(err, err->status, "%s: %s", m->path, err->message);
    }
    memory_allow_more((size_t)o->serve.memory_mebibytes * MEBIBYTE);
    return KEEL_OK;
}

void catalog_close(catalog *c) {
    for (size_t i = 0; i < c->count; i++) {
        batching_free(c->models[i].batching);
        keel_model_free(c->models[i].model);
    }
}
