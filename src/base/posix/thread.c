#define _POSIX_C_SOURCE 200809L

#include <sched.h>
#include <signal.h>
#include <time.h>

#include "base/platform.h"
#include "base/posix/forks.h"

/* Kernels need far less, but the host's thread-local variables come out of it too, and musl's default is tiny. */
#define STACK_BYTES ((size_t)4 << 20)
#define NAP_NANOSECONDS 50000

bool thread_start(native_thread *thread, void *(*body)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);

    /* A thread inherits its mask, so this leaves no moment in which a signal could reach it. */
    sigset_t all, host;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &host);
    bool started = pthread_create(thread, &attributes, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &host, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void thread_join(native_thread thread) { pthread_join(thread, NULL); }

uintptr_t thread_identity(void) { return (uintptr_t)pthread_self(); }

void thread_yield(void) { sched_yield(); }

void thread_nap(void) { nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL); }

void thread_once(once_control *control, void (*set_up)(void)) { pthread_once(control, set_up); }

bool thread_on_fork(void (*reset)(void)) { return add_fork_handlers(NULL, NULL, reset); }
