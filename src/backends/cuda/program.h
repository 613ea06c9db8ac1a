/* A graph compiled for a GPU: a list of launches over numbered buffers. The graph's inputs come first, then its
 * outputs, then the blocks of the arena. It is immutable, but for the replay that each lease keeps to itself. */
#ifndef KEEL_BACKENDS_CUDA_PROGRAM_H
#define KEEL_BACKENDS_CUDA_PROGRAM_H

#include "backends/cuda/products.h"
#include "plan/place.h"

#define NO_BUFFER (-1)

typedef struct cuda_operand {
    int buffer; /* NO_BUFFER for one that a product lacks */
    int64_t offset;
} cuda_operand;

typedef struct cuda_step {
    cuda_operand *operands;
    int operand_count;
    const product_plan *product; /* NULL for a kernel */
    size_t kernel;
    unsigned blocks, threads;
    bool writes_input;
} cuda_step;

enum { BUFFER_IS_USED = 1, BUFFER_IS_WRITTEN = 2 };

typedef struct cuda_program {
    device_program head;
    region memory; /* owns the program itself too */
    int input_count, external_count;
    uint8_t *external_uses; /* for each input and output */
    plan_block *blocks;
    cuda_step *steps;
    size_t block_count, step_count;

    void *module, **kernels;
    size_t kernel_count;
    product_plan *products;
    mutex product_lock;
    _Atomic(struct replay *) replays;
} cuda_program;

/* Fills in the buffers, steps and products, and appends the kernels to `source`. Rewrites nothing. */
KEEL_MUST_CHECK keel_status cuda_lower(device_lease *lease, const ir_graph *graph, cuda_program *program, text *source,
                                       keel_error *err);

/* As in the accelerator table. */
keel_status cuda_run(device_lease *lease, const device_program *head, device_buffer *const *inputs,
                     device_buffer *const *outputs, bool *has_written, keel_error *err);

/* Whether cuda_lower knows the primitive. */
bool cuda_can_lower(ir_op op);

/* ---- epilogues.c. Both are passes over maps of one operation. ---- */

/* Adds nodes that convert each product's weights and bias, and attention's mask, to the form that the libraries want.
 * Constant folding then does those conversions once. */
KEEL_MUST_CHECK keel_status cuda_prepare_operands(const cuda_context *context, ir_graph *graph, keel_error *err);

/* Moves the bias, the residual and the ReLU that follow a product into its epilogue. It comes after that folding. */
KEEL_MUST_CHECK keel_status cuda_fuse_epilogues(ir_graph *graph, keel_error *err);

/* ---- replay.c ---- */

/* What one lease keeps for one program. */
typedef struct replay replay;

/* Finds or makes the lease's replay, which the program owns. Returns NULL if memory runs out. */
replay *replay_of(cuda_program *program, device_lease *lease);

/* Gives the address of an input or output for the next launch. NULL is for one that is not used. */
void replay_bind(replay *r, int buffer, void *address);

/* Launches every step, and sets `*has_written` once one that writes to an input is under way. */
KEEL_MUST_CHECK keel_status replay_launch(replay *r, bool *has_written, keel_error *err);

/* With `is_current` unset, only the host's memory is freed. */
void replay_free_all(const cuda_api *api, cuda_program *program, bool is_current);

#endif
