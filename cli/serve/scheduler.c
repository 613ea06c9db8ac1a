/* Jobs stay in one list, in the order of their arrival, until they are finished. A worker takes the first that it can
 * do something for: read it, or run it, with any others that can join it. */
#include "scheduler.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../platform.h"
#include "batch.h"
#include "sequences.h"

#define SMALL_BODY_BYTES 8192
#define WORKER_STACK_BYTES (8 * MEBIBYTE)

struct scheduler {
    const serve_options *limits;
    int wake_descriptor;
    pthread_t *workers;
    int worker_count;

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    infer_job *jobs, *finished;
    sequence_table sequences;
    uint64_t searches;
    bool is_stopping;
};

/* What a worker is to do: read one job, or run some. */
typedef struct task {
    infer_job **jobs; /* with room for a batch */
    size_t count;
    int64_t try_again; /* when a batch that waits for more is due, or 0 */
} task;

/* ---- Choosing, with the lock ---- */

/* An earlier job that is still unread may turn out to belong to the same sequence. */
static bool follows_unread_job(const scheduler *s, const infer_job *j) {
    for (const infer_job *earlier = s->jobs; earlier != j; earlier = earlier->next) {
        if (earlier->model == j->model && !earlier->is_read) return true;
    }
    return false;
}

/* An unread job may be able to join, so it is read first. False if the batch is to wait. */
static bool gather_batch(const scheduler *s, infer_job *first, int64_t rows, task *t) {
    for (infer_job *j = first->next; j && t->count < (size_t)s->limits->batch; j = j->next) {
        if (j->is_taken || j->model != first->model) continue;
        if (!j->is_read) {
            *t = (task){t->jobs, 1};
            t->jobs[0] = j;
            return true;
        }
        if (batch_rows_of(j) == 0 || !batch_has_room(first, rows, j)) continue;
        t->jobs[t->count++] = j;
        rows += batch_rows_of(j);
    }
    int64_t due = first->arrival + to_nanoseconds(s->limits->batch_wait_milliseconds / 1000);
    if (t->count == (size_t)s->limits->batch || platform_clock() >= due) return true;
    if (!t->try_again) t->try_again = due;
    return false;
}

static bool choose_task(scheduler *s, task *t) {
    t->try_again = 0;
    s->searches++;
    for (infer_job *j = s->jobs; j; j = j->next) {
        if (j->sequence) {
            bool is_first = j->sequence->last_seen != s->searches;
            j->sequence->last_seen = s->searches;
            if (!is_first || (!j->is_taken && follows_unread_job(s, j))) continue;
        }
        if (j->is_taken) continue;
        t->jobs[0] = j;
        t->count = 1;
        int64_t rows = j->is_read ? batch_rows_of(j) : 0;
        if (rows == 0 || gather_batch(s, j, rows, t)) return true;
    }
    return false;
}

static void finish(scheduler *s, infer_job *j) {
    infer_job **link = &s->jobs;
    while (*link != j) link = &(*link)->next;
    *link = j->next;
    sequences_detach(&s->sequences, j);
    j->next = s->finished;
    s->finished = j;

    /* A write can fail only if the pipe is full, and then the loop is about to wake anyway. */
    if (!j->next) (void)!write(s->wake_descriptor, "", 1);
}

/* Takes back a job that a worker has read or run. */
static void put_back(scheduler *s, infer_job *j) {
    if (!j->is_read && !j->status) sequences_attach(&s->sequences, j);
    j->is_read = true;
    j->is_taken = false;
    if (j->status) finish(s, j);
}

static void wait_for_work(scheduler *s, int64_t until) {
    if (!until) {
        pthread_cond_wait(&s->has_work, &s->lock);
        return;
    }
    struct timespec at;
    clock_gettime(CLOCK_REALTIME, &at);
    int64_t nanoseconds = (int64_t)at.tv_sec * NANOSECONDS_PER_SECOND + at.tv_nsec + until - platform_clock();
    at = (struct timespec){nanoseconds / NANOSECONDS_PER_SECOND, nanoseconds % NANOSECONDS_PER_SECOND};
    pthread_cond_timedwait(&s->has_work, &s->lock, &at);
}

/* ---- The workers ---- */

