/* A lock that survives fork: a fork waits until no thread holds any of them, so the child finds every one free and
 * what it guards whole. Not recursive. Nothing here allocates or can fail. */
#ifndef KEEL_BASE_MUTEX_H
#define KEEL_BASE_MUTEX_H

#include "base/macros.h"

#ifdef _WIN32
typedef struct mutex {
    void *native;
} mutex;
#else
#include <pthread.h>
typedef struct mutex {
    pthread_mutex_t native;
} mutex;
#endif

void mutex_init(mutex *m);
void mutex_destroy(mutex *m);
void mutex_lock(mutex *m);
void mutex_unlock(mutex *m);

#endif
