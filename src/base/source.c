#include "base/source.h"

#include <string.h>

#include "base/platform.h"

#define CHUNK_BYTES ((size_t)256 << 10)

source source_from_memory(const void *bytes, size_t size) {
    /* A NULL `bytes` would stand for a file. */
    static const unsigned char nothing[1];
    return bytes ? (source){.size = size, .bytes = bytes} : (source){.bytes = nothing};
}

static unsigned char **chunks_of(const source *s) { return s->chunks.data; }

static bool add_chunk(source *s) {
    size_t used = s->chunk_count * sizeof(void *);
    if (!heap_buffer_reserve(s->memory, &s->chunks, used + sizeof(void *), used)) return false;
    unsigned char *chunk = heap_alloc(s->memory, CHUNK_BYTES);
    if (chunk) chunks_of(s)[s->chunk_count++] = chunk;
    return chunk != NULL;
}

static keel_status drain_pipe(source *s, keel_error *err) {
    s->size = 0;
    for (size_t got = 1; got > 0; s->size += got) {
        size_t filled = (size_t)(s->size % CHUNK_BYTES);
        if (filled == 0 && !add_chunk(s)) return error_no_memory(err, "the contents of a pipe");
        KEEL_TRY(
            platform_read_pipe(s->file, chunks_of(s)[s->chunk_count - 1] + filled, CHUNK_BYTES - filled, &got, err));
    }
    return KEEL_OK;
}

keel_status source_open(const char *path, heap *memory, source *out, keel_error *err) {
    source opened = {.memory = memory};
    *out = source_from_memory(NULL, 0);
    KEEL_TRY(platform_open(path, &opened.file, &opened.size, err));
    opened.is_open = true;
    if (opened.size == PLATFORM_PIPE_SIZE && drain_pipe(&opened, err) != KEEL_OK) {
        source_close(&opened);
        return error_context(err, "%s", path);
    }
    *out = opened;
    return KEEL_OK;
}

static void read_chunks(const source *s, uint64_t offset, unsigned char *to, size_t size) {
    while (size > 0) {
        size_t start = (size_t)(offset % CHUNK_BYTES), count = min_size(size, CHUNK_BYTES - start);
        memcpy(to, chunks_of(s)[offset / CHUNK_BYTES] + start, count);
        offset += count;
        to += count;
        size -= count;
    }
}

keel_status source_read(const source *s, uint64_t offset, void *to, size_t size, keel_error *err) {
    if (offset > s->size || size > s->size - offset) {
        return error_set(err, KEEL_ERROR_FORMAT,
                         "the file is truncated or damaged: it has %llu bytes, but %llu are needed at offset %llu",
                         (unsigned long long)s->size, (unsigned long long)size, (unsigned long long)offset);
    }
    if (size == 0) return KEEL_OK;
    if (s->bytes) {
        memcpy(to, s->bytes + offset, size);
    } else if (s->chunk_count > 0) {
        read_chunks(s, offset, to, size);
    } else {
        return platform_read(s->file, offset, to, size, err);
    }
    return KEEL_OK;
}

void source_close(source *s) {
    if (s->is_open) platform_close(s->file);
    for (size_t i = 0; i < s->chunk_count; i++) heap_free(s->memory, chunks_of(s)[i]);
    heap_buffer_free(s->memory, &s->chunks);
    *s = source_from_memory(NULL, 0);
}
