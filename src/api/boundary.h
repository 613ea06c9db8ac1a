/* What every public function does with its arguments on the way in, and with its error on the way out.
 * Safe from any thread. */
#ifndef KEEL_API_BOUNDARY_H
#define KEEL_API_BOUNDARY_H

#include "base/error.h"

/* Fails with KEEL_ERROR_USAGE, naming the argument, if `pointer` is NULL. */
static inline keel_status boundary_require(const void *pointer, const char *name, keel_error *err) {
    if (pointer) return KEEL_OK;
    error_set(err, KEEL_ERROR_USAGE, "`%s` is NULL", name);
    return KEEL_ERROR_USAGE;
}

/* The same, but an array of no items may be NULL. */
static inline keel_status boundary_require_array(const void *items, size_t count, const char *name, keel_error *err) {
    return count == 0 ? KEEL_OK : boundary_require(items, name, err);
}

/* Copies a caller's struct that starts with its size, or NULL, into this version's struct of `size` bytes at `whole`.
 * Fields that an older caller lacks become zero. Fields of a newer caller that this version lacks must be zero. */
KEEL_MUST_CHECK keel_status boundary_read_options(const void *given, void *whole, size_t size, keel_error *err);

/* The reverse, for a struct that Keel fills in: a newer caller's further fields become zero. `name` is for errors. */
KEEL_MUST_CHECK keel_status boundary_write_sized(void *given, const void *whole, size_t size, const char *name,
                                                 keel_error *err);

/* Returns `status`, and after a failure copies `err` to the caller's record, which may be NULL. Inner layers get a
 * separate record, because they may write to it and then recover. */
static inline keel_status boundary_report(keel_status status, const keel_error *err, keel_error *callers) {
    if (status != KEEL_OK && callers) *callers = *err;
    return status;
}

#endif
