#include "backends/cpu/work.h"

/* With less than this to do, a thread costs more in signals and in moving data between caches than it saves. */
#define MIN_TASK_CYCLES 6000

#define TASKS_PER_THREAD 4

static int64_t tasks_up_to(double cycles, int64_t most) {
    double tasks = cycles / MIN_TASK_CYCLES;
    return tasks >= (double)most ? most : max_i64((int64_t)tasks, 1);
}

int64_t worthwhile_threads(double cycles, int threads) { return tasks_up_to(cycles, threads); }

int64_t worthwhile_tasks(double cycles, int threads) {
    int64_t tasks = threads > 1 ? tasks_up_to(cycles, (int64_t)threads * TASKS_PER_THREAD) : 1;
    return tasks > threads ? tasks - tasks % threads : tasks;
}

work work_in_tasks(range_task task, int64_t units, int64_t tasks, size_t task_bytes, int threads) {
    work w = {task, partition_make(units, min_i64(tasks, units)), align_up(task_bytes, TENSOR_ALIGNMENT)};
    w.scratch_bytes = w.task_bytes * (size_t)(w.tasks.count > 1 ? threads : units > 0);
    return w;
}

work work_make(range_task task, int64_t units, double cycles, size_t task_bytes, int threads) {
    return work_in_tasks(task, units, worthwhile_tasks(cycles, threads), task_bytes, threads);
}

typedef struct shared_work {
    const work *work;
    const cpu_call *call;
    atomic_bool has_failed;
} shared_work;

static void run_task(void *context, int64_t index, int slot) {
    shared_work *shared = context;
    const work *w = shared->work;
    void *scratch = w->task_bytes ? (char *)shared->call->scratch + (size_t)slot * w->task_bytes : NULL;
    if (!w->task(shared->call, partition_start(&w->tasks, index), partition_start(&w->tasks, index + 1), scratch)) {
        atomic_store(&shared->has_failed, true);
    }
}

static bool run_tasks(const work *w, const cpu_call *call) {
    if (w->tasks.count == 1) return w->tasks.size == 0 || w->task(call, 0, w->tasks.size, call->scratch);
    shared_work shared = {w, call};
    team_run(call->team, w->tasks.count, run_task, &shared);
    return !atomic_load(&shared.has_failed);
}

bool work_share(const work *w, const cpu_call *call, const void *params) {
    cpu_call own = *call;
    own.params = params;
    return run_tasks(w, &own);
}

bool work_publish(const work *w, cpu_prepared *out) {
    out->params = w;
    out->scratch_bytes = w->scratch_bytes;
    return true;
}

keel_status work_run(const cpu_call *call) { return run_tasks(call->params, call) ? KEEL_OK : KEEL_ERROR_VALUE; }
