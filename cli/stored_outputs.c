#include "stored_outputs.h"

#include <string.h>

#include "formats/npy.h"
#include "tensors.h"

#define FILE_NAME "keel_outputs.npz.base64"

static keel_status decode_base64(const char *text, size_t length, region *memory, source *out, keel_error *err) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    unsigned char *bytes = region_alloc(memory, length, 1);
    if (!bytes) return error_no_memory(err, "the stored outputs");

    size_t size = 0;
    unsigned pending = 0, pending_bits = 0;
    for (size_t i = 0; i < length && text[i] != '='; i++) {
        const char *digit = memchr(digits, text[i], sizeof digits - 1);
        if (!digit) return error_set(err, KEEL_ERROR_FORMAT, "expected base64 at byte %zu", i);
        pending = pending << 6 | (unsigned)(digit - digits);
        pending_bits += 6;
        if (pending_bits < 8) continue;
        pending_bits -= 8;
        bytes[size++] = (unsigned char)(pending >> pending_bits);
    }
    *out = source_from_memory(bytes, size);
    return KEEL_OK;
}

static keel_status decode_tensors(const char *text, size_t length, size_t expected_count, region *memory,
                                  keel_tensor **out, keel_error *err) {
    source archive;
    npy_array *arrays;
    size_t count;
    KEEL_TRY(decode_base64(text, length, memory, &archive, err));
    KEEL_TRY(npy_read(&archive, NULL, memory, &arrays, &count, err));
    if (count != expected_count) {
        return error_set(err, KEEL_ERROR_FORMAT, "expected %zu arrays, but it has %zu", expected_count, count);
    }
    *out = REGION_NEW(memory, keel_tensor, count);
    if (!*out) return error_no_memory(err, "the stored outputs");
    for (size_t i = 0; i < count; i++) KEEL_TRY(copy_dense(&arrays[i].tensor, memory, &(*out)[i], err));
    return KEEL_OK;
}

keel_status stored_outputs_read(const keel_model *model, region *memory, keel_tensor **out, keel_error *err) {
    *out = NULL;
    size_t length;
    const char *text = keel_model_extra_file(model, FILE_NAME, &length);
    if (!text || decode_tensors(text, length, keel_model_output_count(model), memory, out, err) == KEEL_OK) {
        return KEEL_OK;
    }
    return error_context(err, "the extra file " FILE_NAME);
}
