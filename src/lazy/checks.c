#include "lazy/checks.h"

#include <string.h>

#include "lazy/session_state.h"

/* A probe repeats work that the sync will do, so it has to stay small beside the call that it checks. */
#define PROBE_MAX_NODES 256
#define PROBE_ELEMENTS ((int64_t)1 << 20)
#define PROBE_ELEMENTS_PER_CHECKED 16

/* A probe is a small graph that checks one node. It stays empty if ranges prove the node safe. */
typedef struct probe {
    lazy_session *s;
    ir_graph graph;
    ir_builder b;
    void *inputs[PROBE_MAX_NODES];
    int nodes_left;
    int64_t elements_left;
    bool is_too_costly;
} probe;

/* ---- Copying what a check depends on ---- */

static bool is_index_arithmetic(ir_value x) {
    switch (x->op) {
    case IR_INPUT:
    case IR_BITCAST:
    case IR_MAP:
    case IR_IOTA:
    case IR_RANDOM:
    case IR_CONCAT:
    case IR_UPDATE:
    case IR_GATHER:
    case IR_ARG_REDUCE:
    case IR_ARGSORT: return true;
    case IR_SCATTER:
    case IR_REDUCE:
    case IR_SCAN: return !dtype_is_float(x->dtype); /* the sync might add floats in another order */
    default: return ir_is_view(x->op);
    }
}

/* The elements that copying x into a probe costs. A float input counts, since it may be a large weight that has to come
 * from an accelerator. */
static int64_t cost_of(ir_value x) {
    return ir_is_view(x->op) || (x->op == IR_INPUT && !dtype_is_float(x->dtype)) ? 0 : ir_count(x);
}

static ir_value copy_input(probe *p, ir_value x) {
    int number = p->graph.input_count;
    p->inputs[number] = (void *)session_read_input(p->s, x);
    if (!p->inputs[number]) p->b.status = p->s->recorder.builder.status;
    return ir_input(&p->b, number, x->dtype, x->shape);
}

static ir_value copy_value(probe *p, ir_value x) {
    check_facts *facts = session_facts_of(p->s, x);
    if (facts->copied_by == p->s->probe_count) return facts->copy;
    p->elements_left -= cost_of(x);
    if (!is_index_arithmetic(x) || --p->nodes_left < 0 || p->elements_left < 0) p->is_too_costly = true;
    if (p->is_too_costly || ir_failed(&p->b)) return ir_fail(&p->b, KEEL_ERROR_UNSUPPORTED, "the probe is too costly");

    ir_node copy = *x;
    ir_value *inputs = ir_alloc(&p->b, (size_t)x->input_count, sizeof(ir_value));
    for (int i = 0; inputs && i < x->input_count; i++) inputs[i] = copy_value(p, x->inputs[i]);
    copy.inputs = inputs;
    facts->copied_by = p->s->probe_count;
    return facts->copy = x->op == IR_INPUT ? copy_input(p, x) : ir_add(&p->b, &copy);
}

static ir_value copy_operand(probe *p, ir_value x) {
    if (x->op == IR_BROADCAST) x = x->inputs[0];
    p->elements_left += PROBE_ELEMENTS_PER_CHECKED * ir_count(x);
    return copy_value(p, x);
}

/* ---- The checks of each primitive ---- */

static bool is_within(probe *p, ir_value x, int64_t low, int64_t high) {
    if (ir_count(x) == 0) return true;
    element_range range = range_of(p->s, x);
    if (ir_failed(&p->s->recorder.builder)) p->b.status = p->s->recorder.builder.status;
    return range.low >= low && range.high <= high;
}

static void check_index(probe *p, ir_value index, int axis, int64_t size, bool wrap) {
    if (is_within(p, index, wrap ? -size : 0, size - 1)) return;
    if (size == 0 || axis + ir_rank(index) > KEEL_MAX_RANK) p->is_too_costly = true;
    ir_assert_indices(&p->b, copy_operand(p, index), axis, size, wrap);
}

static void check_indices(probe *p, ir_value node) {
    const ir_axis_attrs *along = node->attrs.along;
    int first = node->op == IR_GATHER ? 1 : 2;
    for (int i = first; i < node->input_count; i++) {
        int axis = along->axis + i - first;
        check_index(p, node->inputs[i], axis, ir_dim(node->inputs[0], axis), along->wrap);
    }
}

