#include "lazy/plans.h"

#include <string.h>

#include "base/system.h"
#include "lazy/literals.h"

typedef struct literal_state {
    literal last;
    bool is_lifted;
    bool is_of_update; /* it came with an in-place operator, as an optimizer's numbers do */
} literal_state;

/* The plan for all graphs that differ only in their lifted literals. */
typedef struct family {
    lru_entry cached;
    executable *plan;
    literal_state literals[]; /* as many as any survey with this key has */
} family;

/* What one look at some work tells. Inputs are numbered afresh, so that those of dead nodes make no difference. */
typedef struct survey {
    const lazy_work *work;
    region scratch;
    bool *is_live;
    int *input_numbers; /* by the graph's number: 1 + the plan's, or 0 */
    int input_count;
    hash128 key, outline;
    literal_state *literals;
    size_t literal_count;
} survey;

void lazy_plans_init(lazy_plans *plans, heap *memory, const engine_options *options, lazy_controls *controls) {
    *plans = (lazy_plans){.heap = memory, .options = *options, .controls = controls, .constants = {.heap = memory}};
}

static void free_family(lazy_plans *plans, lru_entry *entry) {
    plans->options.device.backend->release(((family *)entry)->plan);
    heap_free(plans->heap, entry);
}

void lazy_plans_free(lazy_plans *plans) {
    for (lru_entry *left; (left = lru_drain(plans->heap, &plans->cache));) free_family(plans, left);
    constant_store_free(&plans->constants);
    heap_buffer_free(plans->heap, &plans->arena);
    heap_buffer_free(plans->heap, &plans->journal.buffer);
    device_staging_free(plans->heap, &plans->staging);
    device_close(&plans->options.device);
}

/* ---- Surveying ---- */

/* Also returns how many literals the live nodes have. */
static size_t mark_live(survey *s) {
    const lazy_work *work = s->work;
    for (size_t i = 0; i < work->result_count; i++) s->is_live[work->results[i].value->id] = true;
    for (size_t i = 0; i < work->assertion_count; i++) s->is_live[work->assertions[i]->id] = true;
    size_t literal_count = 0;
    for (size_t id = work->graph->node_count; id-- > 0;) {
        ir_value node = work->graph->nodes[id];
        if (!s->is_live[id]) continue;
        literal literals[MAX_NODE_LITERALS];
        literal_count += (size_t)literals_of(node, literals);
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i]) s->is_live[node->inputs[i]->id] = true;
        }
    }
    return literal_count;
}

static int number_input(survey *s, int64_t index) {
    if (s->input_numbers[index] == 0) s->input_numbers[index] = ++s->input_count;
    return s->input_numbers[index] - 1;
}

/* A node is known by its place among the live ones, so that equal keys mean literals in the same order. */
static void survey_node(survey *s, ir_value node, hash128 *places, size_t place) {
    ir_node numbered = *node;
    int64_t number = node->op == IR_INPUT ? number_input(s, *node->attrs.index) : 0;
    if (node->op == IR_INPUT) numbered.attrs.index = &number;
    s->key = hash_word(hash_join(s->key, literals_blind_hash(&numbered, places)), (uintptr_t)node->origin);
    if (!ir_is_view(node->op)) s->outline = hash_word(s->outline, (uintptr_t)node->origin + node->op);
    places[node->id] = (hash128){place, 1};

    literal literals[MAX_NODE_LITERALS];
    int count = literals_of(node, literals);
    for (int i = 0; i < count; i++) {
        bool is_of_update =
            dtype_is_float(literals[i].dtype) && node->origin && strstr(node->origin->operator_name, "_.");
        s->literals[s->literal_count++] = (literal_state){literals[i], false, is_of_update};
    }
}

static bool take_survey(survey *s) {
    const lazy_work *work = s->work;
    const ir_graph *graph = work->graph;
    hash128 *places = REGION_NEW(&s->scratch, hash128, graph->node_count);
    s->is_live = REGION_NEW(&s->scratch, bool, graph->node_count);
    s->input_numbers = REGION_NEW(&s->scratch, int, (size_t)graph->input_count);
    if (!places || !s->is_live || !s->input_numbers) return false;
    s->literals = REGION_NEW(&s->scratch, literal_state, mark_live(s));
    if (!s->literals) return false;
    for (size_t id = 0, place = 0; id < graph->node_count; id++) {
        if (s->is_live[id]) survey_node(s, graph->nodes[id], places, place++);
    }
    for (size_t i = 0; i < work->result_count; i++) {
        const ir_result *result = &work->results[i];
        int overwrites = result->overwrites == IR_NO_INPUT ? IR_NO_INPUT : number_input(s, result->overwrites);
        s->key = hash_word(hash_join(s->key, places[result->value->id]), (uint64_t)overwrites);
    }
    return true;
}

