#include "base/error.h"

#include <stdio.h>
#include <string.h>

static bool continues_character(char byte) { return ((unsigned char)byte & 0xc0u) == 0x80u; }

static void append_va(keel_error *err, const char *format, va_list args) {
    size_t used = strlen(err->message);
    size_t room = sizeof err->message - used;
    int length = vsnprintf(err->message + used, room, format, args);
    if (length < 0) {
        err->message[used] = '\0';
    } else if ((size_t)length >= room) {
        size_t cut = sizeof err->message - sizeof "...";
        while (cut > 0 && continues_character(err->message[cut])) cut--;
        memcpy(err->message + cut, "...", sizeof "...");
    }
}

/* Builds the new record aside, because an argument may be the old message. */
keel_status error_set_va(keel_error *err, keel_status status, const char *format, va_list args) {
    keel_error fresh = {.status = status};
    append_va(&fresh, format, args);
    *err = fresh;
    return status;
}

keel_status error_set(keel_error *err, keel_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_set_va(err, status, format, args);
    va_end(args);
    return status;
}

keel_status error_context(keel_error *err, const char *format, ...) {
    keel_error fresh = {.status = err->status};
    va_list args;
    va_start(args, format);
    append_va(&fresh, format, args);
    va_end(args);
    error_append(&fresh, ": %s", err->message);
    *err = fresh;
    return err->status;
}

keel_status error_append(keel_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    append_va(err, format, args);
    va_end(args);
    return err->status;
}

keel_status error_no_memory(keel_error *err, const char *what) {
    return error_set(err, KEEL_ERROR_MEMORY, "out of memory for %s", what);
}
