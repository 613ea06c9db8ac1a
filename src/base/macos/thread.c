/* The parts of threads in which macOS differs from Linux. */
#include <dlfcn.h>

#include "base/platform.h"
#include "base/posix/forks.h"

/* macOS cannot remove a handler, so this keeps the file that holds Keel loaded until the process exits. */
bool add_fork_handlers(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    Dl_info self;
    if (dladdr((const void *)add_fork_handlers, &self)) dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
    return pthread_atfork(before, in_parent, in_child) == 0;
}

/* sem_init always fails on macOS, and a forked child may not use libdispatch. So a semaphore is a guarded count. */
bool semaphore_init(native_semaphore *semaphore) {
    *semaphore = (native_semaphore){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    return true;
}

void semaphore_destroy(native_semaphore *semaphore) {
    pthread_cond_destroy(&semaphore->is_positive);
    pthread_mutex_destroy(&semaphore->lock);
}

void semaphore_give(native_semaphore *semaphore) {
    pthread_mutex_lock(&semaphore->lock);
    semaphore->count++;
    pthread_cond_signal(&semaphore->is_positive);
    pthread_mutex_unlock(&semaphore->lock);
}

void semaphore_take(native_semaphore *semaphore) {
    pthread_mutex_lock(&semaphore->lock);
    while (semaphore->count == 0) pthread_cond_wait(&semaphore->is_positive, &semaphore->lock);
    semaphore->count--;
    pthread_mutex_unlock(&semaphore->lock);
}
