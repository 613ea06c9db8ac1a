/* Libraries that are loaded at run time, such as a device's driver. Safe from any thread. */
#ifndef KEEL_BASE_SHARED_LIBRARY_H
#define KEEL_BASE_SHARED_LIBRARY_H

#include "base/error.h"

typedef struct shared_library shared_library;

/* Cast it to the function's real type before calling it. */
typedef void (*shared_function)(void);

typedef enum library_lifetime {
    LIBRARY_UNTIL_CLOSED,
    LIBRARY_UNTIL_EXIT /* never unloaded, even if closed: for one that leaves threads or exit handlers behind */
} library_lifetime;

/* Opens a library by its UTF-8 path, or by a bare file name that the system searches for. Its symbols stay private,
 * and the caller's floating-point mode survives its constructors. On failure `*library` is NULL, and
 * KEEL_ERROR_DEVICE gives the name and the system's reason. */
KEEL_MUST_CHECK keel_status shared_library_open(const char *name, library_lifetime lifetime, shared_library **library,
                                                keel_error *err);

/* A function of the library, valid until it is unloaded, or NULL if it has none of that name. */
shared_function shared_library_find(shared_library *library, const char *symbol);

/* NULL is ignored. */
void shared_library_close(shared_library *library);

#endif
