#include "base/packages.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/platform.h"

typedef struct folder_entry {
    _Atomic(struct folder_entry *) next;
    char path[];
} folder_entry;

static _Atomic(folder_entry *) folders;

bool packages_add_folder(const char *folder) {
    size_t bytes = strlen(folder) + 1;
    folder_entry *added = calloc(1, sizeof *added + bytes);
    if (!added) return false;
    memcpy(added->path, folder, bytes);
    _Atomic(folder_entry *) *link = &folders;
    for (folder_entry *next = NULL; !atomic_compare_exchange_strong(link, &next, added); next = NULL) {
        if (strcmp(next->path, folder) == 0) {
            free(added);
            break;
        }
        link = &next->next;
    }
    return true; // NOLINT(clang-analyzer-unix.Malloc): the exchange stored it
}

static bool find_in(const char *folder, size_t length, const char *relative, package_path *out) {
    if (length == 0 || length + strlen(relative) + 2 > sizeof out->text) return false;
    snprintf(out->text, sizeof out->text, "%.*s/%s", (int)length, folder, relative);
    intptr_t file;
    uint64_t size;
    keel_error ignored;
    if (platform_open(out->text, &file, &size, &ignored) != KEEL_OK) return false;
    platform_close(file);
    return true;
}

bool packages_find(const char *relative, package_path *out) {
    const char *list = getenv(PACKAGE_PATH_VARIABLE);
    while (list && *list) {
        size_t length = strcspn(list, PLATFORM_LIST_SEPARATOR);
        if (find_in(list, length, relative, out)) return true;
        list += length + (list[length] != '\0');
    }
    for (folder_entry *entry = atomic_load(&folders); entry; entry = atomic_load(&entry->next)) {
        if (find_in(entry->path, strlen(entry->path), relative, out)) return true;
    }
    return false;
}

bool packages_find_installed(const char *relative, package_path *out) {
    package_path own;
    if (!platform_own_file(own.text, sizeof own.text)) return false;
    char *slash;
    for (int level = 0; level < 3 && (slash = strrchr(own.text, '/')); level++) {
        slash[1] = '\0';
        if (find_in(own.text, max_size((size_t)(slash - own.text), 1), relative, out)) return true;
        slash[0] = '\0';
    }
    return false;
}
