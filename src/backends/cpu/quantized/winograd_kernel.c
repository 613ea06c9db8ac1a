/* A 3x3 IR_QUANTIZED_PRODUCT by the transforms of winograd.h. The weights are transformed as they are used, a panel at
 * a time, so that they stay in memory at one byte each. */
#include "backends/cpu/quantized/finish.h"
#include "backends/cpu/quantized/kernels.h"
#include "backends/cpu/quantized/winograd.h"

/* With fewer channels or tiles than these, the transforms cost what the products save. */
#define MIN_CHANNELS 24
#define MIN_TILES 9

/* A block's transformed input shares the second-level cache with a transformed panel. But it must have enough tiles to
 * repay the transform of that panel. */
#define BLOCK_BYTES (192 * 1024)
#define MIN_BLOCK_TILES 30
#define MAX_BLOCK_TILES 60

/* This padding between points keeps their values in different sets of the cache. */
#define SKEW_WORDS 16

typedef struct quantized_winograd_params {
    product_params product;
    const code_transforms *transforms;
    sum_finisher finish;
    window window;
    int64_t across, down;                            /* the tiles of an image */
    partition blocks, panel_blocks;                  /* of all tiles, and of the panels */
    int64_t row_words;                               /* of a transformed tile */
    int64_t input_stride, weight_stride, sum_stride; /* between points */
    const float *zeros;                              /* one pixel */
    work work;
    size_t offset; /* of its scratch memory */
} quantized_winograd_params;

typedef struct quantized_winograd_job {
    const quantized_winograd_params *params;
    const gemm_operands *operands;
} quantized_winograd_job;

typedef struct quantized_winograd_block {
    int64_t first, count;
    float *inputs, *weights, *sums, *lines;
} quantized_winograd_block;

/* The pixel of the output at which a tile starts. */
static window_position origin_of(const quantized_winograd_params *p, int64_t tile) {
    int64_t line = tile / p->across;
    return (window_position){line / p->down, {0, line % p->down * 2, tile % p->across * 2}};
}

static void transform_inputs(const quantized_winograd_job *job, const quantized_winograd_block *b) {
    const quantized_winograd_params *p = job->params;
    const window_axis *height = &p->window.axes[AXIS_HEIGHT], *width = &p->window.axes[AXIS_WIDTH];
    int64_t words = p->product.plan.row_words;
    for (int64_t i = 0; i < b->count; i++) {
        window_position origin = origin_of(p, b->first + i);
        const float *pixels[CODE_POINTS];
        for (int point = 0; point < CODE_POINTS; point++) {
            int64_t y = origin.at[AXIS_HEIGHT] + point / 4 - height->padding,
                    x = origin.at[AXIS_WIDTH] + point % 4 - width->padding;
            bool is_inside = y >= 0 && y < height->input && x >= 0 && x < width->input;
            pixels[point] = is_inside
                                ? job->operands->left + ((origin.image * height->input + y) * width->input + x) * words
                                : p->zeros;
        }
        p->transforms->input(b->inputs + i * p->row_words, p->input_stride, pixels, words);
    }
}

static void multiply_points(const quantized_winograd_job *job, const quantized_winograd_block *b, int64_t column,
                            int64_t columns, int64_t width) {
    static const code_context sums_alone = {.kind = SUMS_INTEGER};
    const quantized_winograd_params *p = job->params;
    const gemm_plan *plan = &p->product.plan.gemm;
    const char *panel = panel_at(&plan->problem.right, job->operands->right, 0, column).data;
    int64_t channels = plan->problem.right.depth.size, bytes = 9 * channels * columns;
    p->transforms->weights(b->weights, p->weight_stride, panel, channels, columns);

    partition gemm_rows = partition_by_size(b->count, tile_max_rows(plan->tiles, width));
    tile_stack t = {
        .columns = width, .end = channels / 2, .row_pitch = p->row_words, .context = &(code_panel){&sums_alone}};
    for (int64_t point = 0; point < CODE_POINTS; point++) {
        t.panel = b->weights + point * p->weight_stride;
        t.target = (epilogue_target){b->sums + point * p->sum_stride, width};
        t.prefetch = tile_prefetch_evenly(panel, bytes / CODE_POINTS, t.end, gemm_rows.count);
        t.prefetch.address += (uintptr_t)(bytes + point * bytes / CODE_POINTS);
        tile_multiply_rows(plan->tiles, &t, b->inputs + point * p->input_stride, &gemm_rows);
    }
}

static void store_outputs(const quantized_winograd_job *job, const quantized_winograd_block *b, int64_t column,
                          int64_t columns, int64_t width) {
    const quantized_winograd_params *p = job->params;
    const code_context *context = job->operands->context;
    int64_t height = p->window.axes[AXIS_HEIGHT].output, length = p->window.axes[AXIS_WIDTH].output;
    float *scales = b->lines, *lines[] = {scales + width, scales + (1 + 2 * b->count) * width};
    for (int64_t i = 0; i < width; i++)
        scales[i] = i < columns ? ((const float *)context->scales)[column + i] * context->left_scale : 0;
    for (int64_t i = 0, run; i < b->count; i += run) {
        window_position origin = origin_of(p, b->first + i);
        int64_t y = origin.at[AXIS_HEIGHT], x = origin.at[AXIS_WIDTH];
        run = min_i64(b->count - i, p->across - x / 2);
        p->transforms->output(lines[0], lines[1], b->sums + i * width, p->sum_stride, run, width);
        for (int64_t line = 0; line < min_i64(2, height - y); line++) {
            epilogue_target part =
                target_at(&job->operands->target, (origin.image * height + y + line) * length + x, column);
            p->finish(&(sum_block){lines[line], min_i64(2 * run, length - x), columns, width, true, scales}, &part);
        }
    }
}

