/* cuDNN's descriptors, for the files that describe a graph and choose its engine. Errors are sticky: after one, each
 * call does nothing. One thread at a time. */
#ifndef KEEL_BACKENDS_CUDA_DNN_H
#define KEEL_BACKENDS_CUDA_DNN_H

#include "backends/cuda/products.h"

typedef struct dnn_builder {
    device_lease *lease;
    const cuda_api *api;
    keel_status status;
    keel_error *err;
} dnn_builder;

/* The caller destroys what it creates. */
void *dnn_create(dnn_builder *d, dnn_descriptor_kind kind);
void dnn_set(dnn_builder *d, void *descriptor, int attribute, dnn_value_type type, int64_t count, const void *values);
void dnn_finalize(dnn_builder *d, void *descriptor);

/* A graph's tensors are numbered: each operand by its role, then the scalars, then those that are never stored. */
enum { DNN_FIRST_OPERAND_ID = 1, DNN_FIRST_SCALAR_ID = DNN_FIRST_OPERAND_ID + PRODUCT_OPERANDS };

/* Builds the graph of a convolution with its epilogue, or of attention. The plan owns it, and all its parts. */
void *dnn_describe(dnn_builder *d, const cuda_product *p, dnn_plan *plan);

#endif
