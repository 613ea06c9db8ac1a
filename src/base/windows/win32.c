#include "base/windows/win32.h"

#include <stdlib.h>
#include <string.h>

#define LONG_PATH_PREFIX L"\\\\?\\"
#define PREFIX_LENGTH (COUNT_OF(LONG_PATH_PREFIX) - 1)

static wchar_t *new_string(size_t length) {
    wchar_t *string = calloc(length + 1, sizeof *string);
    if (!string) SetLastError(ERROR_NOT_ENOUGH_MEMORY);
    return string;
}

wchar_t *win32_widen(const char *text) {
    int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
    wchar_t *wide = length > 0 ? new_string((size_t)length) : NULL;
    if (wide) MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, length);
    return wide;
}

wchar_t *win32_full_path(const char *path) {
    wchar_t *wide = win32_widen(path);
    DWORD room = wide ? GetFullPathNameW(wide, 0, NULL, NULL) : 0;
    wchar_t *full = room > 0 ? new_string(PREFIX_LENGTH + room) : NULL;
    DWORD length = full ? GetFullPathNameW(wide, room, full, NULL) : 0;
    DWORD code = GetLastError();
    free(wide);
    SetLastError(code);
    if (length >= MAX_PATH && length < room && full[1] == L':') {
        memmove(full + PREFIX_LENGTH, full, length * sizeof *full);
        memcpy(full, LONG_PATH_PREFIX, PREFIX_LENGTH * sizeof *full);
    }
    return full;
}

keel_status win32_append_reason(keel_error *err, DWORD code) {
    wchar_t wide[256];
    char reason[3 * COUNT_OF(wide)];
    DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    int length = (int)FormatMessageW(flags, NULL, code, 0, wide, COUNT_OF(wide), NULL);
    while (length > 0 && (wide[length - 1] == L' ' || wide[length - 1] == L'.')) length--;
    if (length > 0) length = WideCharToMultiByte(CP_UTF8, 0, wide, length, reason, sizeof reason, NULL, NULL);
    return length > 0 ? error_append(err, ": %.*s", length, reason) : error_append(err, ": error %lu", code);
}