/* If a batch fails, its jobs run one by one, so that a bad one fails alone. */
static void perform(scheduler *s, const task *t) {
    bool is_done = t->count > 1 && batch_run(t->jobs, t->count);
    for (size_t i = 0; i < t->count; i++) {
        infer_job *j = t->jobs[i];
        if (!j->is_read) {
            infer_job_read(j);
        } else if (j->sequence) {
            sequence_run(j);
        } else if (!is_done) {
            infer_job_run(j, NULL);
        }
        pthread_mutex_lock(&s->lock);
        put_back(s, j);
        if (i + 1 < t->count) pthread_mutex_unlock(&s->lock);
    }
}

static void *work(void *context) {
    scheduler *s = context;
    task t = {or_exit(calloc((size_t)s->limits->batch, sizeof(infer_job *)))};
    pthread_mutex_lock(&s->lock);
    while (!s->is_stopping) {
        if (!choose_task(s, &t)) {
            wait_for_work(s, t.try_again);
            continue;
        }
        for (size_t i = 0; i < t.count; i++) t.jobs[i]->is_taken = true;

        /* What this worker has just done may have freed more jobs than it takes. */
        const infer_job *waiting = s->jobs;
        while (waiting && waiting->is_taken) waiting = waiting->next;
        if (waiting) pthread_cond_signal(&s->has_work);
        pthread_mutex_unlock(&s->lock);
        perform(s, &t); /* returns with the lock held */
    }
    pthread_mutex_unlock(&s->lock);
    free(t.jobs);
    return NULL;
}

/* ---- For the event loop ---- */

keel_status scheduler_start(const serve_options *limits, int workers, int wake_descriptor, scheduler **out,
                            keel_error *err) {
    scheduler *s = *out = ALLOCATE(scheduler, 1);
    *s = (scheduler){limits, wake_descriptor, ALLOCATE(pthread_t, (size_t)workers), .sequences.limits = limits};
    pthread_mutex_init(&s->lock, NULL);
    pthread_cond_init(&s->has_work, NULL);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    int problem = 0;
    while (s->worker_count < workers && !(problem = pthread_create(&s->workers[s->worker_count], &attributes, work, s)))
        s->worker_count++;
    pthread_attr_destroy(&attributes);
    return problem ? fail(err, KEEL_ERROR_MEMORY, "cannot start a thread: %s", strerror(problem)) : KEEL_OK;
}

void scheduler_stop(scheduler *s) {
    if (!s) return;
    pthread_mutex_lock(&s->lock);
    s->is_stopping = true;
    pthread_cond_broadcast(&s->has_work);
    pthread_mutex_unlock(&s->lock);
    for (int i = 0; i < s->worker_count; i++) pthread_join(s->workers[i], NULL);
    sequences_expire(&s->sequences, INT64_MAX);
    pthread_cond_destroy(&s->has_work);
    pthread_mutex_destroy(&s->lock);
}

/* A small request is read at once, so that its own timeout counts even while every worker is busy. */
void scheduler_submit(scheduler *s, infer_job *j) {
    bool is_small = j->format.coding == CODING_NONE && evbuffer_get_length(j->body) <= SMALL_BODY_BYTES;
    if (is_small) infer_job_read(j);
    pthread_mutex_lock(&s->lock);
    infer_job **link = &s->jobs;
    while (*link) link = &(*link)->next;
    *link = j;
    if (is_small) put_back(s, j);
    pthread_mutex_unlock(&s->lock);
    pthread_cond_signal(&s->has_work);
}

infer_job *scheduler_collect(scheduler *s) {
    pthread_mutex_lock(&s->lock);
    infer_job *newest_first = s->finished, *oldest_first = NULL;
    s->finished = NULL;
    pthread_mutex_unlock(&s->lock);
    while (newest_first) {
        infer_job *j = newest_first;
        newest_first = j->next;
        j->next = oldest_first;
        oldest_first = j;
    }
    return oldest_first;
}

void scheduler_expire(scheduler *s) {
    int64_t now = platform_clock();
    pthread_mutex_lock(&s->lock);
    for (infer_job *j = s->jobs, *next; j; j = next) {
        next = j->next;
        if (j->is_taken || now < j->deadline) continue;
        infer_job_refuse_as_late(j);
        finish(s, j);
        pthread_cond_signal(&s->has_work);
    }
    sequences_expire(&s->sequences, now - to_nanoseconds(s->limits->sequence_idle_seconds));
    pthread_mutex_unlock(&s->lock);
}

size_t scheduler_sequence_count(scheduler *s) {
    pthread_mutex_lock(&s->lock);
    size_t count = s->sequences.count;
    pthread_mutex_unlock(&s->lock);
    return count;
}
