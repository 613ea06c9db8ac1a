/* Handlers of fork(). The folder of each system supplies this. Safe from any thread. */
#ifndef KEEL_BASE_POSIX_FORKS_H
#define KEEL_BASE_POSIX_FORKS_H

#include <stdbool.h>

/* As pthread_atfork, but a fork never calls a handler that has been unloaded. False if memory runs out. */
bool add_fork_handlers(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

#endif
