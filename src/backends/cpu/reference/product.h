/* A batch of matrix products, tile by tile: the common part of IR_MATMUL and IR_CONV. Each element of the result is
 * summed in the order of depth, so it does not depend on the number of threads. */
#ifndef KEEL_BACKENDS_CPU_REFERENCE_PRODUCT_H
#define KEEL_BACKENDS_CPU_REFERENCE_PRODUCT_H

#include "backends/cpu/reference/kernels.h"

/* The most rows, columns and steps of depth that are loaded at a time. */
#define TILE_SIZE 64

typedef struct index_range {
    int64_t first, count;
} index_range;

typedef struct reference_tile {
    int64_t batch;
    index_range rows, columns, depth;
} reference_tile;

/* This is the first member of a kernel's parameters. Each function moves one tile, whose lines are TILE_SIZE scalars
 * apart. */
typedef struct reference_product {
    work work; /* split over tiles of the result */
    int64_t batches, rows, columns, depth;
    bool is_float;
    void (*load_left)(const cpu_call *call, const reference_tile *t, scalar *out);       /* [rows, depth] */
    void (*load_right)(const cpu_call *call, const reference_tile *t, scalar *out);      /* [depth, columns] */
    void (*store)(const cpu_call *call, const reference_tile *t, const scalar *results); /* [rows, columns] */
} reference_product;

/* Sets `work` from the rest. */
void product_plan(const cpu_site *site, reference_product *p);

/* The `choose` of both kernels: it declines only an epilogue. */
bool product_choose(const cpu_site *site, cpu_layout_request *request);

#endif
