/* Every lock lies behind one gate, which counts the threads that hold or await a lock. A fork shuts the gate once the
 * count is zero. It has no priority over newcomers, since a thread that holds one lock may need a second. */
#include "base/mutex.h"

#include <stdatomic.h>

#include "base/platform.h"
#include "base/posix/forks.h"

#define GATE_SHUT (-1)

static atomic_int gate;
static once_control gate_once = ONCE_CONTROL_INIT;

static void shut_gate(void) {
    for (int empty = 0; !atomic_compare_exchange_strong(&gate, &empty, GATE_SHUT); empty = 0) thread_nap();
}

static void open_gate(void) { atomic_store(&gate, 0); }

static void pass_gate(void) {
    for (;;) {
        int inside = atomic_load(&gate);
        if (inside == GATE_SHUT) {
            thread_nap();
        } else if (atomic_compare_exchange_weak(&gate, &inside, inside + 1)) {
            return;
        }
    }
}

/* If this fails for want of memory the locks still work, and only a fork while one is held is unsafe. */
static void watch_forks(void) { add_fork_handlers(shut_gate, open_gate, open_gate); }

void mutex_init(mutex *m) {
    thread_once(&gate_once, watch_forks);
    *m = (mutex){PTHREAD_MUTEX_INITIALIZER};
}

void mutex_destroy(mutex *m) { pthread_mutex_destroy(&m->native); }

void mutex_lock(mutex *m) {
    pass_gate();
    pthread_mutex_lock(&m->native);
}

void mutex_unlock(mutex *m) {
    pthread_mutex_unlock(&m->native);
    atomic_fetch_sub(&gate, 1);
}
