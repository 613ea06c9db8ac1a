/* How every kernel splits its work among a team. `prepare` cuts a range of independent units, such as rows or blocks,
 * into tasks, and `run` hands those to the threads. A `work` is immutable, and nothing here allocates. */
#ifndef KEEL_BACKENDS_CPU_WORK_H
#define KEEL_BACKENDS_CPU_WORK_H

#include "backends/cpu/kernel.h"

/* `count` parts of a range, whose sizes differ by at most one. */
typedef struct partition {
    int64_t count, size;
    int64_t larger; /* the first `larger` parts have size + 1 */
} partition;

/* Cuts `total` into `count` parts, and always into at least one. */
static inline partition partition_make(int64_t total, int64_t count) {
    count = max_i64(count, 1);
    return (partition){count, total / count, total % count};
}

static inline partition partition_by_size(int64_t total, int64_t largest) {
    return partition_make(total, ceil_div(total, max_i64(largest, 1)));
}

/* Returns where a part starts. For part number `count`, that is the end of the range. */
static inline int64_t partition_start(const partition *p, int64_t part) {
    return part * p->size + min_i64(part, p->larger);
}

static inline int64_t partition_size(const partition *p, int64_t part) { return p->size + (part < p->larger); }
static inline int64_t partition_largest(const partition *p) { return partition_size(p, 0); }

/* How many threads should share work that takes one thread about so many cycles. */
int64_t worthwhile_threads(double cycles, int threads);

/* How many tasks to cut such work into. Several for each thread let the others make up for one that falls behind. */
int64_t worthwhile_tasks(double cycles, int threads);

/* Processes the units in [begin, end), with scratch memory of its own. Returns false if the data is invalid. */
typedef bool (*range_task)(const cpu_call *call, int64_t begin, int64_t end, void *scratch);

typedef struct work {
    range_task task;
    partition tasks;      /* divides the units among the tasks */
    size_t task_bytes;    /* the scratch memory of one thread */
    size_t scratch_bytes; /* that of all threads, at the start of the call's scratch memory */
} work;

/* Cuts `units` into a worthwhile number of tasks. `cycles` estimates the time of all the units on one thread. */
work work_make(range_task task, int64_t units, double cycles, size_t task_bytes, int threads);

/* For a kernel whose own estimates choose the number of tasks. There are never more than units. */
work work_in_tasks(range_task task, int64_t units, int64_t tasks, size_t task_bytes, int threads);

/* Runs every task on the call's team, and says whether all succeeded. Each task sees a copy of the call whose
 * parameters are `params`. */
bool work_share(const work *w, const cpu_call *call, const void *params);

/* These two serve a kernel whose parameters start with its only `work`. work_publish fills in the result of `prepare`,
 * and always returns true. work_run is the kernel's `run`: if a task fails, it returns KEEL_ERROR_VALUE with no
 * message. */
bool work_publish(const work *w, cpu_prepared *out);
keel_status work_run(const cpu_call *call);

/* Takes `bytes` of a kernel's scratch memory, and returns their offset. */
static inline size_t reserve_scratch(cpu_prepared *prepared, size_t bytes) {
    size_t offset = prepared->scratch_bytes;
    prepared->scratch_bytes += align_up(bytes, TENSOR_ALIGNMENT);
    return offset;
}

#endif
