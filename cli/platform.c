#if !defined(_WIN32) && !defined(_XOPEN_SOURCE)
#define _XOPEN_SOURCE 700
#endif

#include "platform.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/packages.h"

#ifdef _WIN32

#include <windows.h>

#include <fcntl.h>
#include <io.h>
#include <shellapi.h>
#include <sys/stat.h>

#include "base/windows/win32.h"

/* The caller frees the result. */
static char *narrow(const wchar_t *wide) {
    int length = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = calloc((size_t)length + 1, 1);
    if (text) WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, length, NULL, NULL);
    return text;
}

bool platform_utf8_arguments(int *argc, char ***argv) {
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), argc);
    *argv = wide ? calloc((size_t)*argc + 1, sizeof **argv) : NULL;
    bool is_whole = *argv != NULL;
    for (int i = 0; is_whole && i < *argc; i++) {
        (*argv)[i] = narrow(wide[i]);
        is_whole = (*argv)[i] != NULL;
    }
    LocalFree(wide);
    return is_whole;
}

bool platform_add_package_folders(void) {
    wchar_t wide[MAX_PATH];
    DWORD length = GetModuleFileNameW(NULL, wide, MAX_PATH);
    if (length == 0 || length == MAX_PATH) return true;
    char *command = narrow(wide);
    if (!command) return false;
    const char *name = strrchr(command, '\\');
    package_path folder;
    snprintf(folder.text, sizeof folder.text, "%.*s/../Lib/site-packages", name ? (int)(name - command) : 0, command);
    free(command);
    return packages_add_folder(folder.text);
}

bool platform_exists(const char *path) {
    wchar_t *wide = win32_full_path(path);
    bool exists = wide && GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES;
    free(wide);
    return exists;
}

bool platform_is_special(const char *path) { return _stricmp(path, "NUL") == 0 || strncmp(path, "\\\\.\\", 4) == 0; }

char *platform_resolve(const char *path) { return _strdup(path); }

FILE *platform_create(const char *path, bool must_be_new) {
    wchar_t *wide = win32_widen(path);
    int flags = _O_WRONLY | _O_BINARY | _O_CREAT | (must_be_new ? _O_EXCL : _O_TRUNC);
    int descriptor = wide ? _wopen(wide, flags, _S_IREAD | _S_IWRITE) : -1;
    free(wide);
    return descriptor < 0 ? NULL : _fdopen(descriptor, "wb");
}

bool platform_replace(const char *from, const char *to) {
    wchar_t *wide_from = win32_widen(from), *wide_to = win32_widen(to);
    bool is_moved = wide_from && wide_to && MoveFileExW(wide_from, wide_to, MOVEFILE_REPLACE_EXISTING);
    free(wide_from);
    free(wide_to);
    if (!is_moved) errno = EACCES;
    return is_moved;
}

void platform_remove(const char *path) {
    wchar_t *wide = win32_widen(path);
    if (wide) DeleteFileW(wide);
    free(wide);
}

#else

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-non-const-parameter): Windows writes to them. */
bool platform_utf8_arguments(int *argc, char ***argv) {
    (void)argc;
    (void)argv;
    return true;
}

bool platform_add_package_folders(void) {
    char *command = realpath("/proc/self/exe", NULL);
    const char *name = command ? strrchr(command, '/') : NULL;
    package_path pattern = {""};
    if (name)
        snprintf(pattern.text, sizeof pattern.text, "%.*s/../lib/python3.*/*-packages", (int)(name - command), command);
    free(command);
    glob_t found;
    if (glob(pattern.text, 0, NULL, &found) != 0) return true;
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < found.gl_pathc; i++) is_whole = packages_add_folder(found.gl_pathv[i]);
    globfree(&found);
    return is_whole;
}

bool platform_exists(const char *path) { return access(path, F_OK) == 0; }

bool platform_is_special(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

char *platform_resolve(const char *path) {
    char *resolved = realpath(path, NULL);
    return resolved ? resolved : strdup(path);
}

FILE *platform_create(const char *path, bool must_be_new) { return fopen(path, must_be_new ? "wbx" : "wb"); }

bool platform_replace(const char *from, const char *to) {
    struct stat old;
    /* Some file systems have no permissions to keep, which is no reason to fail. */
    if (stat(to, &old) == 0) (void)chmod(from, old.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO));
    return rename(from, to) == 0;
}

void platform_remove(const char *path) { (void)remove(path); }

#endif
