/* How every kernel splits its work among a team. `prepare` cuts a range of independent units, such as rows or blocks,
 * into tasks, and `run` hands those to the threads. A `work` is immutable, and nothing here allocates. */
#ifndef KEEL_BACKENDS_CPU_WORK_H
#define KEEL_BACKENDS_CPU_WORK_H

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

/* How many threads should share work that takes one thread about so many cycles. */
int64_t worthwhile_threads(double cycles, int threads);

/* How many tasks to cut it into. Several for each thread let the others make up for one that falls behind. */
int64_t worthwhile_tasks(double cycles, int threads);

/* Does the units in [begin, end), with scratch memory of its own. False if it meets data that it cannot take. */
typedef bool (*range_task)(const cpu_call *call, int64_t begin, int64_t end, void *scratch);

typedef struct work {
    range_task task;
    partition tasks;      /* of the units */
    size_t task_bytes;    /* of scratch memory, for each thread */
    size_t scratch_bytes; /* for all of them, at the start of the call's scratch memory */
} work;

/* `cycles` estimates all the units together. */
work work_make(range_task task, int64_t units, double cycles, size_t task_bytes, int threads);

/* For a kernel whose own estimates choose the number of tasks. There are never more than units. */
work work_in_tasks(range_task task, int64_t units, int64_t tasks, size_t task_bytes, int threads);

/* Runs every task on the call's team, and says whether all succeeded. They get the call with `params` for its own. */
bool work_share(const work *w, const cpu_call *call, const void *params);

/* For a kernel that is one work, with which its parameters start. The first fills in what `prepare` returns, and is
 * always true. The second is its `run`, which returns KEEL_ERROR_VALUE with no message if a task fails. */
bool work_publish(const work *w, cpu_prepared *out);
keel_status work_run(const cpu_call *call);

/* Takes `bytes` of a kernel's scratch memory, and returns their offset. */
static inline size_t reserve_scratch(cpu_prepared *prepared, size_t bytes) {
    size_t offset = prepared->scratch_bytes;
    prepared->scratch_bytes += align_up(bytes, TENSOR_ALIGNMENT);
    return offset;
}

#endif
