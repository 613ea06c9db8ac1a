/* A pointwise convolution and the depthwise one that alone reads it, as in MobileNets. The value between them is the
 * largest in such a network, and is never stored: each panel of its channels passes through a ring of a few lines. */
#include <string.h>

#include "backends/cpu/contraction/depthwise_band.h"
#include "backends/cpu/contraction/kernels.h"
#include "backends/cpu/contraction/panel_copy.h"
#include "backends/cpu/contraction/panels.h"

/* The ring shares the first-level cache with a panel and the rows that it multiplies. But a band of lines must have
 * enough pixels to pay for its calls. */
#define RING_BYTES (16 * 1024)
#define MIN_BAND_PIXELS 96
#define MAX_BAND_LINES 32
#define MAX_RING_LINES (2 * MAX_BAND_LINES + 3)

/* Every panel reads all of a strip's input, which so should stay in the second-level cache. */
#define STRIP_BYTES (256 * 1024)

/* Strips that meet both compute the lines that they share. A strip has at least this many lines for each of those. */
#define LINES_PER_SHARED_LINE 12

/* The product takes its whole depth in one pass, and each panel needs some pixels to pay for its calls. */
#define MAX_DEPTH 1024
#define MIN_PIXELS 25

typedef struct pair_params {
    work work; /* of images * strips * panel blocks. Its scratch memory has the ring, a line of zeros and a panel */
    const tile_kernels *tiles;
    const panel_copy_kernels *copy;
    band_convolver convolve;
    panel_format format;
    window window; /* of the depthwise convolution */
    epilogue expansion, depthwise;
    int64_t band_lines, ring_lines; /* of the output, and of the input under them */
    int64_t line_floats;
    partition strips, panel_blocks; /* of one image's output lines, and of the panels */
} pair_params;

/* One panel of one image on its way through the ring. */
typedef struct passage {
    const pair_params *params;
    const float *input;
    float *ring;
    tile_stack product;
    int64_t next_line;  /* the first that is not in the ring yet */
    int64_t first_line; /* the one that is in its first place, in the first round */
} passage;

/* ---- Running ---- */

static float *line_in_ring(const passage *at, int64_t line) {
    return at->ring + (line - at->first_line) % at->params->ring_lines * at->params->line_floats;
}

/* Brings the lines before `end` into the ring, with one product for as many as lie together there. */
static void expand_until(passage *at, int64_t end) {
    const pair_params *p = at->params;
    int64_t width = p->window.axes[AXIS_WIDTH].input;
    while (at->next_line < end) {
        int64_t room = p->ring_lines - (at->next_line - at->first_line) % p->ring_lines;
        int64_t count = min_i64(end - at->next_line, room);
        partition tile_rows = partition_by_size(count * width, tile_max_rows(p->tiles, p->format.width));
        at->product.sink.out = line_in_ring(at, at->next_line);
        tile_multiply_rows(p->tiles, &at->product, at->input + at->next_line * width * at->product.row_pitch,
                           &tile_rows);
        at->product.prefetch = TILE_NO_PREFETCH;
        at->next_line += count;
    }
}

/* Its first product also fetches the next panel. */
static tile_stack product_for_panel(const cpu_call *call, int64_t column, float *scratch) {
    const pair_params *p = call->params;
    const void *const *inputs = call->inputs + IR_EPILOGUE_END;
    float *spare_panel = scratch + (p->ring_lines + 1) * p->line_floats;
    sink ring = sink_of_inputs(inputs, &p->expansion, scratch, p->format.width);
    matrix panel = panel_at(&p->format, inputs[IR_RIGHT], 0, column);
    int64_t depth = p->format.depth.size, columns = panel.depth_stride;
    int64_t bytes = depth * columns * float_bytes(panel.dtype);
    int64_t pixels = min_i64(p->ring_lines, p->window.axes[AXIS_HEIGHT].input) * p->window.axes[AXIS_WIDTH].input;
    int64_t tiles = ceil_div(pixels, TILE_MAX_ROWS);
    return (tile_stack){.columns = columns,
                        .end = depth,
                        .row_pitch = depth,
                        .panel = panel_as_floats(p->copy, &panel, depth, columns, spare_panel),
                        .prefetch = tile_prefetch_evenly((const char *)panel.data + bytes, bytes, depth, tiles),
                        .sink = sink_for_columns(&ring, column)};
}

static void convolve_strip(const cpu_call *call, int64_t image, int64_t strip, int64_t column, float *scratch) {
    const pair_params *p = call->params;
    const window_axis *height = &p->window.axes[AXIS_HEIGHT], *width = &p->window.axes[AXIS_WIDTH];
    int64_t begin = partition_start(&p->strips, strip), end = partition_start(&p->strips, strip + 1);
    const float *zeros = scratch + p->ring_lines * p->line_floats, *input = call->inputs[IR_EPILOGUE_END + IR_LEFT];
    passage at = {.params = p,
                  .input = input + image * height->input * width->input * p->format.depth.size,
                  .ring = scratch,
                  .product = product_for_panel(call, column, scratch)};
    at.first_line = at.next_line = max_i64(begin * height->stride - height->padding, 0);

    const float *lines[MAX_RING_LINES];
    sink output = sink_of_call(call, &p->depthwise, p->window.output_channels);
    depthwise_band band = {.inputs = lines,
                           .input_pitch = p->format.width,
                           .channels = at.product.columns,
                           .width = *width,
                           .weights = (const float *)call->inputs[IR_RIGHT] + column};
    for (int64_t first = begin; first < end; first += band.lines) {
        band.lines = min_i64(p->band_lines, end - first);
        int64_t top = first * height->stride - height->padding,
                count = (band.lines - 1) * height->stride + height->taps;
        expand_until(&at, min_i64(top + count, height->input));
        for (int64_t i = 0; i < count; i++)
            lines[i] = top + i >= 0 && top + i < height->input ? line_in_ring(&at, top + i) : zeros;
        band.sink = sink_at(&output, (image * height->output + first) * width->output, column);
        p->convolve(&band);
    }
}

