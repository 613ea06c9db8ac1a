/* Bytes to read at any offset: a file, or the caller's memory. One thread at a time. */
#ifndef KEEL_BASE_SOURCE_H
#define KEEL_BASE_SOURCE_H

#include "base/error.h"

typedef struct source {
    uint64_t size;
    const unsigned char *bytes; /* NULL for a file */
    intptr_t file;
    bool is_open; /* `file` must be closed */
} source;

/* Opens a regular file by its UTF-8 path. KEEL_ERROR_FILE names the path and the reason. */
KEEL_MUST_CHECK keel_status source_open(const char *path, source *out, keel_error *err);

/* Borrows `bytes` for as long as the source is used. */
source source_from_memory(const void *bytes, size_t size);

/* Reads exactly `size` bytes. A range past the end is KEEL_ERROR_FORMAT, and a failed read KEEL_ERROR_FILE. */
KEEL_MUST_CHECK keel_status source_read(const source *s, uint64_t offset, void *to, size_t size, keel_error *err);

/* Safe on a source that is zeroed, failed to open or is closed already. */
void source_close(source *s);

#endif
