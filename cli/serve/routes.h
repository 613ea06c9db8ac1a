/* The paths of the Open Inference Protocol. All of it belongs to the event loop's thread. */
#ifndef KEEL_CLI_SERVE_ROUTES_H
#define KEEL_CLI_SERVE_ROUTES_H

#include "connections.h"
#include "scheduler.h"

typedef struct service {
    const serve_options *limits;
    catalog catalog;
    connections *connections;
    scheduler *scheduler;
    size_t job_count; /* the jobs that the scheduler holds */
    bool is_draining;
} service;

/* libevent's callback for every request. `context` is the service. */
void routes_handle(struct evhttp_request *http, void *context);

/* Sends the reply of a job that the scheduler has finished, and frees it. */
void routes_answer(service *s, infer_job *j);

#endif
