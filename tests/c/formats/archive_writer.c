#include "formats/archive_writer.h"

#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>

#include "formats/zip.h"

static void put(text *out, uint64_t value, size_t size) {
    for (size_t i = 0; i < size; i++) {
        char byte = (char)(i < 8 ? value >> (8 * i) : 0);
        text_append(out, &byte, 1);
    }
}

static void put_contents(text *out, const archive_item *item, unsigned flags) {
    if (!(flags & ARCHIVE_DEFLATED)) {
        text_append(out, item->bytes, item->size);
        return;
    }
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(6);
    size_t room = libdeflate_deflate_compress_bound(compressor, item->size);
    char *stream = malloc(room);
    if (!compressor || !stream) abort();
    text_append(out, stream, libdeflate_deflate_compress(compressor, item->bytes, item->size, stream, room));
    libdeflate_free_compressor(compressor);
    free(stream);
}

/* As PyTorch does, this leaves the local header's sizes at zero. */
static void put_item(text *out, text *directory, const archive_item *item, unsigned flags) {
    size_t header = out->length, name_size = strlen(item->name);
    text_append(out, "PK\3\4", 4);
    put(out, 0, 22);
    put(out, name_size, 4);
    text_append(out, item->name, name_size);
    size_t start = out->length;
    put_contents(out, item, flags);

    bool is_wide = flags & ARCHIVE_ZIP64;
    text_append(directory, "PK\1\2", 4);
    put(directory, 0, 6);
    put(directory, flags & ARCHIVE_DEFLATED ? ZIP_DEFLATED : 0, 6);
    put(directory, libdeflate_crc32(0, item->bytes, item->size), 4);
    put(directory, is_wide ? UINT32_MAX : out->length - start, 4);
    put(directory, is_wide ? UINT32_MAX : item->size, 4);
    put(directory, name_size, 2);
    put(directory, is_wide ? 28 : 0, 12);
    put(directory, is_wide ? UINT32_MAX : header, 4);
    text_append(directory, item->name, name_size);
    if (!is_wide) return;
    put(directory, 1, 2);
    put(directory, 24, 2);
    put(directory, item->size, 8);
    put(directory, out->length - start, 8);
    put(directory, header, 8);
}

static void put_end64(text *out, size_t count, size_t start, size_t size) {
    text_append(out, "PK\6\6", 4);
    put(out, 44, 20);
    put(out, count, 8);
    put(out, count, 8);
    put(out, size, 8);
    put(out, start, 8);
    text_append(out, "PK\6\7", 4);
    put(out, 0, 4);
    put(out, start + size, 8);
    put(out, 1, 4);
}

text archive_write(heap *memory, const archive_item *items, size_t count, unsigned flags) {
    text out = text_make(memory), directory = text_make(memory);
    for (size_t i = 0; i < count; i++) put_item(&out, &directory, &items[i], flags);
    size_t start = out.length, size = directory.length;
    text_append(&out, text_string(&directory), size);
    text_free(&directory);

    bool is_wide = flags & ARCHIVE_ZIP64;
    if (is_wide) put_end64(&out, count, start, size);
    text_append(&out, "PK\5\6", 4);
    put(&out, 0, 4);
    put(&out, is_wide ? UINT16_MAX : count, 2);
    put(&out, is_wide ? UINT16_MAX : count, 2);
    put(&out, is_wide ? UINT32_MAX : size, 4);
    put(&out, is_wide ? UINT32_MAX : start, 4);
    put(&out, 0, 2);
    return out;
}
