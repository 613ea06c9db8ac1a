/* A graph compiled for a GPU: a list of launches over numbered buffers. The graph's inputs come first, then its
 * outputs, then the blocks of the arena. It is immutable, but for the recordings that each lease keeps to itself. */
#ifndef KEEL_BACKENDS_CUDA_PROGRAM_H
#define KEEL_BACKENDS_CUDA_PROGRAM_H

#include "backends/cuda/products.h"
#include "plan/place.h"

typedef struct cuda_operand {
    int buffer;
    int64_t offset;
} cuda_operand;

typedef struct cuda_step {
    cuda_operand *operands;
    int operand_count;
    const matmul_plan *matmul; /* one of these two, or else a kernel */
    const conv_plan *conv;
    size_t kernel;
    unsigned blocks, threads;
    bool writes_input;
} cuda_step;

/* Layers repeat, so steps share these. */
typedef struct product_plan {
    matmul_plan matmul;
    conv_plan conv;
    struct product_plan *next;
} product_plan;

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
    mutex conv_lock;
    _Atomic(struct lease_recordings *) recordings;
} cuda_program;

/* Fills in the buffers, steps and products, and appends the kernels to `source`. Rewrites nothing. */
KEEL_MUST_CHECK keel_status cuda_lower(device_lease *lease, const ir_graph *graph, cuda_program *program, text *source,
                                       keel_error *err);

/* As in the accelerator table. */
keel_status cuda_run(device_lease *lease, const device_program *head, device_buffer *const *inputs,
                     device_buffer *const *outputs, bool *has_written, keel_error *err);

/* With `is_current` unset, only the host's memory is freed. */
void cuda_free_recordings(const cuda_api *api, cuda_program *program, bool is_current);

/* Whether cuda_lower knows the primitive. */
bool cuda_can_lower(ir_op op);

#endif
