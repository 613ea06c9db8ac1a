/* Finds the libraries that Python packages carry, such as a PJRT plugin or cuDNN. Safe from any thread. */
#ifndef KEEL_BASE_PACKAGES_H
#define KEEL_BASE_PACKAGES_H

#include "base/error.h"

/* Folders such as site-packages, separated as in PATH. They are searched first. */
#define PACKAGE_PATH_VARIABLE "KEEL_PACKAGE_PATH"

typedef struct package_path {
    char text[4096];
} package_path;

/* Adds a folder to the end of the search, unless it is there already. The path is copied, and kept until the process
 * ends. Returns false if memory runs out. */
KEEL_MUST_CHECK bool packages_add_folder(const char *folder);

/* Whether one of the folders has the file at `relative`, and its path if so. */
bool packages_find(const char *relative, package_path *out);

/* As packages_find, for a file that is installed with Keel. It looks in the folder of the library's own file, and in
 * the two folders above that. */
bool packages_find_installed(const char *relative, package_path *out);

#endif
