/* Sharing work between threads, and scratch memory between the stages of a kernel. */
#ifndef KEEL_BACKENDS_CPU_CONTRACTION_TASKS_H
#define KEEL_BACKENDS_CPU_CONTRACTION_TASKS_H

#include "backends/cpu/kernel.h"

/* `count` parts of a range, whose sizes differ by at most one. */
typedef struct partition {
    int64_t count, size;
    int64_t larger; /* how many of them, the first ones, have size + 1 */
} partition;

/* There is always at least one part. */
static inline partition partition_make(int64_t total, int64_t count) {
    count = max_i64(count, 1);
    return (partition){count, total / count, total % count};
}

static inline partition partition_by_size(int64_t total, int64_t largest) {
    return partition_make(total, ceil_div(total, max_i64(largest, 1)));
}

/* Where a part starts. Part `count` starts at the end. */
static inline int64_t partition_start(const partition *p, int64_t part) {
    return part * p->size + min_i64(part, p->larger);
}

static inline int64_t partition_size(const partition *p, int64_t part) { return p->size + (part < p->larger); }
static inline int64_t partition_largest(const partition *p) { return partition_size(p, 0); }

/* With less than this to do, a thread costs more in signals and in moving data between caches than it saves. */
#define MIN_CYCLES_PER_THREAD 6000

/* How many threads should share work that takes one thread about so many cycles. */
static inline int64_t worthwhile_threads(double cycles, int threads) {
    double most = cycles / MIN_CYCLES_PER_THREAD;
    return most >= threads ? threads : max_i64((int64_t)most, 1);
}

#define TASKS_PER_THREAD 4

/* Where the whole team is busy, several tasks for each thread let the others make up for one that falls behind. */
static inline int64_t tasks_for(int64_t busy, int threads) {
    return busy == 1 || busy < threads ? busy : busy * TASKS_PER_THREAD;
}

/* As team_run, without the cost of a call for a single task. */
static inline void run_tasks(team *workers, int64_t count, team_task task, void *context) {
    if (count == 1) {
        task(context, 0, 0);
    } else {
        team_run(workers, count, task, context);
    }
}

/* Takes `bytes` of a kernel's scratch memory, and returns their offset. */
static inline size_t reserve_scratch(cpu_prepared *prepared, size_t bytes) {
    size_t offset = prepared->scratch_bytes;
    prepared->scratch_bytes += align_up(bytes, TENSOR_ALIGNMENT);
    return offset;
}

#endif
