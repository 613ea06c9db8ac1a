/* The models that are served. They are all loaded before the first request, and stay until the end. */
#ifndef KEEL_CLI_SERVE_CATALOG_H
#define KEEL_CLI_SERVE_CATALOG_H

#include "../options.h"

/* Running totals, which only the thread of the event loop touches. */
typedef struct model_metrics {
    uint64_t successes, failures, rows, runs, pending;
    int64_t request_nanoseconds, queue_nanoseconds, run_nanoseconds;
} model_metrics;

/* Apart from its metrics and what `batching` guards, it is immutable. */
typedef struct served_model {
    const char *name, *version, *path;
    keel_model *model;
    const keel_method *method; /* for a request that names none; NULL if the model has no default */
    struct batching *batching; /* NULL unless its requests are joined */
    model_metrics metrics;
} served_model;

typedef struct catalog {
    served_model *models;
    size_t count;
    int threads; /* the threads of one run */
} catalog;

/* Finds the models in the files and folders of the command line, and loads them. Call catalog_close afterwards, even
 * after a failure. */
keel_status catalog_load(const options *o, catalog *out, keel_error *err);
void catalog_close(catalog *c);

/* NULL if there is none. */
served_model *catalog_find(const catalog *c, const char *name);

#endif