static bool convolve_blocks(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const quantized_winograd_job *job = call->params;
    const quantized_winograd_params *p = job->params;
    const gemm_plan *plan = &p->product.plan.gemm;
    quantized_winograd_block b = {.first = -1, .inputs = scratch};
    b.weights = b.inputs + CODE_POINTS * p->input_stride;
    b.sums = b.weights + CODE_POINTS * p->weight_stride;
    b.lines = b.sums + CODE_POINTS * p->sum_stride;
    for (int64_t unit = begin; unit < end; unit++) {
        int64_t block = unit / p->panel_blocks.count, panels = unit % p->panel_blocks.count;
        if (b.first != partition_start(&p->blocks, block)) {
            b.first = partition_start(&p->blocks, block);
            b.count = partition_size(&p->blocks, block);
            transform_inputs(job, &b);
        }
        for (int64_t i = partition_start(&p->panel_blocks, panels); i < partition_start(&p->panel_blocks, panels + 1);
             i++) {
            int64_t column = i * plan->problem.right.width;
            int64_t columns = min_i64(plan->problem.right.width, p->window.output_channels - column);
            multiply_points(job, &b, column, columns, round_up(columns, plan->tiles->lanes));
            store_outputs(job, &b, column, columns, round_up(columns, plan->tiles->lanes));
        }
    }
    return true;
}

static keel_status run(const cpu_call *call) {
    const quantized_winograd_params *p = call->params;
    code_operands operands = product_operands(&p->product, call);
    code_context context;
    gemm_operands ready;
    KEEL_TRY(code_product_begin(&p->product.plan, &operands, call, &context, &ready));
    cpu_call blocks = *call;
    blocks.scratch = (char *)call->scratch + p->offset;
    work_share(&p->work, &blocks, &(quantized_winograd_job){p, &ready});
    return KEEL_OK;
}

/* ---- Planning ---- */

static int64_t tiles_along(const window *w, int axis) { return ceil_div(w->axes[axis].output, 2); }

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    window w = window_of_site(site);
    bool fits = window_is_planar(&w) && w.groups == 1 && site->inputs[IR_RIGHT_SCALES].dtype == KEEL_FLOAT32;
    for (int axis = AXIS_HEIGHT; axis <= AXIS_WIDTH; axis++)
        fits &=
            w.axes[axis].taps == 3 && w.axes[axis].stride == 1 && w.axes[axis].dilation == 1 && w.axes[axis].output > 1;
    return fits && !DOT_SELECT(code_feature_table, site->isa)->has_byte_dot &&
           w.input_channels <= MAX_WINOGRAD_CHANNELS && min_i64(w.input_channels, w.output_channels) >= MIN_CHANNELS &&
           w.batch * tiles_along(&w, AXIS_HEIGHT) * tiles_along(&w, AXIS_WIDTH) >= MIN_TILES &&
           quantized_product_kernel.choose(site, request);
}

static void plan_blocks(quantized_winograd_params *p, int threads) {
    const gemm_plan *plan = &p->product.plan.gemm;
    int64_t width = plan->problem.right.width, panels = panel_count(&plan->problem.right);
    int64_t steps = p->product.plan.row_words, tiles = p->window.batch * p->down * p->across;
    p->row_words = round_up(steps, plan->tiles->lanes);
    int64_t fitting = BLOCK_BYTES / (CODE_POINTS * p->row_words * (int64_t)sizeof(float));
    p->blocks = partition_by_size(tiles, min_i64(max_i64(fitting, MIN_BLOCK_TILES), MAX_BLOCK_TILES));

    double cycles = (double)tiles * CODE_POINTS * (double)(steps * panels * width) / (2.0 * plan->tiles->lanes);
    int64_t tasks = worthwhile_tasks(cycles, threads), largest = partition_largest(&p->blocks);
    p->panel_blocks = partition_make(panels, min_i64(panels, p->blocks.count >= tasks ? 1 : threads));
    p->input_stride = largest * p->row_words + SKEW_WORDS;
    p->weight_stride = steps * width + SKEW_WORDS;
    p->sum_stride = largest * width + SKEW_WORDS;
    int64_t words = CODE_POINTS * (p->input_stride + p->weight_stride + p->sum_stride) + (1 + 4 * largest) * width;
    p->work = work_in_tasks(convolve_blocks, p->blocks.count * p->panel_blocks.count, tasks,
                            (size_t)words * sizeof(float), threads);
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    quantized_winograd_params *p = REGION_NEW(memory, quantized_winograd_params, 1);
    if (!p || !product_prepare(site, memory, &p->product, out)) return false;
    p->transforms = ISA_SELECT(code_transform_table, site->isa);
    p->finish = *ISA_SELECT(finish_sums, site->isa);
    p->window = window_of_site(site);
    p->down = tiles_along(&p->window, AXIS_HEIGHT);
    p->across = tiles_along(&p->window, AXIS_WIDTH);
    p->zeros = p->product.plan.gemm.problem.windows->zeros;
    plan_blocks(p, site->threads);
    p->offset = reserve_scratch(out, p->work.scratch_bytes);
    out->params = p;
    return true;
}

const cpu_kernel quantized_winograd_kernel = {"conv_winograd_int8", IR_QUANTIZED_PRODUCT, choose, prepare, run, NULL};