/* Lifts what the family has lifted, and what differs from it. Returns whether that is more than its plan has. A
 * learning rate may hold still for many steps, so the numbers of updates are all lifted with the first that changes. */
static bool lift_changes(survey *s, const family *known) {
    bool has_more = false;
    for (size_t i = 0; i < s->literal_count; i++) {
        bool has_changed = s->literals[i].last.value.i != known->literals[i].last.value.i;
        s->literals[i].is_lifted = known->literals[i].is_lifted || has_changed;
        has_more |= has_changed && !known->literals[i].is_lifted;
    }
    for (size_t i = 0; has_more && i < s->literal_count; i++) s->literals[i].is_lifted |= s->literals[i].is_of_update;
    return has_more;
}

/* ---- Compiling ---- */

static ir_value copy_node(survey *s, ir_builder *b, ir_value node, const ir_value *copies, size_t *next_literal) {
    b->origin = node->origin;
    if (node->op == IR_INPUT) return ir_input(b, number_input(s, *node->attrs.index), node->dtype, node->shape);
    ir_value *inputs = ir_alloc(b, (size_t)node->input_count, sizeof(ir_value));
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? copies[node->inputs[i]->id] : NULL;
    ir_node copy = *node;
    copy.inputs = inputs;

    literal literals[MAX_NODE_LITERALS];
    ir_value lifted[MAX_NODE_LITERALS] = {0};
    bool lifts_any = false;
    for (int i = 0, count = literals_of(node, literals); i < count; i++) {
        if (!s->literals[(*next_literal)++].is_lifted) continue;
        lifted[i] = ir_input(b, b->graph->input_count, literals[i].dtype, SCALAR_SHAPE);
        lifts_any = true;
    }
    return lifts_any && !ir_failed(b) ? literals_lift(b, &copy, lifted) : ir_add(b, &copy);
}

/* The live part, with the lifted literals as further inputs. */
static keel_status extract(survey *s, ir_graph *graph, keel_error *err) {
    const lazy_work *work = s->work;
    ir_builder b = ir_builder_make(graph, err);
    graph->input_count = s->input_count;
    ir_value *copies = ir_alloc(&b, work->graph->node_count, sizeof(ir_value));
    for (size_t id = 0, next_literal = 0; id < work->graph->node_count && !ir_failed(&b); id++) {
        if (s->is_live[id]) copies[id] = copy_node(s, &b, work->graph->nodes[id], copies, &next_literal);
    }
    for (size_t i = 0; i < work->result_count && !ir_failed(&b); i++) {
        int overwrites = work->results[i].overwrites;
        if (overwrites != IR_NO_INPUT) overwrites = number_input(s, overwrites);
        ir_add_result(&b, copies[work->results[i].value->id], overwrites);
    }
    return b.status;
}

static void count_compile(lazy_plans *plans, const survey *s, bool is_known) {
    lazy_controls *controls = plans->controls;
    controls->last_compile_reason = is_known ? LAZY_NEW_LITERALS : LAZY_NEW_OPERATIONS;
    for (size_t i = 0; !is_known && i < COUNT_OF(plans->recent_outlines); i++) {
        if (hash_equal(plans->recent_outlines[i], s->outline)) controls->last_compile_reason = LAZY_NEW_SHAPES;
    }
    plans->recent_outlines[controls->compiles++ % COUNT_OF(plans->recent_outlines)] = s->outline;
}

