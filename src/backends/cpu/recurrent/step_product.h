/* A product of a recurrent layer's state with one of its weights, as an IR_MATMUL kernel does it. So a layer has that
 * kernel's dtypes, packing and accuracy. The rules of kernel.h apply. */
#ifndef KEEL_BACKENDS_CPU_RECURRENT_STEP_PRODUCT_H
#define KEEL_BACKENDS_CPU_RECURRENT_STEP_PRODUCT_H

#include "backends/cpu/kernel.h"

/* The weight is input number `input` of the layer. */
typedef struct product_site {
    const cpu_kernel *matmul;
    const cpu_site *layer;
    int input;
} product_site;

/* Returns the layout that the matmul kernel requests for the weight. */
cpu_input_request step_product_request(product_site site);

bool step_product_reads_packing(product_site site, const ir_packing *packing);

/* A weight that is no constant is packed at the start of each run, if enough steps will read it. */
typedef struct step_weight {
    ir_packing packing; /* no packer: it is read where it is */
    size_t offset;      /* in the layer's scratch memory */
} step_weight;

step_weight step_weight_prepare(product_site site);

/* Takes the room for its packed form from the layer's scratch memory. */
void step_weight_reserve(step_weight *weight, cpu_prepared *layer);

void step_weight_pack(const step_weight *weight, int input, const cpu_call *layer);

/* Where a run finds the weight once it is packed. */
const void *step_weight_data(const step_weight *weight, int input, const cpu_call *layer);

/* Prepares the product for dense row-major states of `rows` rows. False if memory runs out. */
KEEL_MUST_CHECK bool step_product_prepare(product_site site, const step_weight *weight, int64_t rows, int threads,
                                          region *memory, cpu_prepared *out);

#endif
