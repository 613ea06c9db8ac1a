#include "output_file.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "platform.h"

static keel_status cannot_write(const char *path, keel_error *err) {
    return fail(err, KEEL_ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
}

/* `file` is NULL if it could not be opened. */
static keel_status fill_and_close(FILE *file, const char *path, file_writer write, void *context, keel_error *err) {
    if (!file) return cannot_write(path, err);
    keel_status status = write(file, context, err);
    if (status == KEEL_OK && ferror(file)) status = cannot_write(path, err);
    if (fclose(file) != 0 && status == KEEL_OK) status = cannot_write(path, err);
    return status;
}

keel_status output_file_write(const char *path, file_writer write, void *context, keel_error *err) {
    if (platform_is_special(path)) return fill_and_close(platform_create(path, false), path, write, context, err);

    const char *target = platform_resolve(path);
    const char *draft =
        allocate_text("%s.%lx-%" PRIx64 ".tmp", target, platform_process_id(), (uint64_t)platform_clock());
    keel_status status = fill_and_close(platform_create(draft, true), path, write, context, err);
    if (status == KEEL_OK && !platform_replace(draft, target)) status = cannot_write(path, err);
    if (status != KEEL_OK) platform_remove(draft);
    return status;
}
