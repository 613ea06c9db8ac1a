/* Bytes to read at any offset: a file, all that a pipe gave, or the caller's memory. One thread at a time. */
#ifndef KEEL_BASE_SOURCE_H
#define KEEL_BASE_SOURCE_H

#include "base/heap.h"

typedef struct source {
    uint64_t size;
    const unsigned char *bytes; /* NULL for a file or a pipe */
    intptr_t file;
    bool is_open; /* `file` must be closed */

    /* A pipe's bytes are kept in chunks of one size, so that they never have to be moved to a larger block. */
    heap *memory;
    heap_buffer chunks;
    size_t chunk_count;
} source;

/* Opens a regular file by its UTF-8 path, or reads a pipe to its end into `memory`, which must outlive the source.
 * KEEL_ERROR_FILE names the path and the reason. */
KEEL_MUST_CHECK keel_status source_open(const char *path, heap *memory, source *out, keel_error *err);

/* Borrows `bytes` for as long as the source is used. */
source source_from_memory(const void *bytes, size_t size);

/* Reads exactly `size` bytes. A range past the end is KEEL_ERROR_FORMAT, and a failed read KEEL_ERROR_FILE. */
KEEL_MUST_CHECK keel_status source_read(const source *s, uint64_t offset, void *to, size_t size, keel_error *err);

/* It is safe to close a source that is zeroed, failed to open or is closed already. */
void source_close(source *s);

#endif
