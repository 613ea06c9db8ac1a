#include "backends/cpu/contraction/gemm.h"

typedef struct gemm_job {
    const gemm_plan *plan;
    const gemm_operands *operands;
} gemm_job;

/* Some tiles and some panels of one product. */
typedef struct block {
    const gemm_plan *plan;
    const float *left;
    const void *right;
    sink sink;
    int64_t first_tile, tile_count;
    int64_t first_panel, end_panel;
    int64_t following_panel; /* where this thread probably goes next, or -1 */
    char *scratch;
} block;

/* The part of the sum that one pass over a block takes. */
typedef struct pass {
    int64_t first_segment, segment_count;
    int64_t begin, end; /* within each segment */
    bool is_first, is_last;
} pass;

typedef struct panel {
    matrix values;
    int64_t group, columns, output_column;
} panel;

static panel panel_of(const block *b, int64_t index) {
    const panel_format *format = &b->plan->problem.right;
    int64_t group = format->groups.size == 1 ? 0 : index / b->plan->group_panels;
    int64_t column = (index - group * b->plan->group_panels) * format->width;
    matrix plain = {b->right, format->dtype, format->depth.stride, format->columns.stride};
    return (panel){.values = b->plan->problem.is_packed ? panel_at(format, b->right, group, column)
                                                        : matrix_at(&plain, 0, column),
                   .group = group,
                   .columns = min_i64(format->width, format->columns.size - column),
                   .output_column = group * format->columns.size + column};
}

static row_span rows_of_tile(const gemm_plan *plan, int64_t index) {
    const partition *parts = &plan->tile_rows;
    if (plan->row_step == 1) {
        return (row_span){partition_start(parts, index), (int)partition_size(parts, index)};
    }
    int64_t length = plan->problem.windows->window.axes[AXIS_WIDTH].output;
    int64_t part = index % parts->count, set = index / parts->count;
    int64_t line = set / plan->row_step, phase = set % plan->row_step;
    int64_t first = partition_start(parts, part);
    int64_t end = min_i64(partition_start(parts, part + 1), ceil_div(length - phase, plan->row_step));
    return (row_span){line * length + phase + first * plan->row_step, (int)(end - first)};
}

static pass pass_of(const gemm_plan *plan, int64_t index) {
    int64_t segments = index, depth = 0;
    if (plan->depth_blocks.count > 1) {
        segments = index / plan->depth_blocks.count;
        depth = index % plan->depth_blocks.count;
    }
    return (pass){.first_segment = partition_start(&plan->segment_blocks, segments),
                  .segment_count = partition_size(&plan->segment_blocks, segments),
                  .begin = partition_start(&plan->depth_blocks, depth),
                  .end = partition_start(&plan->depth_blocks, depth + 1),
                  .is_first = index == 0,
                  .is_last = index == plan->segment_blocks.count * plan->depth_blocks.count - 1};
}

static int64_t pass_steps(const pass *p) { return p->segment_count * (p->end - p->begin); }

/* The rows of a panel that a pass takes. */
static panel panel_for_pass(const block *b, int64_t index, const pass *p) {
    panel part = panel_of(b, index);
    part.values = matrix_at(&part.values, p->first_segment * b->plan->depth + p->begin, 0);
    return part;
}

static void list_segments(const block *b, const pass *p) {
    const gemm_plan *plan = b->plan;
    row_span *spans = (row_span *)b->scratch;
    tile_segment *segments = (tile_segment *)(b->scratch + plan->segments_offset);
    float *patches = (float *)(b->scratch + plan->patches_offset);
    for (int64_t t = 0; t < b->tile_count; t++, segments += p->segment_count) {
        row_span span = spans[t] = rows_of_tile(plan, b->first_tile + t);
        const window_rows *windows = plan->problem.windows;
        if (!windows) {
            for (int i = 0; i < span.count; i++)
                segments->rows[i] = b->left + (span.first + i) * plan->problem.left_stride;
            continue;
        }
        window_request request = {span.first, plan->row_step, span.count, p->first_segment, p->segment_count};
        window_list_segments(windows, b->left, &request, segments, patches);
        if (windows->joins_width) patches += p->segment_count * span.count * plan->depth;
    }
}

/* A panel that the tiles fetch between them while they work on the one before it. */
typedef struct upcoming {
    tile_prefetch first; /* for the first tile */
    uintptr_t tile_offset;
    int64_t tiles; /* how many take part */
} upcoming;

static upcoming plan_prefetch(const panel *next, int64_t next_steps, int64_t steps, int64_t tiles) {
    const matrix *values = &next->values;
    int64_t size = float_bytes(values->dtype);
    bool is_row_major = values->column_stride == 1;
    if (is_row_major ? values->depth_stride == next->columns : values->column_stride == next_steps) {
        tile_prefetch share = tile_prefetch_share(values->data, next_steps * next->columns * size, steps, tiles);
        return (upcoming){share, share.step * (uintptr_t)steps, tiles};
    }
    if (!is_row_major) return (upcoming){0};

    /* The rows are far apart, so each tile takes a strip of every row. */
    tile_prefetch strip = {(uintptr_t)values->data, (uintptr_t)(values->depth_stride * size)};
    return (upcoming){strip, 128, ceil_div(next->columns * size, 128)};
}

/* Later passes add to what the first one stored, and only the last runs the program. */
static sink sink_for_pass(const block *b, const pass *p, int64_t column) {
    sink s = sink_at(&b->sink, 0, column);
    if (!p->is_first) {
        s.addend = s.out;
        s.bias = NULL;
    }
    if (!p->is_last) s.program = NULL;
    return s;
}

