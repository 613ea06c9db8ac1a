#include "base/shared_library.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/windows/win32.h"

/* A library that is named by its path finds those that it needs beside itself. */
static HMODULE load(const char *name, DWORD *code) {
    bool is_path = strpbrk(name, "/\\") != NULL;
    wchar_t *wide = is_path ? win32_full_path(name) : win32_widen(name);
    HMODULE module = wide ? LoadLibraryExW(wide, NULL, is_path ? LOAD_WITH_ALTERED_SEARCH_PATH : 0) : NULL;
    *code = GetLastError();
    free(wide);
    return module;
}

keel_status shared_library_open(const char *name, library_lifetime lifetime, shared_library **library,
                                keel_error *err) {
    *library = NULL;
    if (!*name) return error_set(err, KEEL_ERROR_DEVICE, "cannot load a library that has no name");

    /* In the default mode, a damaged library opens a dialog and waits for a click. */
    DWORD hosts_error_mode, code;
    float_mode host;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &hosts_error_mode);
    float_mode_enter(&host);
    HMODULE module = load(name, &code);
    float_mode_leave(&host);
    SetThreadErrorMode(hosts_error_mode, NULL);
    if (!module) {
        error_set(err, KEEL_ERROR_DEVICE, "cannot load '%s'", name);
        return win32_append_reason(err, code);
    }
    if (lifetime == LIBRARY_UNTIL_EXIT) {
        HMODULE same;
        GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (LPCWSTR)module,
                           &same);
    }
    *library = (shared_library *)module;
    return KEEL_OK;
}

shared_function shared_library_find(shared_library *library, const char *symbol) {
    return (shared_function)GetProcAddress((HMODULE)library, symbol);
}

void shared_library_close(shared_library *library) {
    if (library) FreeLibrary((HMODULE)library);
}