/* Replaces `*known`, which may be NULL, with a family that has a plan for this survey. */
static keel_status compile(lazy_plans *plans, survey *s, family **known, keel_error *err) {
    const device *d = &plans->options.device;
    size_t bytes = sizeof(family) + s->literal_count * sizeof(literal_state);
    family *made = heap_alloc_zeroed(plans->heap, 1, bytes);
    if (!made) return error_no_memory(err, "a plan");
    ir_graph graph = ir_graph_make(plans->heap);
    compile_options options = {plans->options.threads, plans->options.flags, &plans->constants};
    keel_status status = extract(s, &graph, err);
    if (status == KEEL_OK) status = d->backend->compile(d, &graph, &options, &made->plan, err);
    ir_graph_free(&graph);
    if (status != KEEL_OK) {
        heap_free(plans->heap, made);
        return status;
    }
    count_compile(plans, s, *known != NULL);
    made->cached = (lru_entry){.key = s->key, .bytes = bytes + made->plan->held_bytes};
    memcpy(made->literals, s->literals, s->literal_count * sizeof(literal_state));
    if (*known) free_family(plans, lru_take(&plans->cache, &(*known)->cached));
    if (!lru_add(plans->heap, &plans->cache, &made->cached)) {
        free_family(plans, &made->cached);
        return error_no_memory(err, "the plan cache");
    }
    size_t limit = plans->options.plan_cache_limit;
    for (lru_entry *excess; (excess = lru_take_excess(&plans->cache, limit));) free_family(plans, excess);
    *known = made;
    return KEEL_OK;
}

/* ---- Running ---- */

static void **gather_inputs(survey *s) {
    void **inputs = REGION_NEW(&s->scratch, void *, (size_t)s->input_count + s->literal_count);
    scalar *cells = REGION_NEW(&s->scratch, scalar, s->literal_count);
    if (!inputs || !cells) return NULL;
    for (int i = 0; i < s->work->graph->input_count; i++) {
        if (s->input_numbers[i] > 0) inputs[s->input_numbers[i] - 1] = s->work->inputs[i];
    }
    for (size_t i = 0, next = (size_t)s->input_count; i < s->literal_count; i++) {
        if (!s->literals[i].is_lifted) continue;
        scalar_store(&cells[i], s->literals[i].last.dtype, s->literals[i].last.value);
        inputs[next++] = &cells[i];
    }
    return inputs;
}

/* For an accelerator: the outputs' places, and then the inputs'. Only lifted literals are in plain host memory. */
static uint8_t *list_places(survey *s) {
    size_t resident_count = s->work->result_count + (size_t)s->input_count;
    uint8_t *places = REGION_NEW(&s->scratch, uint8_t, resident_count + s->literal_count);
    return places ? memset(places, IN_RESIDENT, resident_count) : NULL;
}

static keel_status execute(lazy_plans *plans, survey *s, const executable *plan, keel_error *err) {
    lazy_controls *controls = plans->controls;
    void **inputs = gather_inputs(s);
    bool needs_places = plans->options.device.shared != NULL;
    uint8_t *places = needs_places ? list_places(s) : NULL;
    if (!inputs || (needs_places && !places) || !journal_reserve(plans->heap, &plans->journal, plan->journal_room) ||
        !heap_buffer_reserve(plans->heap, &plans->arena, heap_fill_huge_pages(plans->heap, plan->arena_bytes), 0)) {
        return error_set(err, KEEL_ERROR_MEMORY, "out of memory for a graph that needs %zu bytes", plan->arena_bytes);
    }
    team workers;
    team_begin(&workers, plans->options.threads);
    run_args args = {
        .inputs = inputs,
        .outputs = s->work->outputs,
        .arena = plans->arena.data,
        .team = &workers,
        .input_places = places ? places + s->work->result_count : NULL,
        .output_places = places,
        .staging = &plans->staging,
        .journal = &plans->journal,
        .is_final = true,
        .poll = controls->poll,
        .poll_context = controls->poll_context,
        .observer = controls->observer,
    };
    keel_status status = plans->options.device.backend->run(plan, &args, err);
    team_end(&workers);
    controls->executions++;
    (status == KEEL_OK ? journal_commit : journal_roll_back)(&plans->journal);
    return status;
}

static keel_status run_survey(lazy_plans *plans, survey *s, keel_error *err) {
    if (!take_survey(s)) return error_no_memory(err, "a sync");
    s->key = hash_word(s->key, (uint64_t)plans->options.threads);
    family *known = (family *)lru_find(&plans->cache, s->key);
    if (known && !lift_changes(s, known)) {
        plans->controls->cache_hits++;
    } else {
        keel_status status = compile(plans, s, &known, err);
        if (status != KEEL_OK || !known) return status;
    }
    return execute(plans, s, known->plan, err);
}

keel_status lazy_plans_run(lazy_plans *plans, const lazy_work *work, keel_error *err) {
    survey s = {.work = work, .scratch = region_make(plans->heap)};
    float_mode host_mode;
    float_mode_enter(&host_mode);
    keel_status status = run_survey(plans, &s, err);
    float_mode_leave(&host_mode);
    region_free(&s.scratch);
    return status;
}
