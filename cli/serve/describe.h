/* The replies that describe the server and its models. Only the event loop's thread calls these. */
#ifndef KEEL_CLI_SERVE_DESCRIBE_H
#define KEEL_CLI_SERVE_DESCRIBE_H

#include <event2/buffer.h>

#include "catalog.h"

void describe_server(struct evbuffer *to);
void describe_model(struct evbuffer *to, const served_model *m);

/* Writes the model's configuration in Triton's form, from which Triton's clients learn the inputs. */
void describe_configuration(struct evbuffer *to, const served_model *m);

void describe_repository(struct evbuffer *to, const catalog *c);

/* In Prometheus's text format. */
void describe_metrics(struct evbuffer *to, const catalog *c, size_t connections, size_t sequences);

#endif
