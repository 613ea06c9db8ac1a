/* The server's two budgets of memory. Safe from any thread. */
#ifndef KEEL_CLI_SERVE_MEMORY_H
#define KEEL_CLI_SERVE_MEMORY_H

#include "../support.h"

/* The allocator of all the models, with their runners, plans and outputs. It has no limit at first. */
extern const keel_allocator counted_allocator;

/* Sets the limit of counted_allocator to what it has given out so far, plus `bytes`. */
void memory_allow_more(size_t bytes);

/* The second budget covers the bodies, tensors and replies of requests. This changes one holder's share to `bytes`, and
 * says whether the budget allows that. A small share is always allowed, so that a health check gets through. */
bool memory_hold(size_t *share, size_t bytes, size_t body_limit);

#define MEMORY_HELD_MESSAGE "the server holds as many bytes of requests and replies as it may"

#endif
