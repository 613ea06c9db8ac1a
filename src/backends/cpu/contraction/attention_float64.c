/* IR_ATTENTION on doubles, as two products for each block of queries. A thread holds one block's scores and one head's
 * keys and values, so its memory grows in line with the number of keys. */
#include "backends/cpu/contraction/attention_float64.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/contraction/bare_tiles.h"
#include "backends/cpu/contraction/kernels.h"
#include "backends/cpu/vector/attention.h"

#define BLOCK_ROWS 48

/* Fewer queries than this read the keys and values where they lie. */
#define MIN_ROWS_TO_PACK 4

#define WORDS ((int64_t)(sizeof(double) / sizeof(float)))

typedef struct float64_attention {
    work work; /* split over the blocks of each head */
    const bare_tiles *tiles;
    softmax_function weigh;
    ir_attention_attrs attrs;
    cpu_operand operands[ATTENTION_OPERANDS];
    int64_t heads, heads_per_group, keys, key_size, value_size;
    partition blocks; /* of the queries */
    bool packs;
    int64_t score_pitch, keys_offset, values_offset; /* in doubles of scratch memory, which starts with the scores */
} float64_attention;

/* The right operand of a product, and its panels if it is packed. */
typedef struct right_operand {
    matrix plain;
    int64_t depth, columns;
    double *panels;
} right_operand;

static int64_t offset_of(const cpu_operand *operand, int64_t batch, int64_t head, int64_t position) {
    const int64_t *strides = operand->layout.strides;
    return batch * strides[0] + head * strides[1] + position * strides[2];
}

static void pack(const tile_kernels *tiles, const right_operand *f) {
    int64_t width = tile_panel_width(tiles, f->columns);
    for (int64_t column = 0; column < f->columns; column += width) {
        panel_piece piece = {.values = matrix_at(&f->plain, 0, column),
                             .steps = f->depth * WORDS,
                             .columns = min_i64(width, f->columns - column)};
        double *panel = f->panels + column * f->depth;
        tile_stack t;
        tiles->read_panel(&piece, (float *)panel, &t);
        if (t.panel != (float *)panel) memcpy(panel, t.panel, (size_t)(f->depth * piece.columns) * sizeof(double));
    }
}

/* Multiplies by the first `depth` rows of the right operand, and at least its first `columns`. */
static void multiply(const float64_attention *p, const double *left, int64_t left_pitch, int64_t rows,
                     const right_operand *f, int64_t depth, int64_t columns, double *out, int64_t out_pitch) {
    epilogue_target to = {(float *)out, out_pitch * WORDS};
    if (!p->packs) {
        panel_piece all = {.values = f->plain, .steps = depth * WORDS, .columns = columns};
        p->tiles->streaming.stream(&all, (const float *)left, rows, left_pitch * WORDS, &to);
        return;
    }
    const tile_kernels *tiles = &p->tiles->blocked;
    int64_t width = tile_panel_width(tiles, f->columns);
    partition tile_rows = partition_by_size(rows, tile_max_rows(tiles, width));
    for (int64_t column = 0; column < columns; column += width) {
        tile_stack t = {.columns = min_i64(width, f->columns - column),
                        .end = depth * WORDS,
                        .row_pitch = left_pitch * WORDS,
                        .panel = (const float *)(f->panels + column * f->depth),
                        .prefetch = TILE_NO_PREFETCH,
                        .target = target_at(&to, 0, column * WORDS)};
        tile_multiply_rows(tiles, &t, (const float *)left, &tile_rows);
    }
}

static void scale_and_mask(const float64_attention *p, const void *mask, int64_t offset, double *scores,
                           int64_t count) {
    int64_t stride = p->operands[ATTENTION_MASK].layout.strides[3];
    double scale = p->attrs.scale;
    if (!mask) {
        for (int64_t i = 0; i < count; i++) scores[i] *= scale;
    } else if (p->operands[ATTENTION_MASK].dtype == KEEL_BOOL) {
        static const double biases[] = {-INFINITY, 0};
        const uint8_t *attends = (const uint8_t *)mask + offset;
        for (int64_t i = 0; i < count; i++) scores[i] = scores[i] * scale + biases[attends[i * stride] != 0];
    } else {
        for (int64_t i = 0; i < count; i++) scores[i] = scores[i] * scale + ((const double *)mask)[offset + i * stride];
    }
}

