#include "arrays/npy.h"

#include <string.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/little_endian.h"
#include "formats/zip.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_SIZE 6

typedef struct npy_header {
    char descr[32]; /* such as "<f4": the byte order, the kind and the width */
    bool is_fortran;
    tensor_shape shape;
} npy_header;

/* ---- The header, which is a Python dict ---- */

typedef struct npy_cursor {
    const char *next, *end;
} npy_cursor;

/* Skips white space, and then `token` if it comes next. */
static bool take(npy_cursor *c, const char *token) {
    while (c->next < c->end && (*c->next == ' ' || *c->next == '\t' || *c->next == '\n')) c->next++;
    size_t length = strlen(token);
    if ((size_t)(c->end - c->next) < length || memcmp(c->next, token, length) != 0) return false;
    c->next += length;
    return true;
}

static bool take_string(npy_cursor *c, char *out, size_t capacity) {
    if (!take(c, "'") && !take(c, "\"")) return false;
    const char *close = memchr(c->next, c->next[-1], (size_t)(c->end - c->next));
    if (!close || (size_t)(close - c->next) >= capacity) return false;
    memcpy(out, c->next, (size_t)(close - c->next));
    out[close - c->next] = '\0';
    c->next = close + 1;
    return true;
}

static bool take_size(npy_cursor *c, int64_t *out) {
    take(c, "");
    const char *start = c->next;
    for (*out = 0; c->next < c->end && *c->next >= '0' && *c->next <= '9'; c->next++) {
        if (!checked_mul(*out, 10, out) || !checked_add(*out, *c->next - '0', out)) return false;
    }
    if (c->next == start) return false;
    take(c, "L"); /* as Python 2 wrote it */
    return true;
}

static bool take_shape(npy_cursor *c, tensor_shape *out) {
    if (!take(c, "(")) return false;
    for (out->rank = 0; !take(c, ")"); out->rank++) {
        if (out->rank == KEEL_MAX_RANK || !take_size(c, &out->dims[out->rank])) return false;
        take(c, ",");
    }
    return shape_is_valid(out);
}

static keel_status parse_header(npy_cursor c, npy_header *out, keel_error *err) {
    bool has_descr = false, has_order = false, has_shape = false;
    bool is_valid = take(&c, "{");
    while (is_valid && !take(&c, "}")) {
        char key[16] = "";
        if (!take_string(&c, key, sizeof key) || !take(&c, ":")) {
            is_valid = false;
        } else if (strcmp(key, "descr") == 0) {
            if (take(&c, "[")) return error_set(err, KEEL_ERROR_UNSUPPORTED, "expected numbers, but it holds records");
            is_valid = has_descr = take_string(&c, out->descr, sizeof out->descr);
        } else if (strcmp(key, "fortran_order") == 0) {
            out->is_fortran = take(&c, "True");
            is_valid = has_order = out->is_fortran || take(&c, "False");
        } else {
            is_valid = has_shape = strcmp(key, "shape") == 0 && take_shape(&c, &out->shape);
        }
        take(&c, ",");
    }
    if (is_valid && has_descr && has_order && has_shape) return KEEL_OK;
    return error_set(err, KEEL_ERROR_FORMAT, "the .npy header is damaged, or has more than %d dimensions",
                     KEEL_MAX_RANK);
}

/* Finds the header's text. The elements follow it. */
static keel_status find_header(const unsigned char *bytes, size_t size, npy_cursor *out, keel_error *err) {
    if (size < MAGIC_SIZE + 2 || memcmp(bytes, MAGIC, MAGIC_SIZE) != 0) {
        return error_set(err, KEEL_ERROR_FORMAT, "expected a file from numpy.save or numpy.savez");
    }
    int version = bytes[MAGIC_SIZE];
    if (version < 1 || version > 3) {
        return error_set(err, KEEL_ERROR_UNSUPPORTED, "expected .npy version 1, 2 or 3, but it is %d", version);
    }
    size_t width = version == 1 ? 2 : 4, start = MAGIC_SIZE + 2 + width;
    size_t length = start <= size ? (size_t)load_little_endian(bytes + MAGIC_SIZE + 2, width) : 0;
    if (start > size || length > size - start) return error_set(err, KEEL_ERROR_FORMAT, "the .npy header is cut short");
    *out = (npy_cursor){(const char *)bytes + start, (const char *)bytes + start + length};
    return KEEL_OK;
}

