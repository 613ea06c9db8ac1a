/* The server's two budgets of memory. Safe from any thread. */
#ifndef KEEL_CLI_SERVE_MEMORY_H
#define KEEL_CLI_SERVE_MEMORY_H

#include "../support.h"

/* For all the models, with their runners, plans and outputs. It has no limit at first. */
extern const keel_allocator counted_allocator;

/* Sets its limit to what it has given out, and so many bytes more. */
void memory_allow_more(size_t bytes);

/* For the bodies, tensors and replies of requests. Changes one holder's share to `bytes`, and says whether it may keep
 * them. A small share always may, so that a health check gets through. */
bool memory_hold(size_t *share, size_t bytes, size_t body_limit);

#define MEMORY_HELD_MESSAGE "the server holds as many bytes of requests and replies as it may"

#endif