static bool convolve_blocks(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const pair_params *p = call->params;

    /* The ring too, for the lanes past a last, narrow panel: garbage there could be denormal, and so slow. */
    memset(scratch, 0, (size_t)((p->ring_lines + 1) * p->line_floats) * sizeof(float));
    for (int64_t i = begin; i < end; i++) {
        int64_t block = i % p->panel_blocks.count, strip = i / p->panel_blocks.count;
        int64_t first = partition_start(&p->panel_blocks, block), count = partition_size(&p->panel_blocks, block);
        for (int64_t panel = first; panel < first + count; panel++)
            convolve_strip(call, strip / p->strips.count, strip % p->strips.count, panel * p->format.width, scratch);
    }
    return true;
}

/* ---- Planning ---- */

static bool choose(const cpu_site *site, cpu_wishes *wishes) {
    (void)wishes;
    const cpu_site *producer = site->producer;
    window before = window_of_site(producer), w = window_of_site(site);
    const window_axis *height = &w.axes[AXIS_HEIGHT], *width = &w.axes[AXIS_WIDTH];
    panel_format format;
    bool expands = window_is_pointwise(&before) && before.groups == 1 && before.input_channels <= MAX_DEPTH &&
                   producer->inputs[IR_LEFT].dtype == KEEL_FLOAT32 &&
                   panel_format_of(&producer->inputs[IR_RIGHT].packing, &format);
    bool is_depthwise = w.groups == w.input_channels && w.groups == w.output_channels && !w.transposed &&
                        site->inputs[IR_RIGHT].dtype == KEEL_FLOAT32;
    bool is_plane = window_is_planar(&w) && width->padding >= 0 && height->input * width->input >= MIN_PIXELS;
    return expands && is_depthwise && is_plane && depthwise_band_supports(height, width) &&
           producer->inputs[IR_EPILOGUE_RESIDUAL].dtype == KEEL_NO_DTYPE &&
           site->inputs[IR_EPILOGUE_RESIDUAL].dtype == KEEL_NO_DTYPE;
}

static void plan_ring(pair_params *p) {
    const window_axis *height = &p->window.axes[AXIS_HEIGHT];
    p->line_floats = p->window.axes[AXIS_WIDTH].input * p->format.width;
    int64_t fitting = RING_BYTES / (p->line_floats * (int64_t)sizeof(float));
    int64_t fewest = ceil_div(MIN_BAND_PIXELS, p->window.axes[AXIS_WIDTH].input * height->stride);
    p->band_lines = min_i64(max_i64((fitting - height->taps) / height->stride + 1, fewest), MAX_BAND_LINES);
    p->ring_lines = (p->band_lines - 1) * height->stride + height->taps;
}

/* Threads share the lines where there are enough, as the steps before and after do, and otherwise the panels. */
static void plan_tasks(pair_params *p, int threads) {
    const window *w = &p->window;
    const window_axis *height = &w->axes[AXIS_HEIGHT];
    int64_t depth = p->format.depth.size, panels = panels_per_group(&p->format);
    double vectors = (double)(window_input_pixels(w) * ceil_div(w->input_channels, p->tiles->lanes));
    double cycles = vectors * ((double)depth / 2 + 4);
    int64_t busy = worthwhile_threads(cycles, threads);

    int64_t most = max_i64(height->input / (LINES_PER_SHARED_LINE * (height->taps - height->stride)), 1);
    int64_t image_bytes = height->input * w->axes[AXIS_WIDTH].input * depth * (int64_t)sizeof(float);
    int64_t strips = round_up(ceil_div(image_bytes, STRIP_BYTES), ceil_div(busy, w->batch));
    p->strips = partition_make(height->output, min_i64(min_i64(strips, most), height->output));

    int64_t tasks = worthwhile_tasks(cycles, threads);
    int64_t all_strips = w->batch * p->strips.count;
    p->panel_blocks = partition_make(panels, min_i64(panels, ceil_div(tasks, all_strips)));
    size_t floats = (size_t)((p->ring_lines + 1) * p->line_floats + depth * p->format.width);
    p->work =
        work_in_tasks(convolve_blocks, all_strips * p->panel_blocks.count, tasks, floats * sizeof(float), threads);
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    pair_params *p = REGION_NEW(memory, pair_params, 1);
    if (!p || !epilogue_prepare(site->producer, memory, &p->expansion) ||
        !epilogue_prepare(site, memory, &p->depthwise))
        return false;
    p->tiles = ISA_SELECT(tile_table, site->isa);
    p->copy = ISA_SELECT(panel_copy_table, site->isa);
    p->convolve = *ISA_SELECT(convolve_band, site->isa);
    p->window = window_of_site(site);
    panel_format_of(&site->producer->inputs[IR_RIGHT].packing, &p->format);
    plan_ring(p);
    plan_tasks(p, site->threads);
    return work_publish(&p->work, out);
}

const cpu_kernel expanded_depthwise_kernel = {"conv_pointwise_depthwise", IR_CONV, choose, prepare, work_run, NULL};
