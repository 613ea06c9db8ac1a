/* Splits a graph into phases that alternate between the device and the CPU, with as few as its dependencies allow.
 * Inputs are overwritten only after the last phase that can fail on data. One thread at a time. */
#ifndef KEEL_BACKENDS_OFFLOAD_PARTITION_H
#define KEEL_BACKENDS_OFFLOAD_PARTITION_H

#include "backends/offload/plan.h"

/* The graph of one phase, and where its inputs and outputs are. */
typedef struct graph_part {
    ir_graph graph;
    bool is_on_cpu;
    int *input_slots, *output_slots; /* in the graph's memory */
    size_t output_count;
} graph_part;

typedef struct graph_partition {
    const ir_graph *graph;
    struct placed_node *nodes;
    struct partition_phase *phases;
    int phase_count;

    /* These are complete once every phase has been extracted. */
    plan_slot *slots;
    plan_write *writes;
    size_t slot_count, write_count, output_count;
} graph_partition;

/* `is_on_cpu` has an item for each node, and no node may be dead. The partition is allocated in `memory`. Returns false
 * if that runs out. */
KEEL_MUST_CHECK bool graph_partition_make(const ir_graph *graph, const bool *is_on_cpu, region *memory,
                                          graph_partition *out);

/* Phases are extracted from the last to the first. The caller frees the part's graph, after a failure too. It has no
 * nodes if the phase has nothing to do. */
KEEL_MUST_CHECK keel_status partition_extract(graph_partition *p, int number, graph_part *out, keel_error *err);

/* Whether the part that was extracted last, for this phase, computes the node. */
bool partition_computes(const graph_partition *p, int number, ir_value node);

#endif
