#include "exec/lifting.h"

#include <string.h>

#include "exec/literals.h"

typedef struct literal_state {
    literal last;
    bool has_varied, is_lifted;
    bool is_of_update; /* it came with an in-place operator, as an optimizer's numbers do */
} literal_state;

/* The plan for all graphs that differ only in their lifted literals. */
typedef struct family {
    cached_plan head;
    int earlier_plans;
    literal_state literals[]; /* as many as any survey with this key has */
} family;

/* What one look at some work tells. Inputs are numbered afresh, so that those of dead nodes make no difference. */
typedef struct survey {
    const graph_work *work;
    region *scratch;
    bool *is_live;
    int *input_numbers; /* by the graph's number: 1 + the plan's, or 0 */
    int input_count;
    hash128 key, outline;
    literal_state *literals;
    size_t literal_count;
} survey;

/* ---- Surveying ---- */

/* Also returns how many literals the live nodes have. */
static size_t mark_live(survey *s) {
    const graph_work *work = s->work;
    for (size_t i = 0; i < work->result_count; i++) s->is_live[work->results[i].value->id] = true;
    for (size_t i = 0; i < work->assertion_count; i++) s->is_live[work->assertions[i]->id] = true;
    size_t literal_count = 0;
    for (size_t id = work->graph->node_count; id-- > 0;) {
        ir_value node = work->graph->nodes[id];
        s->is_live[id] |= work->is_whole && ir_has_trait(node->op, IR_HAS_EFFECT);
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
        s->literals[s->literal_count++] = (literal_state){literals[i], .is_of_update = is_of_update};
    }
}

static bool take_survey(survey *s) {
    const graph_work *work = s->work;
    const ir_graph *graph = work->graph;
    hash128 *places = REGION_NEW(s->scratch, hash128, graph->node_count);
    s->is_live = REGION_NEW(s->scratch, bool, graph->node_count);
    s->input_numbers = REGION_NEW(s->scratch, int, (size_t)graph->input_count);
    if (!places || !s->is_live || !s->input_numbers) return false;
    s->literals = REGION_NEW(s->scratch, literal_state, mark_live(s));
    if (!s->literals) return false;
    for (int i = 0; work->is_whole && i < graph->input_count; i++) number_input(s, i);
    for (size_t id = 0, place = 0; id < graph->node_count; id++) {
        if (s->is_live[id]) survey_node(s, graph->nodes[id], places, place++);
    }
    for (size_t i = 0; i < work->result_count; i++) {
        const ir_result *result = &work->results[i];
        int overwrites = result->overwrites == IR_NO_INPUT ? IR_NO_INPUT : number_input(s, result->overwrites);
        s->key =
            hash_word(hash_join(s->key, places[result->value->id]), (uint64_t)overwrites << 1 | result->is_scratch);
    }
    return true;
}

/* Lifts what the family has lifted. Returns whether its plan serves: whether no other literal differs from it. */
static bool compare_literals(survey *s, const family *known) {
    bool serves = true;
    for (size_t i = 0; i < s->literal_count; i++) {
        bool has_changed = s->literals[i].last.value.i != known->literals[i].last.value.i;
        s->literals[i].has_varied = known->literals[i].has_varied || has_changed;
        s->literals[i].is_lifted = known->literals[i].is_lifted;
        serves &= known->literals[i].is_lifted || !has_changed;
    }
    return serves;
}

/* A learning rate may hold still for many steps, so the numbers of updates are all lifted with the first that changes.
 */
static void lift_what_varies(survey *s) {
    for (literal_state *each = s->literals; each < s->literals + s->literal_count; each++) {
        each->is_lifted |= each->has_varied || (each->is_of_update && !s->work->is_whole);
    }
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
    const graph_work *work = s->work;
    ir_builder b = ir_builder_make(graph, err);
    graph->input_count = s->input_count;
    ir_value *copies = ir_alloc(&b, work->graph->node_count, sizeof(ir_value));
    for (size_t id = 0, next_literal = 0; id < work->graph->node_count && !ir_failed(&b); id++) {
        if (s->is_live[id]) copies[id] = copy_node(s, &b, work->graph->nodes[id], copies, &next_literal);
    }
    for (size_t i = 0; i < work->result_count && !ir_failed(&b); i++) {
        ir_result result = work->results[i];
        result.value = copies[result.value->id];
        if (result.overwrites != IR_NO_INPUT) result.overwrites = number_input(s, result.overwrites);
        ir_deliver(&b, result);
    }
    return b.status;
}

/* `earlier` is the family's last plan, or NULL. */
static keel_status compile(executor *e, survey *s, const compile_options *options, const family *earlier, family **out,
                           keel_error *err) {
    family *made = plan_create(&e->plans, sizeof(family) + s->literal_count * sizeof(literal_state));
    if (!made) {
        error_no_memory(err, "a plan");
        return KEEL_ERROR_MEMORY;
    }
    made->earlier_plans = earlier ? earlier->earlier_plans + 1 : 0;
    if (made->earlier_plans > s->work->patience) lift_what_varies(s);
    memcpy(made->literals, s->literals, s->literal_count * sizeof(literal_state));

    ir_graph graph = ir_graph_make(e->heap);
    keel_status status = extract(s, &graph, err);
    if (status == KEEL_OK) status = executor_compile(e, &graph, options, &made->head, err);
    ir_graph_free(&graph);
    if (status == KEEL_OK) {
        *out = made;
    } else {
        plan_release(&e->plans, &made->head);
    }
    return status;
}

static keel_status find_or_compile(executor *e, survey *s, const compile_options *options, lifted_plan *out,
                                   keel_error *err) {
    uint64_t variant = (uint64_t)s->input_count << 32 | (uint64_t)options->threads << 2 |
                       (uint64_t)(options->loose_outputs > 0) << 1 | options->is_frugal;
    plan_claim claim = {hash_word(hash_word(s->key, variant), options->generation)};
    KEEL_TRY(plan_cache_find(&e->plans, &claim, options->cancel, &out->family, err));
    family *known = (family *)out->family, *made = NULL;
    if (known && compare_literals(s, known)) return KEEL_OK;

    keel_status status = compile(e, s, options, known, &made, err);
    out->family = (cached_plan *)made;
    out->outcome = known ? FAMILY_RECOMPILED : FAMILY_NEW;
    if (!known) {
        plan_cache_fulfil(&e->plans, &claim, out->family);
    } else if (made) {
        plan_cache_replace(&e->plans, claim.key, out->family);
    }
    plan_release(&e->plans, (cached_plan *)known);
    return status;
}

keel_status lifting_plan(executor *e, const graph_work *work, const compile_options *options, region *scratch,
                         lifted_plan *out, keel_error *err) {
    survey s = {.work = work, .scratch = scratch};
    scalar *cells = take_survey(&s) ? REGION_NEW(scratch, scalar, s.literal_count) : NULL;
    if (!cells) return error_no_memory(err, "a plan");
    *out = (lifted_plan){.input_numbers = s.input_numbers, .outcome = FAMILY_FOUND, .outline = s.outline};
    KEEL_TRY(find_or_compile(e, &s, options, out, err));
    out->bound = (bound_code){out->family->code, (size_t)s.input_count, cells};
    for (const literal_state *each = s.literals; each < s.literals + s.literal_count; each++) {
        if (each->is_lifted) scalar_store(&cells[out->bound.literal_count++], each->last.dtype, each->last.value);
    }
    return KEEL_OK;
}
