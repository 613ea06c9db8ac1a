#if !defined(_WIN32) && !defined(_XOPEN_SOURCE)
#define _XOPEN_SOURCE 700
#endif

#include "platform.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

#define PACKAGE_PATH "KEEL_PACKAGE_PATH"

/* The library's list of folders, with one more at its end. */
static const char *with_package_folder(const char *folder, const char *separator) {
    const char *list = getenv(PACKAGE_PATH);
    return list ? allocate_text("%s%s%s", list, separator, folder) : folder;
}

#ifdef _WIN32

#include <windows.h>

#include <fcntl.h>
#include <io.h>
#include <shellapi.h>
#include <sys/stat.h>

static char *narrow(const wchar_t *wide) {
    int length = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = ALLOCATE(char, (size_t)length + 1);
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, length, NULL, NULL);
    return text;
}

static wchar_t *widen(const char *text) {
    int length = MultiByteToWideChar(CP_UTF8, 0, text, -1, NULL, 0);
    wchar_t *wide = ALLOCATE(wchar_t, (size_t)length + 1);
    MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, length);
    return wide;
}

void platform_utf8_arguments(int *argc, char ***argv) {
    wchar_t **wide = or_exit(CommandLineToArgvW(GetCommandLineW(), argc));
    *argv = ALLOCATE(char *, (size_t)*argc + 1);
    for (int i = 0; i < *argc; i++) (*argv)[i] = narrow(wide[i]);
    LocalFree(wide);
}

void platform_add_package_folders(void) {
    wchar_t wide[MAX_PATH];
    DWORD length = GetModuleFileNameW(NULL, wide, MAX_PATH);
    if (length == 0 || length == MAX_PATH) return;
    const char *command = narrow(wide), *name = strrchr(command, '\\');
    const char *folder = allocate_text("%.*s/../Lib/site-packages", name ? (int)(name - command) : 0, command);
    _putenv_s(PACKAGE_PATH, with_package_folder(folder, ";"));
}

int64_t platform_clock(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (int64_t)((double)ticks.QuadPart * 1e9 / (double)frequency.QuadPart);
}

unsigned long platform_process_id(void) { return GetCurrentProcessId(); }

bool platform_exists(const char *path) { return GetFileAttributesW(widen(path)) != INVALID_FILE_ATTRIBUTES; }

bool platform_is_special(const char *path) { return _stricmp(path, "NUL") == 0 || strncmp(path, "\\\\.\\", 4) == 0; }

const char *platform_resolve(const char *path) { return path; }

FILE *platform_open_pipe(const char *path) {
    return _strnicmp(path, "\\\\.\\pipe\\", 9) == 0 ? _wfopen(widen(path), L"rb") : NULL;
}

FILE *platform_create(const char *path, bool must_be_new) {
    int flags = _O_WRONLY | _O_BINARY | _O_CREAT | (must_be_new ? _O_EXCL : _O_TRUNC);
    int descriptor = _wopen(widen(path), flags, _S_IREAD | _S_IWRITE);
    return descriptor < 0 ? NULL : _fdopen(descriptor, "wb");
}

bool platform_replace(const char *from, const char *to) {
    bool is_moved = MoveFileExW(widen(from), widen(to), MOVEFILE_REPLACE_EXISTING);
    if (!is_moved) errno = EACCES;
    return is_moved;
}

void platform_remove(const char *path) { DeleteFileW(widen(path)); }

#else

#include <glob.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-non-const-parameter): Windows writes to them. */
void platform_utf8_arguments(int *argc, char ***argv) {
    (void)argc;
    (void)argv;
}

void platform_add_package_folders(void) {
    const char *command = platform_resolve("/proc/self/exe");
    int folder_length = (int)(strrchr(command, '/') - command);
    glob_t found;
    if (glob(allocate_text("%.*s/../lib/python3.*/*-packages", folder_length, command), 0, NULL, &found) != 0) return;
    for (size_t i = 0; i < found.gl_pathc; i++) setenv(PACKAGE_PATH, with_package_folder(found.gl_pathv[i], ":"), 1);
    globfree(&found);
}

int64_t platform_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

unsigned long platform_process_id(void) { return (unsigned long)getpid(); }

bool platform_exists(const char *path) { return access(path, F_OK) == 0; }

bool platform_is_special(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

const char *platform_resolve(const char *path) {
    char *resolved = realpath(path, NULL);
    const char *kept = resolved ? allocate_text("%s", resolved) : path;
    free(resolved);
    return kept;
}

FILE *platform_open_pipe(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISFIFO(status.st_mode) ? fopen(path, "rb") : NULL;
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
