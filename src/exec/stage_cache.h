/* A model's compiled stages, kept by key until they pass a limit in bytes. Safe from any thread. */
#ifndef KEEL_EXEC_STAGE_CACHE_H
#define KEEL_EXEC_STAGE_CACHE_H

#include "base/mutex.h"
#include "ir/constant.h"

typedef struct stage_cache {
    mutex planning_lock; /* held while a stage is made or freed; guards `constants`. Taken before `lookup_lock` */
    constant_store constants;

    mutex lookup_lock; /* guards the rest */
    hash_table by_key;
    struct stage *newest, *oldest;
    size_t bytes, limit;
} stage_cache;

#endif