static const float *readable_panel(const block *b, const panel *part, int64_t steps) {
    const matrix *values = &part->values;
    bool is_padded = values->column_stride == 1 && values->depth_stride == part->columns &&
                     (part->columns & (b->plan->tiles->lanes - 1)) == 0;
    if (values->dtype == KEEL_FLOAT32 && is_padded) return values->data;
    float *copy = (float *)(b->scratch + b->plan->panel_offset);
    b->plan->copy->widen(copy, values, steps, part->columns);
    return copy;
}

static void multiply_panel(const block *b, const pass *p, const panel *part, const upcoming *next) {
    const gemm_plan *plan = b->plan;
    const row_span *spans = (const row_span *)b->scratch;
    sink first_row = sink_for_pass(b, p, part->output_column);
    tile t = {.columns = part->columns,
              .segments = (const tile_segment *)(b->scratch + plan->segments_offset),
              .segment_count = p->segment_count,
              .begin = part->group * plan->depth + p->begin,
              .end = part->group * plan->depth + p->end,
              .panel = readable_panel(b, part, pass_steps(p)),
              .sink = first_row};
    t.sink.stride *= plan->row_step;
    for (int64_t i = 0; i < b->tile_count; i++, t.segments += p->segment_count) {
        if (spans[i].count == 0) continue;
        int64_t offset = spans[i].first * first_row.stride;
        t.rows = spans[i].count;
        t.sink.out = first_row.out + offset;
        if (first_row.addend) t.sink.addend = first_row.addend + offset;
        t.prefetch = (tile_prefetch){(uintptr_t)t.panel, 0};
        if (i < next->tiles) {
            t.prefetch = (tile_prefetch){next->first.address + (uintptr_t)i * next->tile_offset, next->first.step};
        }
        plan->tiles->multiply(&t);
        sink_activate(&t.sink, t.rows, t.columns);
    }
}

static void multiply_tiles(const block *b) {
    for (int64_t index = 0;; index++) {
        pass p = pass_of(b->plan, index);
        pass following = pass_of(b->plan, p.is_last ? 0 : index + 1);
        if (p.begin == 0) list_segments(b, &p);
        for (int64_t i = b->first_panel; i < b->end_panel; i++) {
            bool ends_pass = i + 1 == b->end_panel;
            const pass *next_pass = ends_pass ? &following : &p;
            int64_t next_index = !ends_pass ? i + 1 : p.is_last ? b->following_panel : b->first_panel;
            upcoming next = {0};
            if (next_index >= 0) {
                panel next_part = panel_for_pass(b, next_index, next_pass);
                next = plan_prefetch(&next_part, pass_steps(next_pass), pass_steps(&p), b->tile_count);
            }
            panel part = panel_for_pass(b, i, &p);
            multiply_panel(b, &p, &part, &next);
        }
        if (p.is_last) return;
    }
}

static void multiply_thin(const block *b) {
    const gemm_plan *plan = b->plan;
    void (*kernel)(const thin_block *) =
        plan->method == GEMM_STREAM_ROWS ? plan->thin->stream_rows : plan->thin->dot_columns;
    for (int64_t t = b->first_tile; t < b->first_tile + b->tile_count; t++) {
        row_span span = rows_of_tile(plan, t);
        for (int64_t i = b->first_panel; i < b->end_panel; i++) {
            panel part = panel_of(b, i);
            thin_block thin = {.left = b->left + span.first * plan->problem.left_stride + part.group * plan->depth,
                               .left_stride = plan->problem.left_stride,
                               .right = part.values,
                               .rows = span.count,
                               .depth = plan->depth,
                               .columns = part.columns,
                               .sink = sink_at(&b->sink, span.first, part.output_column)};
            kernel(&thin);
            sink_activate(&thin.sink, thin.rows, thin.columns);
        }
    }
}

static void select_product(block *b, const gemm_operands *operands, int64_t product) {
    const gemm_problem *p = &b->plan->problem;
    b->sink = sink_at(&operands->sink, product * p->rows, 0);
    b->left = operands->left;
    b->right = operands->right;
    for (int axis = p->batch_rank - 1; axis >= 0; axis--) {
        int64_t at = product % p->batch[axis].size;
        product /= p->batch[axis].size;
        b->left += at * p->batch[axis].left_stride;
        b->right = element_at(b->right, p->right.dtype, at * p->batch[axis].right_stride);
    }
}

static void run_task(void *context, int64_t task, int slot) {
    const gemm_job *job = context;
    const gemm_plan *plan = job->plan;
    const partition *down = &plan->row_blocks, *across = &plan->column_blocks;
    block b = {.plan = plan};
    if (plan->method == GEMM_TILES) b.scratch = (char *)job->operands->scratch + (size_t)slot * plan->slot_bytes;

    int64_t index = partition_start(&plan->tasks, task), end = partition_start(&plan->tasks, task + 1);
    int64_t row = 0, column = 0, product = 0;
    if (index > 0) {
        row = index % down->count;
        column = index / down->count % across->count;
        product = index / down->count / across->count;
    }
    for (; index < end; index++) {
        select_product(&b, job->operands, product);
        b.first_tile = partition_start(down, row);
        b.tile_count = partition_size(down, row);
        b.first_panel = partition_start(across, column);
        b.end_panel = partition_start(across, column + 1);
        b.following_panel = b.first_panel;
        if (++row == down->count) {
            row = 0;
            column = (column + 1 == across->count) ? 0 : column + 1;
            product += column == 0;
            b.following_panel = column == 0 ? -1 : b.end_panel;
        }
        if (plan->method == GEMM_TILES) {
            multiply_tiles(&b);
        } else {
            multiply_thin(&b);
        }
    }
}

void gemm_run(const gemm_plan *plan, const gemm_operands *operands, team *workers) {
    gemm_job job = {plan, operands};
    run_tasks(workers, plan->tasks.count, run_task, &job);
}
