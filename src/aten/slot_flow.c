#include "aten/slot_flow.h"

typedef struct flow_source {
    size_t slot;
    const struct flow_source *next;
} flow_source;

slot_flow slot_flow_make(heap *memory, size_t slot_count) {
    slot_flow flow = {region_make(memory)};
    flow.slots = REGION_NEW(&flow.memory, flow_slot, slot_count);
    flow.has_failed = !flow.slots;
    return flow;
}

void slot_flow_link(slot_flow *flow, size_t source, size_t result) {
    flow_source *added = flow->has_failed ? NULL : REGION_NEW(&flow->memory, flow_source, 1);
    flow->has_failed = !added;
    if (!added) return;
    *added = (flow_source){source, flow->slots[result].sources};
    flow->slots[result].sources = added;
}

void slot_flow_mark(slot_flow *flow, size_t slot, unsigned marks) {
    if (flow->has_failed) return;
    flow_slot *marked = &flow->slots[slot];
    if (marks & ~marked->marks && !marked->is_pending) {
        marked->is_pending = true;
        marked->next_pending = flow->pending;
        flow->pending = marked;
    }
    marked->marks |= marks;
}

bool slot_flow_spread(slot_flow *flow) {
    while (flow->pending) {
        flow_slot *result = flow->pending;
        flow->pending = result->next_pending;
        result->is_pending = false;
        for (const flow_source *s = result->sources; s; s = s->next) slot_flow_mark(flow, s->slot, result->marks);
    }
    return !flow->has_failed;
}
