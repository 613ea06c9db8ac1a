#include "base/source.h"

#include <string.h>

#include "base/platform.h"

source source_from_memory(const void *bytes, size_t size) {
    /* A NULL `bytes` would stand for a file. */
    static const unsigned char nothing[1];
    return bytes ? (source){.size = size, .bytes = bytes} : (source){.bytes = nothing};
}

keel_status source_open(const char *path, source *out, keel_error *err) {
    source opened = {0};
    *out = source_from_memory(NULL, 0);
    KEEL_TRY(platform_open(path, &opened.file, &opened.size, err));
    opened.is_open = true;
    *out = opened;
    return KEEL_OK;
}

keel_status source_read(const source *s, uint64_t offset, void *to, size_t size, keel_error *err) {
    if (offset > s->size || size > s->size - offset) {
        return error_set(err, KEEL_ERROR_FORMAT,
                         "the file is truncated or damaged: it has %llu bytes, but %llu are needed at offset %llu",
                         (unsigned long long)s->size, (unsigned long long)size, (unsigned long long)offset);
    }
    if (size == 0) return KEEL_OK;
    if (!s->bytes) return platform_read(s->file, offset, to, size, err);
    memcpy(to, s->bytes + offset, size);
    return KEEL_OK;
}

void source_close(source *s) {
    if (s->is_open) platform_close(s->file);
    *s = source_from_memory(NULL, 0);
}