/* ---- The elements ---- */

static keel_dtype find_dtype(const char *descr) {
    if (descr[0] != '\0' && strchr("<>|=", descr[0])) descr++;
    FOR_EACH_DTYPE (dtype) {
        if (strcmp(descr, dtype_row_of(dtype)->npy) == 0) return dtype;
    }
    return KEEL_NO_DTYPE;
}

/* Like the rest of Keel, this takes the host to be little-endian. */
static void copy_elements(unsigned char *to, const unsigned char *from, size_t count, keel_dtype dtype,
                          bool is_big_endian) {
    size_t width = keel_dtype_size(dtype_real(dtype));
    if (dtype_is_complex(dtype)) count *= 2;
    for (size_t i = 0; i < count; i++, to += width, from += width) {
        for (size_t b = 0; b < width; b++) to[b] = from[is_big_endian ? width - 1 - b : b];
        if (dtype == KEEL_BOOL) to[0] = to[0] != 0;
    }
}

static const int64_t *fortran_strides(const tensor_shape *shape, region *memory) {
    int64_t *strides = REGION_NEW(memory, int64_t, (size_t)shape->rank);
    for (int i = 0; strides && i < shape->rank; i++) strides[i] = shape_count_range(shape, 0, i);
    return strides;
}

static keel_status parse_array(const unsigned char *bytes, size_t size, region *memory, keel_tensor *out,
                               keel_error *err) {
    npy_cursor dict = {(const char *)bytes, (const char *)bytes};
    npy_header h = {0};
    KEEL_TRY(find_header(bytes, size, &dict, err));
    KEEL_TRY(parse_header(dict, &h, err));
    keel_dtype dtype = find_dtype(h.descr);
    if (dtype == KEEL_NO_DTYPE) {
        return error_set(err, KEEL_ERROR_UNSUPPORTED, "expected bools, integers or floats, but the dtype is '%s'",
                         h.descr);
    }

    const unsigned char *elements = (const unsigned char *)dict.end;
    size_t available = size - (size_t)(elements - bytes);
    if ((uint64_t)shape_count(&h.shape) > available / keel_dtype_size(dtype)) {
        return error_set(err, KEEL_ERROR_FORMAT, "the array is cut short: %zu bytes cannot hold '%s' of shape %s",
                         available, h.descr, shape_format(&h.shape).text);
    }
    size_t count = (size_t)shape_count(&h.shape);
    *out = (keel_tensor){.data = region_alloc(memory, count, keel_dtype_size(dtype)),
                         .dtype = dtype,
                         .rank = h.shape.rank,
                         .strides = h.is_fortran ? fortran_strides(&h.shape, memory) : NULL};
    if (!out->data || (h.is_fortran && !out->strides)) return error_no_memory(err, "an array");
    memcpy(out->shape, h.shape.dims, sizeof out->shape);
    copy_elements(out->data, elements, count, dtype, h.descr[0] == '>');
    return KEEL_OK;
}

/* ---- Files ---- */

static keel_status read_single(const source *file, region *memory, npy_array *out, keel_error *err) {
    size_t size = (size_t)file->size;
    unsigned char *bytes = size == file->size ? heap_alloc(memory->heap, size) : NULL;
    if (!bytes) return error_no_memory(err, "an array");
    keel_status status = source_read(file, 0, bytes, size, err);
    if (status == KEEL_OK) status = parse_array(bytes, size, memory, &out->tensor, err);
    heap_free(memory->heap, bytes);
    return status;
}

static size_t name_length(const zip_entry *entry) {
    size_t length = strlen(entry->name);
    return length >= 4 && strcmp(entry->name + length - 4, ".npy") == 0 ? length - 4 : length;
}

