#include "arrays/npy.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/dtype.h"
#include "base/heap.h"
#include "formats/crc32.h"

/* ---- One array ---- */

#define PREFIX_SIZE 10 /* the magic, the version and the header's length */
#define HEADER_ALIGNMENT 64

static void write_header(const keel_tensor *tensor, const npy_stream *stream) {
    const dtype_row *type = dtype_row_of(tensor->dtype == KEEL_BFLOAT16 ? KEEL_FLOAT32 : tensor->dtype);
    char header[512] = "\x93NUMPY\x01"; /* room for KEEL_MAX_RANK sizes of 19 digits, and the padding */
    size_t end = PREFIX_SIZE;
    end += (size_t)snprintf(header + end, sizeof header - end, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                            type->size == 1 ? '|' : '<', type->npy);
    for (int i = 0; i < tensor->rank; i++) {
        end += (size_t)snprintf(header + end, sizeof header - end, "%" PRId64 ", ", tensor->shape[i]);
    }
    end += (size_t)snprintf(header + end, sizeof header - end, ")}");

    size_t size = align_up(end + 1, HEADER_ALIGNMENT);
    memset(header + end, ' ', size - end);
    header[size - 1] = '\n';
    header[PREFIX_SIZE - 2] = (char)((size - PREFIX_SIZE) & 0xff);
    header[PREFIX_SIZE - 1] = (char)((size - PREFIX_SIZE) >> 8);
    stream->write(stream->context, header, size);
}

static void write_widened(const uint16_t *elements, size_t count, const npy_stream *stream) {
    float block[256];
    for (size_t done = 0; done < count; done += COUNT_OF(block)) {
        size_t n = min_size(count - done, COUNT_OF(block));
        for (size_t i = 0; i < n; i++) block[i] = bfloat16_to_float(elements[done + i]);
        stream->write(stream->context, block, n * sizeof(float));
    }
}

void npy_write(const keel_tensor *tensor, const npy_stream *stream) {
    size_t count = 1;
    for (int i = 0; i < tensor->rank; i++) count *= (size_t)tensor->shape[i];
    write_header(tensor, stream);
    if (tensor->dtype == KEEL_BFLOAT16) {
        write_widened(tensor->data, count, stream);
    } else if (count > 0) {
        stream->write(stream->context, tensor->data, count * keel_dtype_size(tensor->dtype));
    }
}

/* ---- Archives. Every size and offset is in its zip64 form, so that small and huge files take one path. ---- */

#define SUFFIX ".npy"
#define SUFFIX_LENGTH 4
#define ZIP64_VERSION 45
#define IN_ZIP64_FIELD UINT32_MAX

typedef struct archive_writer {
    const npy_stream *stream;
    uint64_t position;
} archive_writer;

typedef struct npz_entry {
    const char *name;
    uint64_t offset, size;
    uint32_t crc;
} npz_entry;

static void put_bytes(void *writer, const void *bytes, size_t size) {
    archive_writer *w = writer;
    w->stream->write(w->stream->context, bytes, size);
    w->position += size;
}

static void put(archive_writer *w, size_t width, uint64_t value) {
    unsigned char bytes[sizeof value];
    for (size_t i = 0; i < width; i++) bytes[i] = (unsigned char)(value >> (8 * i));
    put_bytes(w, bytes, width);
}

static void measure_bytes(void *measured, const void *bytes, size_t size) {
    npz_entry *e = measured;
    e->crc = crc32_extend(e->crc, bytes, size);
    e->size += size;
}

/* An entry's local header, or its record in the central directory, which adds a few fields. */
static void put_entry_header(archive_writer *w, const npz_entry *e, bool is_central) {
    size_t zip64_size = is_central ? 24 : 16;
    put(w, 4, is_central ? 0x02014b50 : 0x04034b50);
    if (is_central) put(w, 2, ZIP64_VERSION);
    put(w, 2, ZIP64_VERSION);
    put(w, 2, 0x800);      /* the name is UTF-8 */
    put(w, 2, 0);          /* stored */
    put(w, 4, 0x00210000); /* 1980-01-01, so that equal arrays make equal files */
    put(w, 4, e->crc);
    put(w, 4, IN_ZIP64_FIELD); /* the size as stored */
    put(w, 4, IN_ZIP64_FIELD); /* the size once read */
    put(w, 2, strlen(e->name) + SUFFIX_LENGTH);
    put(w, 2, 4 + zip64_size);
    if (is_central) {
        put(w, 4, 0);              /* no comment, and the first disk */
        put(w, 6, 0);              /* no attributes */
        put(w, 4, IN_ZIP64_FIELD); /* the offset */
    }
    put_bytes(w, e->name, strlen(e->name));
    put_bytes(w, SUFFIX, SUFFIX_LENGTH);
    put(w, 2, 1); /* the zip64 field */
    put(w, 2, zip64_size);
    put(w, 8, e->size);
    put(w, 8, e->size);
    if (is_central) put(w, 8, e->offset);
}

static void put_zip64_end(archive_writer *w, size_t count, uint64_t directory_offset) {
    uint64_t record_offset = w->position;
    put(w, 4, 0x06064b50);
    put(w, 8, 44); /* the size of the rest of this record */
    put(w, 2, ZIP64_VERSION);
    put(w, 2, ZIP64_VERSION);
    put(w, 8, 0); /* disk numbers */
    put(w, 8, count);
    put(w, 8, count);
    put(w, 8, record_offset - directory_offset);
    put(w, 8, directory_offset);

    put(w, 4, 0x07064b50);
    put(w, 4, 0); /* the record's disk */
    put(w, 8, record_offset);
    put(w, 4, 1); /* the number of disks */
}

static void put_end(archive_writer *w, size_t count, uint64_t directory_offset) {
    /* NumPy recognises an empty archive only if it starts with the plain end record. */
    if (count > 0) put_zip64_end(w, count, directory_offset);
    uint64_t field = count > 0 ? IN_ZIP64_FIELD : 0;
    put(w, 4, 0x06054b50);
    put(w, 4, 0);     /* disk numbers */
    put(w, 4, field); /* both counts */
    put(w, 4, field); /* the directory's size */
    put(w, 4, field); /* its offset */
    put(w, 2, 0);     /* no comment */
}

keel_status npy_write_archive(const npy_array *arrays, size_t count, const keel_allocator *allocator,
                              const npy_stream *stream, keel_error *err) {
    for (size_t i = 0; i < count; i++) {
        if (strlen(arrays[i].name) + SUFFIX_LENGTH <= UINT16_MAX) continue;
        return error_set(err, KEEL_ERROR_UNSUPPORTED, "the name of array %zu is too long for a zip archive", i);
    }
    heap memory;
    heap_init(&memory, allocator, 0);
    npz_entry *entries = heap_alloc_zeroed(&memory, count, sizeof *entries);
    if (!entries) return error_no_memory(err, "an archive");

    archive_writer w = {stream, 0};
    for (size_t i = 0; i < count; i++) {
        entries[i] = (npz_entry){.name = arrays[i].name, .offset = w.position};
        npy_write(&arrays[i].tensor, &(npy_stream){measure_bytes, &entries[i]});
        put_entry_header(&w, &entries[i], false);
        npy_write(&arrays[i].tensor, &(npy_stream){put_bytes, &w});
    }
    uint64_t directory_offset = w.position;
    for (size_t i = 0; i < count; i++) put_entry_header(&w, &entries[i], true);
    put_end(&w, count, directory_offset);
    heap_free(&memory, entries);
    return KEEL_OK;
}
