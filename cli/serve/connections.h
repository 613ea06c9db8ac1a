/* The limits on connections that libevent's HTTP server lacks: their number, the bytes that they hold, and the time
 * that a request or a reply may take in all. It also turns that server's own errors from HTML into JSON. All of it
 * belongs to the event loop's thread. */
#ifndef KEEL_CLI_SERVE_CONNECTIONS_H
#define KEEL_CLI_SERVE_CONNECTIONS_H

#include <event2/http.h>

#include "infer_job.h"

typedef struct connections connections;

/* Sets the limits of `http`, and watches each connection that it accepts. `limits` must outlast the result. */
connections *connections_watch(struct event_base *base, struct evhttp *http, const serve_options *limits);

/* Call it for each request that libevent delivers. False if the connection has been refused: then send no reply. */
bool connections_take_request(connections *all, struct evhttp_request *exchange);

/* Sends a reply, even if the client has gone. It empties `body`, which is JSON unless the headers say otherwise. */
void connections_reply(connections *all, struct evhttp_request *exchange, enum http_status status,
                       struct evbuffer *body);

/* Closes the connections that are past their time. Call it every CONNECTIONS_TICK_MICROSECONDS. */
#define CONNECTIONS_TICK_MICROSECONDS 100000
void connections_expire(connections *all);

/* From now on, a connection closes after its next reply, or soon if it has no request. */
void connections_drain(connections *all);

/* Counts the connections, including those that are closing. */
size_t connections_count(const connections *all);

#endif
