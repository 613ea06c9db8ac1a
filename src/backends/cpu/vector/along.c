#include "backends/cpu/vector/along.h"

#include "backends/cpu/vector/kernels.h"

#define NARROWEST_STRIP 64

/* Rows that are taken together must stay in the first-level cache, and a softmax's strip in the second. */
#define ELEMENTS_AT_ONCE 2048
#define STRIP_ELEMENTS 32768

static bool choose_along(const cpu_site *site, cpu_layout_request *request) {
    const tensor_layout *x = &site->inputs[0].layout;
    axis_order order = layout_order(x);
    loop_nest nest = loop_make(&x, 1, &order, LOOP_ALL_AXES);
    bool is_contiguous = nest.rank == 0 || loop_innermost(&nest).strides[0] == 1;

    /* A dense copy of a broadcast input could be far larger than both the input and its moments. */
    if (site->op == IR_MOMENTS && !is_contiguous && layout_distinct_count(x) < shape_count(&x->shape)) return false;
    request->inputs[0].relayout = !is_contiguous;
    request->inputs[0].order = order;
    if (site->op != IR_MOMENTS) request->output_order = order;
    request->inputs[0].may_overwrite = site->op != IR_MOMENTS;
    return true;
}

/* Returns the output's layout. For moments, that is the input's shape with size 1 on the reduced axes. */
static tensor_layout output_layout(const cpu_site *site, uint32_t axes) {
    if (site->op != IR_MOMENTS) return site->output.layout;
    tensor_shape kept = shape_reduced(&site->inputs[0].layout.shape, axes);
    axis_order order = order_row_major();
    return layout_dense(&kept, &order);
}

static int64_t rows_in_unit(const along_params *p, ir_op op) {
    int64_t fewest = op == IR_SCAN ? SCAN_ROWS : 1;
    return max_i64(min_i64(ELEMENTS_AT_ONCE / (p->run_count * p->along.size), ALONG_ROWS), fewest);
}

static int64_t columns_in_unit(const along_params *p, const cpu_site *site) {
    int64_t most = ALONG_COLUMNS;
    if (site->op == IR_SOFTMAX) most = min_i64(most, max_i64(STRIP_ELEMENTS / p->along.size, NARROWEST_STRIP));
    int64_t strips = max_i64(ceil_div(p->across.size, most), ceil_div(site->threads, loop_count(&p->units)));
    return round_up(ceil_div(p->across.size, strips), NARROWEST_STRIP);
}

static bool prepare_along(const cpu_site *site, uint32_t axes, const along_tasks *tasks, double element_cost,
                          region *memory, cpu_prepared *out) {
    along_params *p = REGION_NEW(memory, along_params, 1);
    if (!p) return false;
    tensor_layout output = output_layout(site, axes);
    const tensor_layout *layouts[] = {&site->inputs[0].layout, &output};
    axis_order order = layout_order(layouts[site->op == IR_MOMENTS ? ALONG_INPUT : ALONG_OUTPUT]);
    p->attrs = *site->attrs.along;
    p->dtypes[ALONG_INPUT] = site->inputs[0].dtype;
    p->dtypes[ALONG_OUTPUT] = site->output.dtype;
    p->casts = ISA_SELECT(cast_table, site->isa);
    p->units = loop_make(layouts, 2, &order, ~axes);
    p->line_count = loop_count(&p->units);
    p->runs = loop_make(layouts, site->op == IR_MOMENTS ? 1 : 2, &order, axes);
    p->along = loop_pop(&p->runs);
    p->run_count = loop_count(&p->runs);

    p->across = loop_pop(&p->units);
    bool by_rows = p->across.size == 1 || p->along.strides[site->op == IR_MOMENTS ? ALONG_INPUT : ALONG_OUTPUT] == 1;
    p->chunk = by_rows ? rows_in_unit(p, site->op) : columns_in_unit(p, site);
    loop_push_chunks(&p->units, &p->across, p->chunk);
    size_t scratch_bytes = by_rows ? 0 : (size_t)p->chunk * ALONG_COLUMN_BYTES;
    if (site->op == IR_SOFTMAX && dtype_is_half(site->output.dtype)) {
        scratch_bytes += (size_t)(min_i64(p->chunk, p->across.size) * p->along.size) * sizeof(float);
    }
    double cost = element_cost * (double)shape_count(&layouts[ALONG_INPUT]->shape);
    p->work = work_make(by_rows ? tasks->rows : tasks->columns, loop_count(&p->units), CYCLES_PER_ADDITION * cost,
                        scratch_bytes, site->threads);
    return work_publish(&p->work, out);
}

static bool prepare_moments(const cpu_site *site, region *memory, cpu_prepared *out) {
    return prepare_along(site, site->attrs.along->axes, ISA_SELECT(moments_tasks, site->isa), 2, memory, out);
}

const cpu_kernel vector_moments_kernel = {"moments", IR_MOMENTS, choose_along, prepare_moments, work_run, NULL};

static bool prepare_softmax(const cpu_site *site, region *memory, cpu_prepared *out) {
    bool is_double = site->output.dtype == KEEL_FLOAT64;
    const along_tasks *tasks =
        is_double ? ISA_SELECT(softmax_float64_tasks, site->isa) : ISA_SELECT(softmax_float32_tasks, site->isa);
    return prepare_along(site, 1U << site->attrs.along->axis, tasks, is_double ? 15 : 5, memory, out);
}

const cpu_kernel vector_softmax_kernel = {"softmax", IR_SOFTMAX, choose_along, prepare_softmax, work_run, NULL};

static bool choose_scan(const cpu_site *site, cpu_layout_request *request) {
    return site->attrs.along->combiner <= IR_MIN && site->output.dtype != KEEL_UINT64 && choose_along(site, request);
}

static bool prepare_scan(const cpu_site *site, region *memory, cpu_prepared *out) {
    return prepare_along(site, 1U << site->attrs.along->axis, &scan_tasks, 4, memory, out);
}

const cpu_kernel vector_scan_kernel = {"scan", IR_SCAN, choose_scan, prepare_scan, work_run, NULL};
