#include "stored_outputs.h"

#include <string.h>

#include "arrays/npy.h"

/* `bytes` has room for `length`. */
static keel_status decode_base64(const char *text, size_t length, unsigned char *bytes, size_t *size, keel_error *err) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    *size = 0;
    unsigned pending = 0, pending_bits = 0;
    for (size_t i = 0; i < length && text[i] != '='; i++) {
        const char *digit = memchr(digits, text[i], sizeof digits - 1);
        if (!digit) return fail(err, KEEL_ERROR_FORMAT, "expected base64 at byte %zu", i);
        pending = pending << 6 | (unsigned)(digit - digits);
        pending_bits += 6;
        if (pending_bits < 8) continue;
        pending_bits -= 8;
        bytes[(*size)++] = (unsigned char)(pending >> pending_bits);
    }
    return KEEL_OK;
}

static keel_status decode_tensors(const char *text, size_t length, size_t expected_count, keel_tensor **out,
                                  keel_error *err) {
    unsigned char *archive = ALLOCATE(unsigned char, length);
    size_t size;
    npy_file *file;
    TRY(decode_base64(text, length, archive, &size, err));
    TRY(npy_read(archive, size, NULL, NULL, &file, err));
    size_t count = file->count;
    *out = ALLOCATE(keel_tensor, count);
    for (size_t i = 0; i < count; i++) (*out)[i] = allocate_copy(&file->arrays[i].tensor);
    npy_free(file);
    if (count == expected_count) return KEEL_OK;
    return fail(err, KEEL_ERROR_FORMAT, "expected %zu arrays, but it has %zu", expected_count, count);
}

keel_status stored_outputs_read(const keel_model *model, const keel_method *method, keel_tensor **out,
                                keel_error *err) {
    *out = NULL;
    const char *name = strcmp(method->name, "forward") == 0 ? "keel_outputs.npz.base64"
                                                            : allocate_text("keel_outputs.%s.npz.base64", method->name);
    size_t length;
    const char *text = keel_model_extra_file(model, name, &length);
    if (!text || decode_tensors(text, length, method->output_count, out, err) == KEEL_OK) return KEEL_OK;
    return fail(err, err->status, "the extra file %s: %s", name, err->message);
}