static void check_bags(probe *p, ir_value node) {
    ir_builder *b = &p->b;
    check_index(p, node->inputs[1], 0, ir_dim(node->inputs[0], 0), false);
    /* The lowering has asserted that the first bound is 0 and the last is the number of indices. */
    ir_value bounds = copy_value(p, node->inputs[2]);
    int64_t count = ir_dim(node, 0);
    ir_assert(b, ir_map2(b, MAP_LE, ir_slice_axis(b, bounds, 0, 0, count, 1), ir_slice_axis(b, bounds, 0, 1, count, 1)),
              "offsets cannot fall, or pass the number of indices");
}

/* The recorder's maps have one operation, which comes last. */
static void check_divisor(probe *p, ir_value node) {
    const map_instruction *code = node->program.code, *operand = &code[code[node->program.count - 1].operands[1]];
    if (ir_count(node) == 0) return;
    ir_value divisor = operand->opcode == MAP_INPUT ? node->inputs[operand->value.i] : NULL;
    if (divisor && (is_within(p, divisor, 1, INT64_MAX) || is_within(p, divisor, INT64_MIN, -1))) return;
    ir_value is_allowed =
        divisor ? ir_map_with(&p->b, MAP_NE, copy_operand(p, divisor), 0) : ir_int(&p->b, KEEL_BOOL, false);
    ir_assert(&p->b, is_allowed, "integer division by zero");
}

static void check_assertion(probe *p, ir_value node) {
    ir_value condition = node->inputs[0];
    int64_t passing = condition->dtype == KEEL_BOOL;
    if (!is_within(p, condition, passing, passing)) ir_assert(&p->b, copy_operand(p, condition), node->attrs.message);
}

static bool is_indexing(ir_value node) {
    return node->op == IR_GATHER || node->op == IR_SCATTER || node->op == IR_EMBEDDING_BAG;
}

static keel_status judge_node(lazy_session *s, ir_value node, check_outcome *out, keel_error *err) {
    probe p = {s, ir_graph_make(&s->heap), .nodes_left = PROBE_MAX_NODES, .elements_left = PROBE_ELEMENTS};
    p.b = ir_builder_make(&p.graph, err);
    p.b.origin = node->origin;
    s->probe_count++;
    switch (node->op) {
    case IR_GATHER:
    case IR_SCATTER: check_indices(&p, node); break;
    case IR_EMBEDDING_BAG: check_bags(&p, node); break;
    case IR_MAP: check_divisor(&p, node); break;
    case IR_ASSERT: check_assertion(&p, node); break;
    default: p.is_too_costly = true;
    }
    keel_status status = s->recorder.builder.status;
    if (status == KEEL_OK && !p.is_too_costly) status = p.b.status;
    if (status == KEEL_OK && !p.is_too_costly && p.graph.node_count > 0) {
        status = lazy_plans_run(&s->probes, &(graph_work){&p.graph, .is_whole = true}, p.inputs, p.inputs, err);
    }
    ir_graph_free(&p.graph);
    if (p.is_too_costly || status == KEEL_ERROR_VALUE) *out = (check_outcome){p.is_too_costly, is_indexing(node)};
    return status;
}

static bool cover_nodes(lazy_session *s) {
    size_t known = s->fact_count * sizeof(check_facts), needed = s->graph.node_count * sizeof(check_facts);
    if (!heap_buffer_reserve(&s->heap, &s->facts, needed, known)) return false;
    memset((char *)s->facts.data + known, 0, needed - known);
    s->fact_count = s->graph.node_count;
    return true;
}

keel_status checks_judge(lazy_session *s, size_t first, bool takes_integers, check_outcome *out, keel_error *err) {
    *out = (check_outcome){0};
    for (size_t id = first; id < s->graph.node_count && !out->needs_sync; id++) {
        ir_value node = s->graph.nodes[id];
        if (!ir_can_fail(node) || (is_indexing(node) && !takes_integers)) continue;
        if (!cover_nodes(s)) return error_no_memory(err, "checking a call");
        KEEL_TRY(judge_node(s, node, out, err));
    }
    return KEEL_OK;
}
