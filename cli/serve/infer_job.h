/* An inference request, from its arrival to its reply. It belongs to one thread at a time: the event loop's, and
 * between scheduler_submit and scheduler_collect, whichever worker has taken it. */
#ifndef KEEL_CLI_SERVE_INFER_JOB_H
#define KEEL_CLI_SERVE_INFER_JOB_H

#include <event2/buffer.h>

#include "catalog.h"
#include "request.h"

enum http_status {
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_WRONG_METHOD = 405,
    STATUS_TOO_SLOW = 408,
    STATUS_TOO_LARGE = 413,
    STATUS_UNKNOWN_CODING = 415,
    STATUS_INTERNAL = 500,
    STATUS_UNSUPPORTED = 501,
    STATUS_UNAVAILABLE = 503,
    STATUS_TIMED_OUT = 504
};

typedef struct infer_job {
    /* Set by the event loop. Times are platform_clock's. */
    struct evhttp_request *http;
    served_model *model;
    struct evbuffer *body;
    request_body format; /* without the bytes */
    content_coding reply_coding;
    int64_t arrival, deadline;

    /* Set by infer_job_read. */
    request request;
    const keel_method *method;
    const keel_tensor **arguments; /* the request's inputs, by port or by parameter. NULL for one that is left out */

    /* The answer. The job is finished once it has a status. */
    enum http_status status;
    struct evbuffer *reply;
    size_t reply_json_size; /* 0 if all of it is JSON */
    int64_t run_start, run_end;
    bool has_changed_state;
    size_t held_bytes;  /* the size of its tensors and its reply */
    bool counts_as_run; /* true only for the first job of a batch */

    /* The scheduler's own. */
    struct infer_job *next;
    bool is_taken, is_read;
    struct served_sequence *sequence;
} infer_job;

/* Moves the contents of `body` into a new job. */
infer_job *infer_job_create(served_model *model, struct evbuffer *body);
void infer_job_free(infer_job *j);

/* Reads the body, frees it, and matches the inputs with the method's. A fault finishes the job. */
void infer_job_read(infer_job *j);

/* Runs a job that has been read, with `runner` if that is not NULL, and finishes it. False if no state has changed. */
bool infer_job_run(infer_job *j, keel_runner *runner);

/* The options for a run that must end by a deadline. */
keel_run_options run_until(int64_t deadline);

TAKES_FORMAT(3) void infer_job_refuse(infer_job *j, enum http_status status, const char *format, ...);

static inline void infer_job_refuse_as_late(infer_job *j) {
    infer_job_refuse(j, STATUS_UNAVAILABLE, "the request reached its deadline in the queue");
}

/* Counts its tensors and its reply against the server's budget. Past that, it refuses the job and drops the reply. */
void infer_job_hold(infer_job *j);

/* Refuses the job with the HTTP status that matches the error's. */
void infer_job_fail(infer_job *j, const keel_error *err);

#endif
