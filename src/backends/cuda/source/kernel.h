/* Writes the CUDA C++ of one kernel, with its shapes and strides as constants. Running out of memory is sticky in the
 * text, so nothing here fails. One thread at a time.
 *
 * A kernel takes one struct of KERNEL_MAX_OPERANDS addresses, and is right for any number of blocks, and for any power
 * of two of threads in each. No data can make it reach outside its operands. */
#ifndef KEEL_BACKENDS_CUDA_SOURCE_KERNEL_H
#define KEEL_BACKENDS_CUDA_SOURCE_KERNEL_H

#include "ir/ir.h"

#define KERNEL_MAX_OPERANDS (KEEL_MAX_RANK + 2)

/* Where a tensor lies in one of a program's buffers. */
typedef struct placement {
    int buffer;
    int64_t offset; /* in bytes */
    keel_dtype dtype;
    tensor_layout layout;
} placement;

typedef struct kernel {
    text body;
    placement operands[KERNEL_MAX_OPERANDS];
    int operand_count;
    unsigned blocks, threads;
    bool is_large; /* its positions need 64 bits */
} kernel;

/* What every module starts with. */
extern const char kernel_prelude[];

/* Appends the whole function, named k<number>. */
void kernel_write(const kernel *k, size_t number, text *out);

placement placement_permute(const placement *p, const axis_order *order);

/* ---- Kernels. Each fills an empty `k`. `inputs` has a placement for each input that the node has. ---- */

void kernel_copy(kernel *k, const placement *to, const placement *from);
void kernel_map(kernel *k, const ir_node *node, const placement *out, const placement *inputs);
void kernel_iota(kernel *k, const ir_node *node, const placement *out, const placement *inputs);
void kernel_random(kernel *k, const ir_node *node, const placement *out, const placement *inputs);

void kernel_reduce(kernel *k, const ir_node *node, const placement *out, const placement *inputs);
void kernel_softmax(kernel *k, const ir_node *node, const placement *out, const placement *inputs);
void kernel_norm(kernel *k, const ir_node *node, const placement *out, const placement *inputs);

void kernel_gather(kernel *k, const ir_node *node, const placement *out, const placement *inputs);
void kernel_pool(kernel *k, const ir_node *node, const placement *out, const placement *inputs);
void kernel_bag(kernel *k, const ir_node *node, const placement *out, const placement *inputs);

/* `out` holds the node's first input already. */
void kernel_scatter(kernel *k, const ir_node *node, const placement *out, const placement *inputs);

bool kernel_has_opcode(map_opcode opcode);

/* ---- For those ---- */

/* Declares `name(i)`, a reference to the element at row-major position i. */
void kernel_bind(kernel *k, const char *name, const placement *p);

/* Each opens the kernel's one loop. In the first, `i` counts to `count` over all threads. In the second, `row` counts
 * over the blocks, and ACROSS(j) then counts to `width` over a block's threads. */
void kernel_each_element(kernel *k, int64_t count);
void kernel_each_row(kernel *k, int64_t rows, int64_t width);

/* The C++ types that a dtype is computed in and stored as, an expression for a value, and a combiner's function. */
const char *kernel_type(keel_dtype dtype);
const char *kernel_stored_type(keel_dtype dtype);
void kernel_constant(kernel *k, keel_dtype dtype, scalar value);
const char *kernel_combiner(ir_combiner combiner);

/* The dtype in which one thread should combine so many terms. A float that takes many drifts. */
static inline keel_dtype kernel_total_dtype(ir_combiner combiner, keel_dtype dtype, int64_t terms) {
    return combiner == IR_SUM && dtype == KEEL_FLOAT32 && terms > 128 ? KEEL_FLOAT64 : dtype;
}

#endif
