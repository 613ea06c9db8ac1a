/* A library for bench/machine.py, which times these calls beside a model. Each shares its work between `threads`. */
#include <stdlib.h>
#include <string.h>

#include "base/pool.h"
#include "loops.h"

KEEL_API void ceiling_multiply_add(int64_t flops, int threads);
KEEL_API void ceiling_read(const float *values, int64_t count, int threads);

typedef struct job {
    const ceiling_loops *loops;
    const float *values; /* NULL to multiply and add instead */
    int64_t share;
} job;

static const ceiling_loops *best_loops(void) {
    const char *wanted = getenv("KEEL_ISA");
    int isa = ISA_COUNT - 1;
    while (isa > ISA_PORTABLE && (!system_has_isa(isa) || (wanted && strcmp(wanted, isa_name(isa)) != 0))) isa--;
    return ISA_SELECT(ceiling_table, isa);
}

static void run_share(void *context, int64_t index, int slot) {
    const job *j = context;
    (void)slot;
    volatile float kept =
        j->values ? j->loops->read(j->values + index * j->share, j->share) : j->loops->multiply_add(j->share);
    (void)kept;
}

/* The pool is never released, so that no call but the first pays to start its threads. */
static void run(const float *values, int64_t amount, int threads) {
    team workers;
    pool_retain();
    team_begin(&workers, threads);
    team_run(&workers, threads, run_share, &(job){best_loops(), values, amount / threads});
    team_end(&workers);
}

void ceiling_multiply_add(int64_t flops, int threads) { run(NULL, flops, threads); }
void ceiling_read(const float *values, int64_t count, int threads) { run(values, count, threads); }
