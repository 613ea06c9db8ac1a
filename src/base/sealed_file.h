/* A file that appears whole or not at all, and ends with a seal: a key that says what it holds, and a hash of every
 * byte. Any number of processes may write and map one path at once. One thread at a time for each struct. */
#ifndef KEEL_BASE_SEALED_FILE_H
#define KEEL_BASE_SEALED_FILE_H

#include "base/hash.h"

/* A read-only mapping of a file, aligned to a page. A zeroed view maps nothing. A view stays valid if its file is
 * removed or replaced. */
typedef struct sealed_view {
    const char *bytes;
    size_t size; /* without the seal */
} sealed_view;

/* Maps the file, and checks all of it on up to `threads` threads, so the caller must be a user of the pool. False if it
 * is missing, unreadable, damaged or sealed with another key. Allocates nothing. */
KEEL_MUST_CHECK bool sealed_map(const char *path, hash128 key, int threads, sealed_view *out);
void sealed_unmap(sealed_view *view);

/* A file that is being written under a temporary name. A failure is sticky: it is kept in `status` and `*err`. */
typedef struct sealed_writer {
    heap *heap;
    keel_status status;
    keel_error *err;
    hash128 key, sum;
    char *temporary_path; /* NULL unless that file exists */
    intptr_t file;
    char *piece;
    size_t size; /* so far */
} sealed_writer;

/* Starts a file of exactly `size` bytes beside `path`, and makes its folders. The caller must call sealed_discard, even
 * after a failure. */
sealed_writer sealed_begin(heap *memory, const char *path, hash128 key, size_t size, keel_error *err);

/* Appends `size` bytes, which are zeros if `bytes` is NULL. */
void sealed_append(sealed_writer *w, const void *bytes, size_t size);

/* Adds the seal after the last byte. */
void sealed_finish(sealed_writer *w);

/* Puts a finished file in the place of whatever is at `path`. */
KEEL_MUST_CHECK keel_status sealed_publish(sealed_writer *w, const char *path);

/* Frees the writer, and removes its file unless that was published. */
void sealed_discard(sealed_writer *w);

#endif
