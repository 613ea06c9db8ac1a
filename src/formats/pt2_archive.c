/* Finds the parts of a .pt2 archive. The layout has changed without a new version number, so names decide. */
#include <string.h>

#include "formats/file_kind.h"
#include "formats/pt2_reader.h"

/* Replaces the zip reader's complaint if the file is plainly something else. */
static keel_status explain_other_file(pt2_reader *r, const source *file) {
    unsigned char head[FILE_KIND_HEAD_BYTES];
    size_t size = file->size < sizeof head ? (size_t)file->size : sizeof head;
    KEEL_TRY(source_read(file, 0, head, size, r->err));
    const char *kind = file_kind_by_head(head, size);
    return kind ? error_set(r->err, KEEL_ERROR_FORMAT, "%s", kind) : KEEL_ERROR_FORMAT;
}

/* The top folder has the file's name at the time of saving. Zipping it again may put it inside more folders. */
static const char *find_top_folder(pt2_reader *r) {
    static const char *const landmarks[] = {"archive_format", "serialized_exported_program.json", "data.pkl"};
    for (size_t k = 0; k < COUNT_OF(landmarks); k++) {
        const char *best = NULL;
        size_t best_length = SIZE_MAX;
        for (size_t i = 0; i < r->archive.count; i++) {
            const char *name = r->archive.entries[i].name, *slash = strrchr(name, '/');
            size_t length = slash ? (size_t)(slash - name) + 1 : 0;
            if (length >= best_length || strcmp(name + length, landmarks[k]) != 0) continue;
            best = name;
            best_length = length;
        }
        if (best) return region_string(&r->scratch, best, best_length);
    }
    return "";
}

static const zip_entry *find(const pt2_reader *r, const char *name) {
    return zip_find(&r->archive, r->layout.folder, name);
}

/* Refuses an archive that has the entry, with other contents. */
static keel_status require_marker(pt2_reader *r, const char *name, const char *expected) {
    const zip_entry *entry = find(r, name);
    char found[32] = {0};
    if (!entry) return KEEL_OK;
    if (entry->size < sizeof found) KEEL_TRY(zip_read(&r->archive, entry, found, r->err));
    found[strcspn(found, "\r\n")] = '\0';
    if (strcmp(found, expected) == 0) return KEEL_OK;
    return error_set(r->err, KEEL_ERROR_UNSUPPORTED, "the archive's %s is '%s', and Keel reads only '%s'", name, found,
                     expected);
}

/* package_pt2 can store several programs, under any names. `*name` stays NULL if there is none. */
static keel_status choose_model(pt2_reader *r, const char **name) {
    if (find(r, "models/model.json")) {
        *name = "model";
        return KEEL_OK;
    }
    const char *models = region_printf(&r->scratch, "%smodels/", r->layout.folder);
    if (!models) return pt2_no_memory(r);
    for (size_t i = 0; i < r->archive.count; i++) {
        const char *path = r->archive.entries[i].name, *suffix = strrchr(path, '.');
        if (strncmp(path, models, strlen(models)) != 0 || !suffix || strcmp(suffix, ".json") != 0) continue;
        if (*name) {
            return error_set(r->err, KEEL_ERROR_UNSUPPORTED,
                             "the archive holds several programs, and none is named 'model'. Save the one to run by "
                             "itself, with torch.export.save");
        }
        *name = region_string(&r->scratch, path + strlen(models), (size_t)(suffix - path) - strlen(models));
        if (!*name) return pt2_no_memory(r);
    }
    return KEEL_OK;
}

static keel_status find_part(pt2_reader *r, const char *folder, const char *model, const char *suffix,
                             const zip_entry **out) {
    const char *path = region_printf(&r->scratch, "%s/%s%s", folder, model, suffix);
    if (!path) return pt2_no_memory(r);
    *out = find(r, path);
    return KEEL_OK;
}

static keel_status find_parts(pt2_reader *r, const char *model) {
    pt2_layout *layout = &r->layout;
    KEEL_TRY(require_marker(r, "archive_version", "0"));
    KEEL_TRY(require_marker(r, "byteorder", "little"));
    layout->extra_folder = "extra/";
    KEEL_TRY(find_part(r, "models", model, ".json", &layout->graph));
    KEEL_TRY(find_part(r, "data/sample_inputs", model, ".pt", &layout->examples));
    KEEL_TRY(find_part(r, "data/weights", model, "_weights_config.json", &layout->weights));
    KEEL_TRY(find_part(r, "data/constants", model, "_constants_config.json", &layout->constants));
    if (layout->weights || layout->constants) return KEEL_OK;

    layout->has_pickled_weights = true;
    KEEL_TRY(find_part(r, "data/weights", model, ".pt", &layout->weights));
    return find_part(r, "data/constants", model, ".pt", &layout->constants);
}

static void find_parts_of_torch_2_7(pt2_reader *r) {
    pt2_layout *layout = &r->layout;
    layout->extra_folder = "extra_files/";
    layout->graph = find(r, "serialized_exported_program.json");
    layout->examples = find(r, "serialized_example_inputs.pt");
    layout->weights = find(r, "serialized_state_dict.pt");
    layout->constants = find(r, "serialized_constants.pt");
    layout->has_pickled_weights = true;
}

keel_status pt2_open_archive(pt2_reader *r, const source *file) {
    keel_status status = zip_open(file, r->scratch.heap, &r->archive, r->err);
    if (status != KEEL_OK) return status == KEEL_ERROR_FORMAT ? explain_other_file(r, file) : status;

    r->layout.folder = find_top_folder(r);
    if (!r->layout.folder) return pt2_no_memory(r);
    const char *model = NULL;
    KEEL_TRY(choose_model(r, &model));
    if (model && find(r, "archive_format")) {
        KEEL_TRY(find_parts(r, model));
    } else {
        find_parts_of_torch_2_7(r);
    }
    if (r->layout.graph) return KEEL_OK;
    return error_set(r->err, KEEL_ERROR_FORMAT, "%s", file_kind_by_entries(&r->archive, r->layout.folder));
}