static bool attend(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const float64_attention *p = call->params;
    const cpu_operand *query = &p->operands[ATTENTION_QUERY], *output = &p->operands[ATTENTION_OUTPUT];
    const cpu_operand *key = &p->operands[ATTENTION_KEY], *value = &p->operands[ATTENTION_VALUE];
    double *scores = scratch;
    right_operand keys = {
        {NULL, KEEL_FLOAT64, 1, key->layout.strides[2]}, p->key_size, p->keys, scores + p->keys_offset};
    right_operand values = {
        {NULL, KEEL_FLOAT64, value->layout.strides[2], 1}, p->keys, p->value_size, scores + p->values_offset};
    for (int64_t unit = begin; unit < end; unit++) {
        int64_t block = unit % p->blocks.count, head = unit / p->blocks.count % p->heads;
        int64_t batch = unit / p->blocks.count / p->heads, group = head / p->heads_per_group;
        keys.plain.data = (const double *)call->inputs[ATTENTION_KEY] + offset_of(key, batch, group, 0);
        values.plain.data = (const double *)call->inputs[ATTENTION_VALUE] + offset_of(value, batch, group, 0);
        if (p->packs && (unit == begin || (block == 0 && head % p->heads_per_group == 0))) {
            pack(&p->tiles->blocked, &keys);
            pack(&p->tiles->blocked, &values);
        }

        int64_t first = partition_start(&p->blocks, block), rows = partition_size(&p->blocks, block);
        int64_t in_sight = p->attrs.causal ? min_i64(first + rows, p->keys) : p->keys;
        const double *queries = (const double *)call->inputs[ATTENTION_QUERY] + offset_of(query, batch, head, first);
        multiply(p, queries, query->layout.strides[2], rows, &keys, p->key_size, in_sight, scores, p->score_pitch);
        for (int64_t i = 0; i < rows; i++) {
            double *row = scores + i * p->score_pitch;
            int64_t seen = p->attrs.causal ? min_i64(first + i + 1, in_sight) : in_sight;
            int64_t mask_offset = offset_of(&p->operands[ATTENTION_MASK], batch, head, first + i);
            scale_and_mask(p, call->inputs[ATTENTION_MASK], mask_offset, row, seen);
            p->weigh(row, seen);
            memset(row + seen, 0, (size_t)(in_sight - seen) * sizeof *row);
        }
        double *results = (double *)call->output + offset_of(output, batch, head, first);
        multiply(p, scores, p->score_pitch, rows, &values, in_sight, p->value_size, results, output->layout.strides[2]);
    }
    return true;
}

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    if (site->output.dtype != KEEL_FLOAT64 || site->attrs.attention->is_literal) return false;
    for (int i = ATTENTION_QUERY; i <= ATTENTION_VALUE; i++) {
        const tensor_layout *layout = &site->inputs[i].layout;
        request->inputs[i] = (cpu_input_request){.relayout = layout->shape.dims[3] > 1 && layout->strides[3] != 1,
                                                 .order = order_row_major()};
    }
    return true;
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    float64_attention *p = REGION_NEW(memory, float64_attention, 1);
    if (!p) return false;
    const int64_t *query = site->inputs[ATTENTION_QUERY].layout.shape.dims;
    const int64_t *value = site->inputs[ATTENTION_VALUE].layout.shape.dims;
    *p = (float64_attention){.tiles = bare_tiles_for(KEEL_FLOAT64, site->isa),
                             .weigh = *ISA_SELECT(softmax_of_doubles, site->isa),
                             .attrs = *site->attrs.attention,
                             .heads = query[1],
                             .heads_per_group = query[1] / value[1],
                             .keys = value[2],
                             .key_size = query[3],
                             .value_size = value[3],
                             .blocks = partition_by_size(query[2], BLOCK_ROWS),
                             .packs = query[2] >= MIN_ROWS_TO_PACK};
    for (int i = 0; i < ATTENTION_OUTPUT; i++) {
        if (site->inputs[i].dtype != KEEL_NO_DTYPE) p->operands[i] = site->inputs[i];
    }
    p->operands[ATTENTION_OUTPUT] = site->output;

    /* With an odd number of cache lines each, the rows of scores do not compete for the same sets of the cache. */
    const int64_t line = TENSOR_ALIGNMENT / sizeof(double);
    p->score_pitch = (ceil_div(p->keys, line) | 1) * line;
    p->keys_offset = partition_largest(&p->blocks) * p->score_pitch;
    p->values_offset = p->keys_offset + (p->packs ? p->score_pitch * p->key_size : 0);
    int64_t doubles = p->values_offset + (p->packs ? p->keys * round_up(p->value_size, line) : 0);
    double scores = (double)(query[0] * query[1] * query[2]) * (double)p->keys;
    double cycles = scores * (double)(p->key_size + p->value_size + 32) / 2 / p->tiles->blocked.lanes;
    p->work = work_make(attend, query[0] * p->heads * p->blocks.count, cycles, (size_t)doubles * sizeof(double),
                        site->threads);
    return work_publish(&p->work, out);
}

const cpu_kernel float64_attention_kernel = {"attention_float64", IR_ATTENTION, choose, prepare, work_run, NULL};
