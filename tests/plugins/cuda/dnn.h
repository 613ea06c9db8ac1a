/* The descriptors of the stand-in for cuDNN, for the file that runs their graphs. */
#ifndef KEEL_TESTS_PLUGINS_CUDA_DNN_H
#define KEEL_TESTS_PLUGINS_CUDA_DNN_H

#include "base/text.h"
#include "stand_in.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* attributes that every cuDNN 9 takes */

#define MAX_VALUES 16

typedef struct attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    union {
        int64_t values[MAX_VALUES];
        void *pointers[MAX_VALUES];
    };
} attribute;

typedef struct descriptor {
    cudnnBackendDescriptorType_t kind;
    bool is_final;
    attribute attributes[8];
    int count, uses;
    void *real; /* the real library's, if that is in use */

    /* Of an engine, its configuration and its plan. */
    const struct descriptor *graph;
    int heuristic, place;
} descriptor;

/* NULL if it has not been set. The others abort then. */
const attribute *find_optional(const descriptor *d, cudnnBackendAttributeName_t name);
const attribute *find(const descriptor *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type);

static inline const descriptor *part_of(const descriptor *d, cudnnBackendAttributeName_t name) {
    return find(d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR)->pointers[0];
}

/* Appends the members of a JSON object that say what a graph does, and to what. */
void describe_graph(const descriptor *graph, text *out);

/* The bytes of the tensors that a graph stores. */
int64_t graph_bytes(const descriptor *graph);

keel_dtype graph_dtype(const descriptor *graph);

void enqueue_graph(CUstream stream, const descriptor *graph, const descriptor *pack);

#endif
