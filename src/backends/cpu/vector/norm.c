#include "backends/cpu/vector/norm.h"

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/vector/kernels.h"

/* Threads that share a sample take at least FEWEST_CHANNELS each, and no unit takes many more than MOST_CHANNELS. */
#define FEWEST_CHANNELS 32
#define MOST_CHANNELS 2048

/* Rows are read twice, so those that are taken together must stay in the first-level cache. */
#define ELEMENTS_AT_ONCE 3072

typedef enum arrangement { NEEDS_COPY, ROWS, CHANNELS } arrangement;

static bool is_contiguous(const loop_axis *axis, int64_t stride) {
    return axis->size == 1 || (axis->strides[NORM_X] == stride && axis->strides[NORM_OUTPUT] == stride);
}

static bool fits_rows(norm_params *p) {
    p->run = loop_pop(&p->runs);
    if (!is_contiguous(&p->run, 1) || p->run.strides[NORM_WEIGHT] > 1 || p->run.strides[NORM_BIAS] > 1) return false;
    int64_t stride = p->run.size;
    for (int a = p->runs.rank - 1; a >= 0; a--) {
        if (!is_contiguous(&p->runs.axes[a], stride)) return false;
        stride *= p->runs.axes[a].size;
    }
    return true;
}

static bool fits_channels(norm_params *p) {
    p->run = p->runs.rank == 2 ? loop_pop(&p->runs) : (loop_axis){.size = 1};
    p->pixels = loop_pop(&p->runs);
    if (p->pixels.strides[NORM_WEIGHT] != 0 || p->pixels.strides[NORM_BIAS] != 0) return false;
    return p->dtypes[NORM_X] != KEEL_FLOAT64 && p->runs.rank == 0 && p->across.size * p->run.size > 1 &&
           is_contiguous(&p->run, 1) && is_contiguous(&p->across, p->run.size);
}

/* Sets the loops of `p`, for x and the output laid out as given. */
static arrangement arrange(const cpu_site *site, const tensor_layout *x, const tensor_layout *output, norm_params *p) {
    static const tensor_layout absent = {{0}};
    const tensor_layout *layouts[NORM_OPERANDS] = {x, &absent, &absent, output};
    for (int i = NORM_X; i < NORM_OUTPUT; i++) {
        p->dtypes[i] = reference_has_input(site, i) ? site->inputs[i].dtype : KEEL_NO_DTYPE;
        if (i != NORM_X && p->dtypes[i] != KEEL_NO_DTYPE) layouts[i] = &site->inputs[i].layout;
    }
    axis_order order = layout_order(output);
    uint32_t kept = (1U << site->attrs.norm->first_axis) - 1;
    loop_nest normalised = loop_make(layouts, NORM_OPERANDS, &order, ~kept);
    p->count = loop_count(&normalised);
    p->share = 1 / (double)p->count;
    p->units = loop_make(layouts, NORM_OPERANDS, &order, kept);
    p->across = loop_pop(&p->units);
    p->runs = normalised;
    if (fits_rows(p)) return ROWS;
    p->runs = normalised;
    return fits_channels(p) ? CHANNELS : NEEDS_COPY;
}

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    const tensor_layout *x = &site->inputs[NORM_X].layout;
    axis_order order = layout_order(x);
    tensor_layout dense = layout_dense(&x->shape, &order);
    norm_params trial;
    bool needs_copy = arrange(site, x, &dense, &trial) == NEEDS_COPY;
    if (needs_copy && arrange(site, &dense, &dense, &trial) == NEEDS_COPY) {
        order = order_row_major();
        dense = layout_dense(&x->shape, &order);
        if (arrange(site, &dense, &dense, &trial) == NEEDS_COPY) return false;
    }
    request->inputs[NORM_X] = (cpu_input_request){.relayout = needs_copy, .order = order, .may_overwrite = true};
    request->output_order = order;
    return true;
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    norm_params *p = REGION_NEW(memory, norm_params, 1);
    if (!p) return false;
    p->attrs = *site->attrs.norm;
    p->dtypes[NORM_OUTPUT] = site->output.dtype;
    p->casts = ISA_SELECT(cast_table, site->isa);
    bool gives_halves = dtype_is_half(site->output.dtype), is_double = site->output.dtype == KEEL_FLOAT64;
    const norm_tasks *tasks = is_double ? ISA_SELECT(norm_float64_table, site->isa) : ISA_SELECT(norm_table, site->isa);
    double cost = (is_double ? 6 : 2) * (double)shape_count(&site->output.layout.shape);
    if (arrange(site, &site->inputs[NORM_X].layout, &site->output.layout, p) == ROWS) {
        p->chunk = max_i64(min_i64(ELEMENTS_AT_ONCE / p->count, NORM_MOST_ROWS), 1);
        loop_push_chunks(&p->units, &p->across, p->chunk);
        size_t row_bytes = gives_halves ? (size_t)(p->chunk * p->count) * sizeof(float) : 0;
        p->work = work_make(tasks->rows, loop_count(&p->units), CYCLES_PER_ADDITION * cost, row_bytes, site->threads);
        return work_publish(&p->work, out);
    }

    int64_t channels = p->across.size * p->run.size;
    int64_t for_threads = min_i64(ceil_div(site->threads, loop_count(&p->units)), channels / FEWEST_CHANNELS);
    p->chunk = ceil_div(p->across.size, max_i64(for_threads, ceil_div(channels, MOST_CHANNELS)));
    loop_push_chunks(&p->units, &p->across, p->chunk);
    size_t scratch_bytes = (size_t)(p->chunk * p->run.size + NORM_SPARE_CHANNELS) * NORM_BYTES_PER_CHANNEL;
    if (gives_halves || dtype_is_half(site->inputs[NORM_X].dtype)) {
        scratch_bytes += (size_t)(p->chunk * p->run.size) * NORM_PIXELS_AT_ONCE * sizeof(float);
    }
    p->work =
        work_make(tasks->channels, loop_count(&p->units), CYCLES_PER_ADDITION * cost, scratch_bytes, site->threads);
    out->name = "norm, channels last";
    return work_publish(&p->work, out);
}

const cpu_kernel vector_norm_kernel = {"norm", IR_NORM, choose, prepare, work_run, NULL};
