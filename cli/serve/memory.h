/* One budget of memory for all the models, with their runners, plans and outputs. Safe from any thread. */
#ifndef KEEL_CLI_SERVE_MEMORY_H
#define KEEL_CLI_SERVE_MEMORY_H

#include "keel.h"

/* It has no limit at first. */
extern const keel_allocator counted_allocator;

/* Sets its limit to what it has given out, and so many bytes more. */
void memory_allow_more(size_t bytes);

#endif
