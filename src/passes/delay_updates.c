#include "passes/passes.h"
#include "passes/rewriter.h"

typedef struct delay {
    size_t last_read; /* of an input: the last node that reads it or a view of it */
    bool is_delayed;
} delay;

typedef struct delays {
    delay *nodes;
    size_t caught_up; /* no node before this one is still delayed */
} delays;

static void find_last_reads(const rewriter *r, delay *nodes) {
    for (size_t id = 0; id < r->old->node_count; id++) {
        ir_value node = r->old->nodes[id];
        for (int i = 0; r->facts[id].is_live && i < node->input_count; i++) {
            if (node->inputs[i]) nodes[ir_view_base(node->inputs[i])->id].last_read = id;
        }
    }
}

/* An update is delayed if its input is read again later. Its views and further updates are delayed with it. Returns
 * whether anything is delayed. */
static bool choose_what_to_delay(const rewriter *r, delay *nodes) {
    bool has_any = false;
    for (size_t id = 0; id < r->old->node_count; id++) {
        ir_value node = r->old->nodes[id];
        bool is_update = ir_has_trait(node->op, IR_UPDATES);
        if (!r->facts[id].is_live || !(is_update || ir_is_view(node->op))) continue;
        ir_value base = ir_view_base(node->inputs[0]);
        bool is_early = is_update && base->op == IR_INPUT && nodes[base->id].last_read > id;
        nodes[id].is_delayed = is_early || nodes[base->id].is_delayed;
        has_any |= is_early;
    }
    return has_any;
}

/* Adds the delayed nodes before `end`, in their old order. */
static void catch_up(rewriter *r, delays *all, size_t end) {
    for (; all->caught_up < end && !ir_failed(&r->builder); all->caught_up++) {
        if (!all->nodes[all->caught_up].is_delayed) continue;
        ir_value node = r->old->nodes[all->caught_up];
        r->builder.origin = node->origin;
        r->rewritten[node->id] = rewriter_copy(r, node);
    }
}

static ir_value copy_unless_delayed(rewriter *r, ir_value node, void *context) {
    delays *all = context;
    if (all->nodes[node->id].is_delayed) return NULL;
    for (int i = 0; i < node->input_count; i++) {
        ir_value input = node->inputs[i];
        if (input && all->nodes[input->id].is_delayed) catch_up(r, all, (size_t)input->id + 1);
    }
    r->builder.origin = node->origin;
    return ir_failed(&r->builder) ? NULL : rewriter_copy(r, node);
}

keel_status pass_delay_updates(ir_graph *graph, keel_error *err) {
    rewriter r;
    delays all = {rewriter_begin(&r, graph, err) ? rewriter_table(&r, sizeof(delay)) : NULL};
    if (!all.nodes) return rewriter_finish(&r, graph);
    find_last_reads(&r, all.nodes);
    if (!choose_what_to_delay(&r, all.nodes)) {
        rewriter_free(&r);
        return KEEL_OK;
    }
    rewriter_visit(&r, copy_unless_delayed, &all);
    catch_up(&r, &all, graph->node_count);
    return rewriter_finish(&r, graph);
}
