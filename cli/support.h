/* Errors and memory, for a program that does one job and exits. `allocate` and the functions built on it are for one
 * thread at a time. */
#ifndef KEEL_CLI_SUPPORT_H
#define KEEL_CLI_SUPPORT_H

#include <stdbool.h>

#include "keel.h"

#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the calling function if `expression` gives a status other than KEEL_OK. */
#define TRY(expression)                     \
    do {                                    \
        keel_status tried = (expression);   \
        if (tried != KEEL_OK) return tried; \
    } while (0)

#ifdef __MINGW32__
#define TAKES_FORMAT(index) __attribute__((format(gnu_printf, index, (index) + 1)))
#else
#define TAKES_FORMAT(index) __attribute__((format(printf, index, (index) + 1)))
#endif

/* Fills in `err`, and returns `status`. An argument may be the old message. */
TAKES_FORMAT(3) keel_status fail(keel_error *err, keel_status status, const char *format, ...);

/* Returns `pointer`. If that is NULL, it reports that memory ran out and ends the process with status 1. */
void *or_exit(void *pointer);

/* `count` zeroed items, which last until release_all. They are aligned as Keel's own tensors are, so that timings do
 * not depend on where an input happened to land. It exits as or_exit does. */
void *allocate(size_t count, size_t item_size);
#define ALLOCATE(type, count) ((type *)allocate((count), sizeof(type)))

/* Returns an array that holds the `count` items of `items`, and has room for one more. `items` is NULL at first. */
void *make_room(void *items, size_t count, size_t item_size);

TAKES_FORMAT(1) char *allocate_text(const char *format, ...);

/* A dense, writable copy. */
keel_tensor allocate_copy(const keel_tensor *tensor);

void release_all(void);

#endif
