#include "base/sealed_file.h"

#include <stdio.h>
#include <string.h>

#include "base/platform.h"
#include "base/pool.h"
#include "base/system.h"

/* Linux caches a file that is written in pieces of this size on huge pages, which are quicker to map and to read. */
#define PIECE_BYTES HUGE_PAGE

/* `sum` adds up the hashes of the pieces, so that threads can take them in any order. */
typedef struct seal {
    hash128 key, sum;
} seal;

static hash128 hash_piece(hash128 key, size_t index, const char *bytes, size_t size) {
    return hash_bytes(hash_word(key, index), bytes, size);
}

/* ---- Mapping ---- */

typedef struct seal_check {
    sealed_view view;
    hash128 key;
    _Atomic uint64_t low, high;
} seal_check;

static void check_piece(void *context, int64_t index, int slot) {
    (void)slot;
    seal_check *c = context;
    size_t start = (size_t)index * PIECE_BYTES;
    hash128 hash =
        hash_piece(c->key, (size_t)index, c->view.bytes + start, min_size(c->view.size - start, PIECE_BYTES));
    atomic_fetch_add(&c->low, hash.low);
    atomic_fetch_add(&c->high, hash.high);
}

static bool is_intact(sealed_view view, hash128 key, int threads) {
    seal found;
    memcpy(&found, view.bytes + view.size, sizeof found);
    if (!hash_equal(found.key, key)) return false;
    seal_check c = {.view = view, .key = key};
    team helpers;
    team_begin(&helpers, threads);
    team_run(&helpers, (int64_t)(align_up(view.size, PIECE_BYTES) / PIECE_BYTES), check_piece, &c);
    team_end(&helpers);
    return hash_equal(found.sum, (hash128){atomic_load(&c.low), atomic_load(&c.high)});
}

bool sealed_map(const char *path, hash128 key, int threads, sealed_view *out) {
    size_t size;
    const char *bytes = platform_map(path, &size);
    if (!bytes) return false;
    if (size < sizeof(seal) || !is_intact((sealed_view){bytes, size - sizeof(seal)}, key, threads)) {
        platform_unmap(bytes, size);
        return false;
    }
    *out = (sealed_view){bytes, size - sizeof(seal)};
    return true;
}

void sealed_unmap(sealed_view *view) {
    if (view->bytes) platform_unmap(view->bytes, view->size + sizeof(seal));
    *view = (sealed_view){0};
}

/* ---- Writing ---- */

#define TEMPORARY_SUFFIX_BYTES sizeof ".0123456789abcdef.part"

/* Makes each folder on the way to a file. Errors are ignored, because creating the file reports any that matter. */
static void make_folders(char *path) {
    for (char *end = path + 1; *(end += strcspn(end, PLATFORM_FOLDER_SEPARATORS)); end++) {
        char separator = *end;
        *end = '\0';
        platform_make_folder(path);
        *end = separator;
    }
}

sealed_writer sealed_begin(heap *memory, const char *path, hash128 key, size_t size, keel_error *err) {
    sealed_writer w = {.heap = memory, .err = err, .key = key};
    size_t name_bytes = strlen(path) + TEMPORARY_SUFFIX_BYTES;
    char *name = heap_alloc(memory, name_bytes);
    w.piece = heap_alloc(memory, min_size(size, PIECE_BYTES));
    if (name && w.piece) {
        (void)snprintf(name, name_bytes, "%s.%016llx.part", path, (unsigned long long)system_random_seed());
        make_folders(name);
        w.status = platform_create_file(name, size + sizeof(seal), &w.file, err);
    } else {
        w.status = error_no_memory(err, "writing a file");
    }
    if (w.status == KEEL_OK) {
        w.temporary_path = name;
    } else {
        heap_free(memory, name);
    }
    return w;
}

static void write_piece(sealed_writer *w, size_t size) {
    hash128 hash = hash_piece(w->key, (w->size - size) / PIECE_BYTES, w->piece, size);
    w->sum = (hash128){w->sum.low + hash.low, w->sum.high + hash.high};
    w->status = platform_write(w->file, w->piece, size, w->err);
}

void sealed_append(sealed_writer *w, const void *bytes, size_t size) {
    for (size_t done = 0; done < size && w->status == KEEL_OK;) {
        size_t filled = w->size % PIECE_BYTES, count = min_size(size - done, PIECE_BYTES - filled);
        if (bytes) {
            memcpy(w->piece + filled, (const char *)bytes + done, count);
        } else {
            memset(w->piece + filled, 0, count);
        }
        done += count;
        w->size += count;
        if (filled + count == PIECE_BYTES) write_piece(w, PIECE_BYTES);
    }
}

/* Nothing is flushed to the disk: a file that a crash leaves incomplete fails its check. */
void sealed_finish(sealed_writer *w) {
    if (w->status == KEEL_OK && w->size % PIECE_BYTES > 0) write_piece(w, w->size % PIECE_BYTES);
    if (w->status == KEEL_OK) w->status = platform_write(w->file, &(seal){w->key, w->sum}, sizeof(seal), w->err);
}

static void forget_temporary(sealed_writer *w, bool is_published) {
    if (!is_published) platform_remove_file(w->temporary_path);
    heap_free(w->heap, w->temporary_path);
    w->temporary_path = NULL;
}

keel_status sealed_publish(sealed_writer *w, const char *path) {
    KEEL_TRY(w->status);
    platform_close(w->file);
    w->status = platform_rename_file(w->temporary_path, path, w->err);
    forget_temporary(w, w->status == KEEL_OK);
    return w->status;
}

void sealed_discard(sealed_writer *w) {
    if (w->temporary_path) {
        platform_close(w->file);
        forget_temporary(w, false);
    }
    heap_free(w->heap, w->piece);
    w->piece = NULL;
}
