/* The planner places the largest block first. Each block goes into the tightest gap between the placed blocks that are
 * alive at the same time. If that wastes room, it tries again, and starts with the block that ended up highest. */
#include "plan/place.h"

#include <string.h>

#include "base/region.h"
#include "plan/sort.h"

/* With more pairs of blocks alive together than this, planning would no longer be about linear. Blocks that live longer
 * than LONG_LIFE steps then get room of their own, which leaves each of the others few neighbours. */
#define MAX_PAIRS ((size_t)1 << 21)
#define LONG_LIFE 32

#define MAX_TRIES 4
#define TOLERATED_WASTE 32 /* a try is good enough if it wastes at most 1/32 of the peak */

#define UNPLACED SIZE_MAX

typedef struct planner {
    plan_block *blocks;
    sort_item *order; /* the blocks that share the arena; `value` is the index */
    size_t count;
    size_t *first_neighbour; /* by block, with one more at the end */
    uint32_t *neighbours;
    sort_item *nearby;
    size_t floor, top;
} planner;

static size_t room_of(const plan_block *block) { return align_up(block->bytes, TENSOR_ALIGNMENT); }

/* `order` is sorted by first step. Returns the end of the range of later entries whose lifetimes overlap that of the
 * block at `place`. */
static size_t overlap_end(const planner *p, size_t place) {
    size_t last_step = p->blocks[p->order[place].value].last_step, low = place + 1, high = p->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (p->order[middle].key <= last_step) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static size_t count_pairs(const planner *p) {
    size_t pairs = 0;
    for (size_t place = 0; place < p->count; place++) pairs += overlap_end(p, place) - place - 1;
    return pairs;
}

static void set_long_lives_apart(planner *p) {
    size_t kept = 0;
    for (size_t place = 0; place < p->count; place++) {
        plan_block *block = &p->blocks[p->order[place].value];
        if (block->last_step - block->first_step <= LONG_LIFE) {
            p->order[kept++] = p->order[place];
        } else {
            block->offset = p->floor;
            p->floor += room_of(block);
        }
    }
    p->count = kept;
}

/* The first round counts each block's neighbours; the second fills each list from its end. */
static void link_neighbours(planner *p, size_t block_count) {
    for (int round = 0; round < 2; round++) {
        for (size_t place = 0; place < p->count; place++) {
            for (size_t other = place + 1, end = overlap_end(p, place); other < end; other++) {
                size_t a = p->order[place].value, b = p->order[other].value;
                if (round == 0) {
                    p->first_neighbour[a]++;
                    p->first_neighbour[b]++;
                } else {
                    p->neighbours[--p->first_neighbour[a]] = (uint32_t)b;
                    p->neighbours[--p->first_neighbour[b]] = (uint32_t)a;
                }
            }
        }
        for (size_t i = 1; round == 0 && i <= block_count; i++) p->first_neighbour[i] += p->first_neighbour[i - 1];
    }
}

static void place_block(planner *p, size_t index) {
    size_t count = 0;
    for (size_t i = p->first_neighbour[index]; i < p->first_neighbour[index + 1]; i++) {
        const plan_block *other = &p->blocks[p->neighbours[i]];
        if (other->offset != UNPLACED) p->nearby[count++] = (sort_item){other->offset, other->offset + room_of(other)};
    }
    sort_items(p->nearby, count);

    plan_block *block = &p->blocks[index];
    size_t free_from = p->floor, tightest = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        size_t gap = p->nearby[i].key > free_from ? p->nearby[i].key - free_from : 0;
        if (gap >= room_of(block) && gap < tightest) {
            tightest = gap;
            block->offset = free_from;
        }
        free_from = max_size(free_from, p->nearby[i].value);
    }
    if (block->offset == UNPLACED) block->offset = free_from;
    p->top = max_size(p->top, block->offset + room_of(block));
}

