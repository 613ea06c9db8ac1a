#include "exec/stage_cache.h"

#include "aten/conditions.h"
#include "backends/stablehlo/emit.h"
#include "base/system.h"

void stage_cache_init(stage_cache *cache, heap *memory, const device *d, int threads, uint32_t flags, size_t limit) {
    *cache = (stage_cache){.device = d, .constants = {.heap = memory}, .limit = limit};
    cache->options = (compile_options){threads, flags, &cache->constants};
    mutex_init(&cache->planning_lock);
    mutex_init(&cache->lookup_lock);
}

/* ---- Making and freeing, under the planning lock ---- */

static void free_stage(const stage_cache *cache, stage *s) {
    if (s->plan) cache->device->backend->release(s->plan);
    region memory = s->memory;
    region_free(&memory);
}

static keel_status compile(stage_cache *cache, ir_graph *graph, const listing *wanted, stage *s, keel_error *err) {
    if (wanted && wanted->form == LISTING_STABLEHLO) {
        return stablehlo_print(cache->device, graph, &cache->options, wanted->out, err);
    }
    KEEL_TRY(cache->device->backend->compile(cache->device, graph, &cache->options, &s->plan, err));
    if (wanted) ir_print(graph, wanted->out);
    return KEEL_OK;
}

/* With a listing, the stage is good only for freeing. */
static keel_status make_stage(stage_cache *cache, const program *p, const replay_entry *entry, const listing *wanted,
                              stage **out, keel_error *err) {
    if (!entry->frame) KEEL_TRY(conditions_check(p, entry->inputs, err));
    region memory = region_make(cache->constants.heap);
    stage *s = REGION_NEW(&memory, stage, 1);
    if (!s) return error_no_memory(err, "a plan");
    s->memory = memory;

    float_mode host_mode;
    float_mode_enter(&host_mode);
    ir_graph graph = ir_graph_make(memory.heap);
    keel_status status = replay(p, entry, &graph, &s->memory, &s->replay, err);
    if (status == KEEL_OK) status = compile(cache, &graph, wanted, s, err);
    ir_graph_free(&graph);
    float_mode_leave(&host_mode);
    if (status == KEEL_OK) {
        *out = s;
    } else {
        free_stage(cache, s);
    }
    return status;
}

/* ---- Finding and keeping ---- */

static stage *find(stage_cache *cache, hash128 key) {
    mutex_lock(&cache->lookup_lock);
    stage *s = (stage *)lru_find(&cache->stages, key);
    if (s) atomic_fetch_add(&s->users, 1);
    mutex_unlock(&cache->lookup_lock);
    return s;
}

/* This and the next need the planning lock. */
static void let_go(const stage_cache *cache, lru_entry *evicted) {
    stage *s = (stage *)evicted;
    if (atomic_fetch_sub(&s->users, 1) == 1) free_stage(cache, s);
}

static bool insert(stage_cache *cache, stage *s) {
    mutex_lock(&cache->lookup_lock);
    bool is_inserted = lru_add(cache->constants.heap, &cache->stages, &s->cached);
    for (lru_entry *excess; (excess = lru_take_excess(&cache->stages, cache->limit));) let_go(cache, excess);
    mutex_unlock(&cache->lookup_lock);
    return is_inserted;
}

static keel_status make_and_insert(stage_cache *cache, const program *p, hash128 key, const replay_entry *entry,
                                   stage **out, keel_error *err) {
    stage *s = NULL;
    keel_status status = make_stage(cache, p, entry, NULL, &s, err);
    if (!s) return status;
    s->cached = (lru_entry){.key = key, .bytes = s->memory.bytes + s->plan->held_bytes};
    atomic_init(&s->users, 2); /* the cache and the caller */
    if (!insert(cache, s)) {
        free_stage(cache, s);
        return error_no_memory(err, "the plan cache");
    }
    *out = s;
    return KEEL_OK;
}

keel_status stage_cache_get(stage_cache *cache, const program *p, hash128 key, const replay_entry *entry, stage **out,
                            keel_error *err) {
    *out = find(cache, key);
    if (*out) return KEEL_OK;
    mutex_lock(&cache->planning_lock);
    /* Another thread may have made it while this one waited. */
    *out = find(cache, key);
    keel_status status = *out ? KEEL_OK : make_and_insert(cache, p, key, entry, out, err);
    mutex_unlock(&cache->planning_lock);
    return status;
}

void stage_release(stage_cache *cache, stage *s) {
    if (!s || atomic_fetch_sub(&s->users, 1) > 1) return;
    mutex_lock(&cache->planning_lock);
    free_stage(cache, s);
    mutex_unlock(&cache->planning_lock);
}

keel_status stage_cache_print(stage_cache *cache, const program *p, const replay_entry *entry, listing wanted,
                              keel_error *err) {
    stage *s = NULL;
    mutex_lock(&cache->planning_lock);
    keel_status status = make_stage(cache, p, entry, &wanted, &s, err);
    if (s) free_stage(cache, s);
    mutex_unlock(&cache->planning_lock);
    return status == KEEL_OK && wanted.out->failed ? error_no_memory(err, "the IR's text") : status;
}

void stage_cache_destroy(stage_cache *cache) {
    for (lru_entry *left; (left = lru_drain(cache->constants.heap, &cache->stages));) let_go(cache, left);
    constant_store_free(&cache->constants);
    mutex_destroy(&cache->planning_lock);
    mutex_destroy(&cache->lookup_lock);
}
