/* The memory behind a lazy buffer: plain bytes on the CPU, and a resident on an accelerator, where it stays between
 * syncs. Either is what a run takes as an input or output. One thread at a time for a session. */
#ifndef KEEL_LAZY_CONTENTS_H
#define KEEL_LAZY_CONTENTS_H

#include "lazy/plans.h"

/* Allocates contents for a run to write. Returns NULL if memory runs out. */
KEEL_MUST_CHECK void *contents_create(lazy_plans *plans, size_t bytes);

/* As contents_create, with host memory at `*host` for the caller to fill. */
KEEL_MUST_CHECK void *contents_create_on_host(lazy_plans *plans, size_t bytes, void **host);

/* Gives the bytes in host memory, until the contents are next written. */
KEEL_MUST_CHECK keel_status contents_read(const lazy_plans *plans, void *contents, const void **host, keel_error *err);

/* Fails with the cause if the accelerator is known to have lost them. NULL is ignored. */
KEEL_MUST_CHECK keel_status contents_check(const lazy_plans *plans, const void *contents, keel_error *err);

/* NULL is ignored. */
void contents_free(const lazy_plans *plans, void *contents);

#endif