/* Places the blocks in their current order. Then moves the block that set the arena's size to the front, for the next
 * try. */
static void try_order(planner *p) {
    p->top = p->floor;
    for (size_t place = 0; place < p->count; place++) p->blocks[p->order[place].value].offset = UNPLACED;
    size_t highest = 0;
    for (size_t place = 0; place < p->count; place++) {
        size_t top = p->top;
        place_block(p, p->order[place].value);
        if (p->top > top) highest = place;
    }
    if (highest == 0) return;
    sort_item promoted = p->order[highest];
    memmove(p->order + 1, p->order, highest * sizeof *p->order);
    p->order[0] = promoted;
}

/* `best` has room for each block's offset. */
static void keep_best_try(planner *p, size_t block_count, size_t *best, plan_totals *totals) {
    size_t enough = totals->peak_live_bytes + totals->peak_live_bytes / TOLERATED_WASTE;
    totals->arena_bytes = SIZE_MAX;
    for (int tries = 0; tries < MAX_TRIES && totals->arena_bytes > enough; tries++) {
        try_order(p);
        if (p->top >= totals->arena_bytes) continue;
        totals->arena_bytes = p->top;
        for (size_t i = 0; i < block_count; i++) best[i] = p->blocks[i].offset;
    }
    for (size_t i = 0; i < block_count; i++) p->blocks[i].offset = best[i];
}

/* `order` has every block, by first step. */
static size_t peak_live_bytes(const planner *p) {
    sort_item *ends = p->nearby;
    for (size_t i = 0; i < p->count; i++) ends[i] = (sort_item){p->blocks[i].last_step, room_of(&p->blocks[i])};
    sort_items(ends, p->count);
    size_t live = 0, peak = 0, ended = 0;
    for (size_t place = 0; place < p->count; place++) {
        while (ends[ended].key < p->order[place].key) live -= ends[ended++].value;
        live += room_of(&p->blocks[p->order[place].value]);
        peak = max_size(peak, live);
    }
    return peak;
}

static bool place_all(plan_block *blocks, size_t count, region *scratch, plan_totals *totals) {
    planner p = {.blocks = blocks, .count = count};
    p.order = REGION_NEW(scratch, sort_item, count);
    p.nearby = REGION_NEW(scratch, sort_item, count);
    p.first_neighbour = REGION_NEW(scratch, size_t, count + 1);
    size_t *best = REGION_NEW(scratch, size_t, count);
    if (!p.order || !p.nearby || !p.first_neighbour || !best) return false;
    for (size_t i = 0; i < count; i++) p.order[i] = (sort_item){blocks[i].first_step, i};
    sort_items(p.order, count);
    totals->peak_live_bytes = peak_live_bytes(&p);

    if (count_pairs(&p) > MAX_PAIRS) set_long_lives_apart(&p);
    p.neighbours = REGION_NEW(scratch, uint32_t, 2 * count_pairs(&p));
    if (!p.neighbours) return false;
    link_neighbours(&p, count);

    for (size_t place = 0; place < p.count; place++) p.order[place].key = SIZE_MAX - blocks[p.order[place].value].bytes;
    sort_items(p.order, p.count);
    keep_best_try(&p, count, best, totals);
    return true;
}

keel_status plan_place(plan_block *blocks, size_t count, heap *memory, plan_totals *totals, keel_error *err) {
    size_t room = SIZE_MAX / 4;
    for (size_t i = 0; i < count; i++) {
        if (blocks[i].bytes >= room || room_of(&blocks[i]) >= room || i == UINT32_MAX) {
            return error_set(err, KEEL_ERROR_MEMORY, "the plan needs more memory than can be addressed");
        }
        room -= room_of(&blocks[i]);
    }
    region scratch = region_make(memory);
    bool is_placed = place_all(blocks, count, &scratch, totals);
    region_free(&scratch);
    return is_placed ? KEEL_OK : error_no_memory(err, "planning");
}
