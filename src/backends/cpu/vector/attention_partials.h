/* The sums that attention.isa.c, which includes this, keeps for each part of the keys when a run splits them. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_ATTENTION_PARTIALS_H
#define KEEL_BACKENDS_CPU_VECTOR_ATTENTION_PARTIALS_H

#include "backends/cpu/vector/attention_block.h"

enum { PARTIAL_LARGEST, PARTIAL_SUM, PARTIAL_TOTALS };

static float *partial_of(const attention_params *p, int64_t group, int64_t part, int64_t row) {
    return p->partials + ((group * p->parts.count + part) * p->rows + row) * ATTENTION_PARTIAL_FLOATS(p->value_size);
}

static void store_partials(const query_block *b, int64_t group, int64_t part) {
    int64_t size = b->p->value_size;
    for (int64_t row = 0; row < b->rows; row++) {
        float *partial = partial_of(b->p, group, part, row);
        partial[PARTIAL_LARGEST] = b->largest[row];
        partial[PARTIAL_SUM] = b->sums[row];
        memcpy(partial + PARTIAL_TOTALS, b->totals + row * padded(size), (size_t)size * sizeof(float));
    }
}

/* Leaves a block that has just been started as if it had met the keys of all parts. */
static void merge_partials(query_block *b, int64_t group) {
    const attention_params *p = b->p;
    int64_t size = p->value_size;
    for (int64_t row = 0; row < b->rows; row++) {
        for (int64_t part = 0; part < p->parts.count; part++) {
            b->largest[row] = fmaxf(b->largest[row], partial_of(p, group, part, row)[PARTIAL_LARGEST]);
        }
        float *totals = memset(b->totals + row * padded(size), 0, (size_t)padded(size) * sizeof(float));
        for (int64_t part = 0; part < p->parts.count; part++) {
            const float *partial = partial_of(p, group, part, row);
            if (partial[PARTIAL_SUM] == 0) continue; /* its keys were all skipped, and its totals never written */
            float share = expf(partial[PARTIAL_LARGEST] - b->largest[row]);
            b->sums[row] += share * partial[PARTIAL_SUM];
            for (int64_t i = 0; i < size; i += VF32_LANES) {
                vf32 own = load_part(partial + PARTIAL_TOTALS + i, min_i64(VF32_LANES, size - i));
                vf32_store(totals + i, vf32_fma(own, vf32_splat(share), vf32_load(totals + i)));
            }
        }
    }
}

#endif