static keel_status read_entry(const zip_archive *archive, const zip_entry *entry, region *memory, npy_array *out,
                              keel_error *err) {
    out->name = region_string(memory, entry->name, name_length(entry));
    if (!out->name) return error_no_memory(err, "an array");

    char *bytes;
    KEEL_TRY(zip_read_new(archive, entry, &bytes, err));
    keel_status status = parse_array((const unsigned char *)bytes, entry->size, memory, &out->tensor, err);
    heap_free(memory->heap, bytes);
    return status == KEEL_OK ? KEEL_OK : error_context(err, "%s", entry->name);
}

static keel_status find_entry(const zip_archive *archive, const char *name, const zip_entry **out, keel_error *err) {
    for (size_t i = 0; i < archive->count; i++) {
        *out = &archive->entries[i];
        if (archive->count == 1 || span_equals((*out)->name, name_length(*out), name)) return KEEL_OK;
    }
    return error_set(err, KEEL_ERROR_INPUT, "none of its %zu arrays is named '%s'", archive->count, name);
}

static keel_status read_entries(const zip_archive *archive, const char *name, region *memory, npy_array **out,
                                size_t *count, keel_error *err) {
    const zip_entry *first = archive->entries;
    if (name) KEEL_TRY(find_entry(archive, name, &first, err));
    *count = name ? 1 : archive->count;
    *out = REGION_NEW(memory, npy_array, *count);
    if (!*out) return error_no_memory(err, "an archive");
    for (size_t i = 0; i < *count; i++) KEEL_TRY(read_entry(archive, &first[i], memory, &(*out)[i], err));
    return KEEL_OK;
}

static keel_status read_archive(const source *file, const char *name, region *memory, npy_array **out, size_t *count,
                                keel_error *err) {
    zip_archive archive;
    KEEL_TRY(zip_open(file, memory->heap, &archive, err));
    keel_status status = read_entries(&archive, name, memory, out, count, err);
    zip_close(&archive);
    return status;
}

static keel_status read_arrays(const source *file, const char *name, region *memory, npy_array **out, size_t *count,
                               keel_error *err) {
    char start[2] = "";
    if (file->size >= sizeof start) KEEL_TRY(source_read(file, 0, start, sizeof start, err));
    if (start[0] == 'P' && start[1] == 'K') return read_archive(file, name, memory, out, count, err);

    *count = 1;
    *out = REGION_NEW(memory, npy_array, 1);
    return *out ? read_single(file, memory, *out, err) : error_no_memory(err, "an array");
}

typedef struct owned_file {
    heap heap;
    region memory;
    npy_file file;
} owned_file;

static void free_owned(owned_file *owned) {
    region_free(&owned->memory);
    heap_free(&owned->heap, owned);
}

void npy_free(npy_file *file) {
    if (file) free_owned((owned_file *)((char *)file - offsetof(owned_file, file)));
}

static keel_status read_source(const source *file, const char *name, const keel_allocator *allocator, npy_file **out,
                               keel_error *err) {
    owned_file *owned = heap_create_holder(allocator, 0, sizeof *owned);
    if (!owned) return error_no_memory(err, "an array");
    owned->memory = region_make(&owned->heap);
    npy_array *arrays = NULL;
    keel_status status = read_arrays(file, name, &owned->memory, &arrays, &owned->file.count, err);
    owned->file.arrays = arrays;
    if (status == KEEL_OK) {
        *out = &owned->file;
    } else {
        free_owned(owned);
    }
    return status;
}

keel_status npy_read(const void *bytes, size_t size, const char *name, const keel_allocator *allocator, npy_file **out,
                     keel_error *err) {
    *out = NULL;
    source file = source_from_memory(bytes, size);
    return read_source(&file, name, allocator, out, err);
}

keel_status npy_read_path(const char *path, const char *name, npy_file **out, keel_error *err) {
    *out = NULL;
    heap memory;
    heap_init(&memory, NULL, 0);
    source file;
    KEEL_TRY(source_open(path, &memory, &file, err));
    keel_status status = read_source(&file, name, NULL, out, err);
    source_close(&file);
    return status == KEEL_OK ? KEEL_OK : error_context(err, "%s", path);
}
