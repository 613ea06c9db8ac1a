/* What the files that turn a graph into steps share. A view is only another placement. Errors are sticky. */
#ifndef KEEL_BACKENDS_CUDA_LOWERING_H
#define KEEL_BACKENDS_CUDA_LOWERING_H

#include "backends/cuda/program.h"

typedef enum wanted_order { ANY_ORDER, WANTS_ROW_MAJOR, WANTS_CHANNELS_LAST } wanted_order;

typedef struct lowered_node {
    placement at;
    bool is_alias; /* it did no work, and lies in what it read */

    /* What its readers make of it, from cuda_survey. */
    int uses;
    keel_dtype stored; /* a half type if that loses nothing that is read, and otherwise its own */
    wanted_order order;
    int wanted_in;        /* the buffer of the result that it becomes by reshapes and casts alone, or NO_BUFFER */
    ir_value joined_into; /* the concatenation that alone reads it, if it can be computed in its place there */
    int64_t joined_at;    /* along that one's axis */
    int joined_part, joined_depth;
    bool is_absorbed; /* its one reader computes it */
} lowered_node;

typedef struct lowering {
    device_lease *lease;
    cuda_program *program;
    text *source;
    region scratch;
    lowered_node *nodes;
    hash_table kernels, products; /* by what they compute; a kernel's value is 1 + its number */
    kernel *kernel;               /* the one being written */
    size_t step_capacity, block_capacity;
    keel_status status;
    keel_error *err;
} lowering;

/* ---- survey.c ---- */

/* Fills in what each node's readers make of it, and gives each result's buffer. */
void cuda_survey(lowering *l, const ir_graph *graph, int *homes);

/* Whether a map only casts, between float32 and that half type. */
bool cuda_is_half_cast(ir_value node, keel_dtype half);

/* What a concatenation gives the least and the greatest element of, as an index check does. Otherwise NULL. */
ir_value cuda_range_source(ir_value concat);

/* ---- steps.c ---- */

/* Whether all is still well, given whether an allocation succeeded. */
bool lowering_require(lowering *l, bool has_memory);

static inline placement dense_in(int buffer, keel_dtype dtype, const tensor_shape *shape, const axis_order *order) {
    return (placement){buffer, 0, dtype, layout_dense(shape, order)};
}

/* Whether it is dense in that order, and aligned. A NULL order is row-major, here and below. */
static inline bool is_plain(const placement *p, const axis_order *order) {
    return layout_is_dense(&p->layout, order) && p->offset % KERNEL_ALIGNMENT == 0;
}

placement lowering_block(lowering *l, keel_dtype dtype, const tensor_shape *shape, const axis_order *order);

/* Dense room for a node's value: the buffer of its result, if that has this dtype and order, and otherwise a block. */
placement lowering_room(lowering *l, ir_value node, keel_dtype dtype, const axis_order *order);

/* The first operand is the one that is written. */
void lowering_add_step(lowering *l, cuda_step step, const placement *operands, int count);

/* Adds a step for the kernel that has been written, and empties that. */
void lowering_add_kernel(lowering *l);

/* Each returns where it has put the elements. The second copies them only if they are not plain, or of another dtype.
 */
placement lowering_copy(lowering *l, placement to, const placement *from);
placement lowering_plain(lowering *l, const placement *from, keel_dtype dtype, const axis_order *order);

/* ---- lower_products.c ---- */

placement cuda_lower_matmul(lowering *l, ir_value node, const placement *inputs);
placement cuda_lower_conv(lowering *l, ir_value node, const placement *inputs);
placement cuda_lower_attention(lowering *l, ir_value node, const placement *inputs);

#endif
