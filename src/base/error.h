/* Filling in a keel_error. Below the public API `err` is never NULL. Nothing here allocates or can fail. */
#ifndef KEEL_BASE_ERROR_H
#define KEEL_BASE_ERROR_H

#include <stdarg.h>

#include "base/macros.h"
#include "keel.h"

/* Returns from the calling function if `expression` gives a status other than KEEL_OK. */
#define KEEL_TRY(expression)                              \
    do {                                                  \
        keel_status tried_status = (expression);          \
        if (tried_status != KEEL_OK) return tried_status; \
    } while (0)

/* Sets the status and the message, and returns the status. A message that is too long ends in "...", cut between UTF-8
 * characters. Floats depend on the locale in printf: format them with number_format. */
KEEL_PRINTF(3) keel_status error_set(keel_error *err, keel_status status, const char *format, ...);
keel_status error_set_va(keel_error *err, keel_status status, const char *format, va_list args);

/* Puts "<context>: " before the message, and returns the record's status. */
KEEL_PRINTF(2) keel_status error_context(keel_error *err, const char *format, ...);

/* Adds to the end of the message, and returns the record's status. */
KEEL_PRINTF(2) keel_status error_append(keel_error *err, const char *format, ...);

/* KEEL_ERROR_MEMORY, with the message "out of memory for <what>". */
keel_status error_no_memory(keel_error *err, const char *what);

#endif
