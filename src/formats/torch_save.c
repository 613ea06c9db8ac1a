#include "formats/torch_save.h"

#include <string.h>

/* Each byte of a pickle can become a value of some fifty bytes. Real ones take about 100 bytes for a tensor. */
enum { MAX_PICKLE_BYTES = 64 << 20 };

/* The positions of _rebuild_tensor_v2's arguments, and of the items of a storage's persistent id. */
enum { TENSOR_STORAGE, TENSOR_OFFSET, TENSOR_SIZES, TENSOR_STRIDES, TENSOR_LAZY_FLAGS = 6 };
enum { STORAGE_CLASS = 1, STORAGE_KEY = 2 };

keel_status torch_save_open(const zip_archive *outer, const zip_entry *entry, torch_save *out, keel_error *err) {
    *out = (torch_save){0};
    zip_archive *archive = &out->archive;
    KEEL_TRY(zip_open_nested(outer, entry, archive, err));

    const char *first = archive->count > 0 ? archive->entries[0].name : "";
    const char *folder = region_printf(&archive->memory, "%.*s/", (int)strcspn(first, "/"), first);
    out->storage_folder = folder ? region_printf(&archive->memory, "%sdata/", folder) : NULL;
    if (!out->storage_folder) return error_no_memory(err, "a pickle");
    const zip_entry *pickled = zip_find(archive, folder, "data.pkl");
    if (!pickled) return error_set(err, KEEL_ERROR_FORMAT, "it has no data.pkl");
    if (pickled->size > MAX_PICKLE_BYTES) {
        return error_set(err, KEEL_ERROR_UNSUPPORTED, "its pickle is larger than %d MiB", MAX_PICKLE_BYTES >> 20);
    }

    char *bytes = NULL;
    KEEL_TRY(zip_read_new(archive, pickled, &bytes, err));
    keel_status status = pickle_parse(bytes, pickled->size, &archive->memory, &out->root, err);
    heap_free(archive->memory.heap, bytes);
    return status;
}

void torch_save_close(torch_save *saved) { zip_close(&saved->archive); }

static bool is_named(const pickle *value, pickle_kind kind, const char *name) {
    return pickle_is(value, kind) && strcmp(value->string, name) == 0;
}

/* The arguments of the _rebuild_tensor_v2 behind a plain tensor or parameter, or NULL. */
static const pickle *tensor_arguments(const pickle *value) {
    if (is_named(value, PICKLE_CALL, "torch._utils._rebuild_parameter") ||
        is_named(value, PICKLE_CALL, "torch._utils._rebuild_parameter_with_state")) {
        value = pickle_at(value->arguments, 0);
    }
    if (is_named(value, PICKLE_CALL, "torch._utils._rebuild_tensor_v2")) return value->arguments;

    /* A tensor with Python attributes is rebuilt from a function, a class and the function's arguments. */
    bool has_attributes = is_named(value, PICKLE_CALL, "torch._tensor._rebuild_from_type_v2") &&
                          is_named(pickle_at(value->arguments, 0), PICKLE_GLOBAL, "torch._utils._rebuild_tensor_v2") &&
                          is_named(pickle_at(value->arguments, 1), PICKLE_GLOBAL, "torch.Tensor");
    return has_attributes ? pickle_at(value->arguments, 2) : NULL;
}

static keel_dtype storage_dtype(const pickle *storage_class) {
    static const char *const classes[] = {
        [KEEL_BOOL] = "torch.BoolStorage",     [KEEL_UINT8] = "torch.ByteStorage",
        [KEEL_INT8] = "torch.CharStorage",     [KEEL_INT16] = "torch.ShortStorage",
        [KEEL_INT32] = "torch.IntStorage",     [KEEL_INT64] = "torch.LongStorage",
        [KEEL_FLOAT16] = "torch.HalfStorage",  [KEEL_BFLOAT16] = "torch.BFloat16Storage",
        [KEEL_FLOAT32] = "torch.FloatStorage", [KEEL_FLOAT64] = "torch.DoubleStorage",
    };
    for (keel_dtype dtype = KEEL_BOOL; dtype <= KEEL_FLOAT64; dtype++) {
        if (is_named(storage_class, PICKLE_GLOBAL, classes[dtype])) return dtype;
    }
    return KEEL_NO_DTYPE;
}

/* -1, which stored_tensor_check refuses, for anything but an integer. */
static int64_t size_of(const pickle *value) { return pickle_is(value, PICKLE_INT) ? value->i : -1; }

keel_status torch_save_tensor(const torch_save *saved, const pickle *value, stored_tensor *out, keel_error *err) {
    const pickle *arguments = tensor_arguments(value);
    const pickle *storage = pickle_at(arguments, TENSOR_STORAGE);
    const pickle *id = pickle_is(storage, PICKLE_PERSISTENT) ? storage->arguments : NULL;
    const pickle *sizes = pickle_at(arguments, TENSOR_SIZES);
    *out = (stored_tensor){
        .archive = &saved->archive,
        .dtype = storage_dtype(pickle_at(id, STORAGE_CLASS)),
        .offset = size_of(pickle_at(arguments, TENSOR_OFFSET)),
    };
    if (out->dtype == KEEL_NO_DTYPE || !sizes || sizes->count > KEEL_MAX_RANK ||
        pickle_at(pickle_at(arguments, TENSOR_LAZY_FLAGS), 0)) {
        return error_set(err, KEEL_ERROR_UNSUPPORTED, "it is not a plain tensor of a dtype and rank that Keel has");
    }

    const pickle *key = pickle_at(id, STORAGE_KEY);
    if (pickle_is(key, PICKLE_STRING)) out->entry = zip_find(&saved->archive, saved->storage_folder, key->string);
    if (!out->entry) return error_set(err, KEEL_ERROR_FORMAT, "its storage is missing");

    out->layout.shape.rank = (int)sizes->count;
    for (size_t axis = 0; axis < sizes->count; axis++) {
        out->layout.shape.dims[axis] = size_of(pickle_at(sizes, axis));
        out->layout.strides[axis] = size_of(pickle_at(pickle_at(arguments, TENSOR_STRIDES), axis));
    }
    return stored_tensor_check(out, err);
}
