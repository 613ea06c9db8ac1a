/* IR_IOTA and IR_RANDOM: each element is a function of its position. */
#include "backends/cpu/reference/kernels.h"
#include "base/philox.h"

static bool count_up(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    (void)scratch;
    int64_t *output = call->output;
    for (int64_t i = first; i < end; i++) output[i] = i;
    return true;
}

static bool prepare_iota(const cpu_site *site, region *memory, cpu_prepared *out) {
    work all = reference_work(site, count_up, shape_count(&site->output.layout.shape), 1, 0);
    return reference_keep_work(memory, &all, sizeof all, out);
}

const cpu_kernel reference_iota_kernel = {"reference iota", IR_IOTA, reference_accept, prepare_iota, work_run, NULL};

typedef struct reference_random_params {
    work work; /* split over Philox's blocks */
    sequence key;
    keel_dtype dtype;
    int64_t count, stream;
} reference_random_params;

typedef struct philox_words {
    uint64_t low, high;
} philox_words;

static KEEL_INLINE philox_words philox(uint64_t key, philox_words counter) {
    uint32_t k[2] = {(uint32_t)key, (uint32_t)(key >> 32)};
    uint32_t c[4] = {(uint32_t)counter.low, (uint32_t)(counter.low >> 32), (uint32_t)counter.high,
                     (uint32_t)(counter.high >> 32)};
    KEEL_UNROLL
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        uint64_t first = (uint64_t)c[0] * PHILOX_MULTIPLIER_0;
        uint64_t second = (uint64_t)c[2] * PHILOX_MULTIPLIER_1;
        c[0] = (uint32_t)(second >> 32) ^ c[1] ^ k[0];
        c[1] = (uint32_t)second;
        c[2] = (uint32_t)(first >> 32) ^ c[3] ^ k[1];
        c[3] = (uint32_t)first;
        k[0] += PHILOX_KEY_STEP_0;
        k[1] += PHILOX_KEY_STEP_1;
    }
    return (philox_words){c[0] | (uint64_t)c[1] << 32, c[2] | (uint64_t)c[3] << 32};
}

/* A float takes only as many bits as its dtype has digits, so that it cannot round up to 1. */
static bool draw(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    (void)scratch;
    const reference_random_params *p = call->params;
    scalar key[2];
    sequence_load(&p->key, call->inputs[0], 0, 2, key);

    /* The key, the stream and the position have more bits than Philox takes, so the first two are mixed down. */
    philox_words mixed = philox((uint64_t)key[0].i, (philox_words){(uint64_t)key[1].i, (uint64_t)p->stream});
    for (int64_t block = first; block < end; block++) {
        philox_words bits = philox(mixed.low, (philox_words){(uint64_t)block, mixed.high});
        if (p->dtype == KEEL_INT64) {
            ((int64_t *)call->output)[block] = (int64_t)bits.low;
        } else if (p->dtype == KEEL_FLOAT64) {
            ((double *)call->output)[block] = (double)(bits.low >> 11) * 0x1p-53;
        } else {
            uint32_t words[] = {(uint32_t)bits.low, (uint32_t)(bits.low >> 32), (uint32_t)bits.high,
                                (uint32_t)(bits.high >> 32)};
            float *four = (float *)call->output + 4 * block;
            for (int64_t i = 0; i < min_i64(4, p->count - 4 * block); i++) four[i] = (float)(words[i] >> 8) * 0x1p-24f;
        }
    }
    return true;
}

static bool prepare_random(const cpu_site *site, region *memory, cpu_prepared *out) {
    reference_random_params p = {.key = sequence_of(&site->inputs[0], EVERY_AXIS),
                                 .dtype = site->output.dtype,
                                 .count = shape_count(&site->output.layout.shape),
                                 .stream = *site->attrs.index};
    p.work = reference_work(site, draw, p.dtype == KEEL_FLOAT32 ? ceil_div(p.count, 4) : p.count, 8, 0);
    return reference_keep_work(memory, &p, sizeof p, out);
}

const cpu_kernel reference_random_kernel = {"reference random", IR_RANDOM, reference_accept,
                                            prepare_random,     work_run,  NULL};
