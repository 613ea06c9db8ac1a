/* Threads and locks. Windows has no fork, and sends no signal to a thread. */
#include <limits.h>
#include <process.h>

#include "base/mutex.h"
#include "base/platform.h"
#include "base/windows/win32.h"

/* Reserved, and committed only as it is used. */
#define STACK_BYTES (4u << 20)

_Static_assert(sizeof(SRWLOCK) == sizeof(mutex) && sizeof(INIT_ONCE) == sizeof(once_control), "each is one pointer");

static unsigned __stdcall enter(void *argument) {
    const native_thread *thread = argument;
    thread->body(thread->argument);
    return 0;
}

bool thread_start(native_thread *thread, void *(*body)(void *), void *argument) {
    thread->body = body;
    thread->argument = argument;
    thread->handle = (HANDLE)_beginthreadex(NULL, STACK_BYTES, enter, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle != NULL;
}

void thread_join(native_thread thread) {
    WaitForSingleObject(thread.handle, INFINITE);
    CloseHandle(thread.handle);
}

uintptr_t thread_identity(void) { return GetCurrentThreadId(); }

void thread_yield(void) { SwitchToThread(); }

void thread_nap(void) { Sleep(1); }

void thread_once(once_control *control, void (*set_up)(void)) {
    BOOL is_first;
    if (!InitOnceBeginInitialize((INIT_ONCE *)control, 0, &is_first, NULL) || !is_first) return;
    set_up();
    InitOnceComplete((INIT_ONCE *)control, 0, NULL);
}

bool thread_on_fork(void (*reset)(void)) {
    (void)reset;
    return true;
}

bool semaphore_init(native_semaphore *semaphore) {
    *semaphore = CreateSemaphoreW(NULL, 0, LONG_MAX, NULL);
    return *semaphore != NULL;
}

void semaphore_destroy(native_semaphore *semaphore) { CloseHandle(*semaphore); }

void semaphore_give(native_semaphore *semaphore) { ReleaseSemaphore(*semaphore, 1, NULL); }

void semaphore_take(native_semaphore *semaphore) { WaitForSingleObject(*semaphore, INFINITE); }

void mutex_init(mutex *m) { InitializeSRWLock((SRWLOCK *)m); }

void mutex_destroy(mutex *m) { (void)m; }

void mutex_lock(mutex *m) { AcquireSRWLockExclusive((SRWLOCK *)m); }

void mutex_unlock(mutex *m) { ReleaseSRWLockExclusive((SRWLOCK *)m); }
