/* The Windows API, and what the files of this folder share. Safe from any thread. */
#ifndef KEEL_BASE_WINDOWS_WIN32_H
#define KEEL_BASE_WINDOWS_WIN32_H

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "base/error.h"

/* UTF-8 as UTF-16, for the caller to free. NULL, with the thread's last error set, if that fails. */
wchar_t *win32_widen(const char *text);

/* As win32_widen, but absolute, and spelled so that it may be longer than MAX_PATH. */
wchar_t *win32_full_path(const char *path);

/* Adds ": <the system's words for code>" to the message, and returns the record's status. */
keel_status win32_append_reason(keel_error *err, DWORD code);

#endif
