/* The parts of threads in which Linux differs from macOS. */
#include <errno.h>

#include "base/platform.h"
#include "base/posix/forks.h"

/* glibc removes a library's handlers as it unloads the library, and musl unloads nothing. */
bool add_fork_handlers(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    return pthread_atfork(before, in_parent, in_child) == 0;
}

bool semaphore_init(native_semaphore *semaphore) { return sem_init(semaphore, 0, 0) == 0; }

void semaphore_destroy(native_semaphore *semaphore) { sem_destroy(semaphore); }

void semaphore_give(native_semaphore *semaphore) { sem_post(semaphore); }

void semaphore_take(native_semaphore *semaphore) {
    while (sem_wait(semaphore) != 0 && errno == EINTR) continue;
}
