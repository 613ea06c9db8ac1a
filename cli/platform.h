/* What the command needs from the operating system, beyond the library. Paths are UTF-8. Failures set errno. */
#ifndef KEEL_CLI_PLATFORM_H
#define KEEL_CLI_PLATFORM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Replaces main's arguments with UTF-8 ones, which last until release_all. */
void platform_utf8_arguments(int *argc, char ***argv);

/* Adds the Python environment that the command is installed in to the folders that are searched for devices'
 * libraries. */
void platform_add_package_folders(void);

/* Nanoseconds on a clock that never goes back. */
int64_t platform_clock(void);

unsigned long platform_process_id(void);

bool platform_exists(const char *path);

/* Whether the path is something other than a regular file, such as /dev/null or a pipe. */
bool platform_is_special(const char *path);

/* The file that a write to `path` would reach, after links, or else `path`. It lasts until release_all. */
const char *platform_resolve(const char *path);

/* Opens for binary reading. NULL if the path is not a pipe that can be opened. */
FILE *platform_open_pipe(const char *path);

/* Opens for binary writing. With `must_be_new`, an existing file is a failure. */
FILE *platform_create(const char *path, bool must_be_new);

/* Puts `from` in the place of `to` in one step. If `to` exists, its permissions are kept. */
bool platform_replace(const char *from, const char *to);

void platform_remove(const char *path);

#endif
