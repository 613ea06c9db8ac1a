#include "backends/cpu/reference/product.h"

#include <string.h>

#include "backends/cpu/reference/compensated.h"

#define TILE_AREA ((int64_t)TILE_SIZE * TILE_SIZE)

/* The columns whose sums stay in registers. It divides TILE_SIZE. */
#define STRIP 16

static void add_float_strip(compensated *sums, const scalar *left, const scalar *right, int64_t depth) {
    double strip[STRIP] = {0};
    for (int64_t k = 0; k < depth; k++) {
        KEEL_UNROLL
        for (int j = 0; j < STRIP; j++) strip[j] += left[k].f * right[k * TILE_SIZE + j].f;
    }
    for (int j = 0; j < STRIP; j++) compensated_add(&sums[j], strip[j]);
}

static void add_integer_strip(scalar *sums, const scalar *left, const scalar *right, int64_t depth) {
    for (int j = 0; j < STRIP; j++) {
        int64_t sum = sums[j].i;
        for (int64_t k = 0; k < depth; k++)
            sum = wrapping_add(sum, wrapping_mul(left[k].i, right[k * TILE_SIZE + j].i));
        sums[j].i = sum;
    }
}

static index_range range_from(int64_t first, int64_t size) {
    return (index_range){first, min_i64(TILE_SIZE, size - first)};
}

static void compute_tile(const cpu_call *call, reference_tile t, scalar *scratch) {
    const reference_product *p = call->params;
    scalar *sums = scratch;
    scalar *left = scratch + TILE_AREA;
    scalar *right = scratch + 2 * TILE_AREA;
    compensated *float_sums = (compensated *)(scratch + 3 * TILE_AREA);
    block_fill(sums, (scalar){0}, t.rows.count * TILE_SIZE);
    if (p->is_float) memset(float_sums, 0, (size_t)t.rows.count * TILE_SIZE * sizeof *float_sums);

    /* The last strip reads past the columns that are loaded. */
    if (t.columns.count % STRIP != 0) block_fill(right, (scalar){0}, min_i64(p->depth, TILE_SIZE) * TILE_SIZE);
    for (int64_t k = 0; k < p->depth; k += TILE_SIZE) {
        t.depth = range_from(k, p->depth);
        p->load_left(call, &t, left);
        p->load_right(call, &t, right);
        for (int64_t j = 0; j < t.columns.count; j += STRIP) {
            for (int64_t line = 0; line < t.rows.count * TILE_SIZE; line += TILE_SIZE) {
                if (p->is_float) {
                    add_float_strip(float_sums + line + j, left + line, right + j, t.depth.count);
                } else {
                    add_integer_strip(sums + line + j, left + line, right + j, t.depth.count);
                }
            }
        }
    }
    for (int64_t line = 0; p->is_float && line < t.rows.count * TILE_SIZE; line += TILE_SIZE) {
        for (int64_t j = line; j < line + t.columns.count; j++) sums[j].f = compensated_value(float_sums[j]);
    }
    p->store(call, &t, sums);
}

static bool compute_tiles(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    const reference_product *p = call->params;
    int64_t down = ceil_div(p->rows, TILE_SIZE);
    int64_t across = ceil_div(p->columns, TILE_SIZE);
    for (int64_t i = first; i < end; i++) {
        reference_tile t = {.batch = i / down / across,
                            .rows = range_from(i % down * TILE_SIZE, p->rows),
                            .columns = range_from(i / down % across * TILE_SIZE, p->columns)};
        compute_tile(call, t, scratch);
    }
    return true;
}

void product_plan(const cpu_site *site, reference_product *p) {
    int64_t tiles = p->batches * ceil_div(p->rows, TILE_SIZE) * ceil_div(p->columns, TILE_SIZE);
    double cost = (double)(min_i64(p->rows, TILE_SIZE) * min_i64(p->columns, TILE_SIZE)) * (double)(p->depth + 1);
    p->work = reference_work(site, compute_tiles, tiles, cost, 5 * TILE_AREA);
}

bool product_choose(const cpu_site *site, cpu_layout_request *request) {
    (void)request;
    for (int input = IR_EPILOGUE_BIAS; input < IR_EPILOGUE_END; input++) {
        if (reference_has_input(site, input)) return false;
    }
    return site->program.count == 0;
}
