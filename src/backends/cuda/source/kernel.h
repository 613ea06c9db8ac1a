/* Writes the CUDA C++ of one kernel, with its shapes and strides as constants. Running out of memory is sticky in the
 * text, so nothing here fails. One thread at a time.
 *
 * A kernel takes one struct of KERNEL_MAX_OPERANDS addresses. It is right for any number of blocks, and needs the
 * number of threads that it names. No data can make it reach outside its operands. */
#ifndef KEEL_BACKENDS_CUDA_SOURCE_KERNEL_H
#define KEEL_BACKENDS_CUDA_SOURCE_KERNEL_H

#include "ir/ir.h"

#define KERNEL_MAX_OPERANDS (KEEL_MAX_RANK + 2)

/* The alignment of every buffer, in bytes. It is the most that a thread loads at once, and what the libraries are
 * promised. */
#define KERNEL_ALIGNMENT 16

/* About as many threads as a large GPU holds at once. */
#define KERNEL_FULL_GPU (1 << 18)

/* Where a tensor lies in one of a program's buffers. A float32 value may lie there as halves, which kernels convert as
 * they read and write. A zeroed placement is no tensor. */
typedef struct cuda_placement {
    int buffer;
    int64_t offset; /* in bytes */
    keel_dtype dtype;
    tensor_layout layout;
} cuda_placement;

static inline bool placement_exists(const cuda_placement *p) { return p->dtype != KEEL_NO_DTYPE; }

cuda_placement placement_permute(const cuda_placement *p, const axis_order *order);

/* Moves some axes to the end, and counts their elements. */
cuda_placement placement_as_rows(const cuda_placement *p, uint32_t axes, int64_t *width);

typedef struct kernel {
    text body;
    cuda_placement operands[KERNEL_MAX_OPERANDS];
    int operand_count;
    unsigned blocks, threads;
    int lanes;     /* the adjacent elements that a thread takes at a time; 0 is 1 */
    bool is_large; /* its positions need 64 bits */
} kernel;

/* Appends what every module starts with. */
void kernel_write_prelude(text *out);

/* Appends the whole function, named k<number>. */
void kernel_write(const kernel *k, size_t number, text *out);

/* ---- Kernels. Each fills an empty `k`. `inputs` has a placement for each input that the node has. ---- */

void kernel_copy(kernel *k, const cuda_placement *to, const cuda_placement *from);
void kernel_map(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);
void kernel_iota(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);
void kernel_random(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);

void kernel_softmax(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);
void kernel_norm(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);
void kernel_attention(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);

/* A matmul of one row, with its epilogue, where each column of the right operand is dense. */
void kernel_matvec(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);

void kernel_gather(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);
void kernel_pool(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);
void kernel_bag(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);

/* `out` holds the node's first input already. */
void kernel_scatter(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs);

bool kernel_has_opcode(map_opcode opcode);

/* ---- Reductions and scans ---- */

/* How rows are shared out. Each is cut into `parts` of `span` elements, and a team of threads takes a part. */
typedef struct row_split {
    int64_t rows, width, parts, span;
    int team, lanes;
} row_split;

row_split kernel_split_rows(const cuda_placement *x, int64_t width, bool is_scan);

typedef struct reduction {
    ir_combiner combiner;
    keel_dtype dtype; /* of the totals */
    bool is_range;    /* there are two rows: the first gives its minimum, and the second its maximum */
} reduction;

/* Gives the total of each part, as [parts, rows]. */
void kernel_reduce(kernel *k, const row_split *split, reduction how, const cuda_placement *out,
                   const cuda_placement *x);

/* `earlier` is the scan of those totals, and is read if there are several parts. */
void kernel_scan(kernel *k, const row_split *split, reduction how, const cuda_placement *out, const cuda_placement *x,
                 const cuda_placement *earlier);

/* ---- Helpers for writing kernels ---- */

/* The most lanes that suit a tensor's dtype and divide `count`. */
int kernel_lanes(const cuda_placement *p, int64_t count);

/* Declares a tensor. `name(i)` is a reference to the element at row-major position i. `name.load(i)` and
 * `name.store(i, values)` take the kernel's lanes from a multiple of their number, in one access where they can. */
void kernel_bind(kernel *k, const char *name, const cuda_placement *p);

/* Each opens the kernel's one loop. In kernel_each_element, `i` counts to `count` over all threads, in steps of the
 * lanes. In kernel_each_part each team has an `item`, which is the positions from `first` to `end` of a `row`, and each
 * thread is a `member` of its team. All threads of a block go round that loop together, so a team's item may be
 * empty. */
void kernel_each_element(kernel *k, int64_t count);
void kernel_each_part(kernel *k, const row_split *split);

/* Sets the lanes for a kernel that writes all of `out` in row-major order. They divide `run`. */
void kernel_choose_lanes(kernel *k, const cuda_placement *out, int64_t run);

/* The C++ types that a dtype is computed in and stored as, an expression for a value, and a combiner's function. */
const char *kernel_type(keel_dtype dtype);
const char *kernel_stored_type(keel_dtype dtype);
void kernel_constant(kernel *k, keel_dtype dtype, scalar value);
const char *kernel_combiner(ir_combiner combiner);

/* Returns the dtype in which one thread should combine `terms` terms. A long sum in float32 loses accuracy. */
static inline keel_dtype kernel_total_dtype(ir_combiner combiner, keel_dtype dtype, int64_t terms) {
    return combiner == IR_SUM && dtype == KEEL_FLOAT32 && terms > 128 ? KEEL_FLOAT64 : dtype_compute(dtype);
}

/* C++ for the kernels, which the C compiler only turns into a string. */
#define KERNEL_QUOTE(...) #__VA_ARGS__
#define KERNEL_SOURCE(...) KERNEL_QUOTE(__VA_ARGS__) "\n"

/* The part of the prelude that kernel_attention needs. */
extern const char kernel_attention_source[];

#endif
