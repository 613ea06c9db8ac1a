#include "backends/cpu/vector/along.h"

#include "backends/cpu/vector/kernels.h"

#define NARROWEST_STRIP 64

/* Rows that are taken together must stay in the first-level cache. */
#define ELEMENTS_AT_ONCE 2048

static bool choose_along(const cpu_site *site, cpu_wishes *wishes) {
    const tensor_layout *x = &site->inputs[0].layout;
    if (site->inputs[0].dtype != KEEL_FLOAT32) return false;
    axis_order order = layout_order(x);
    loop_nest nest = loop_make(&x, 1, &order, LOOP_ALL_AXES);
    bool is_contiguous = nest.rank == 0 || loop_innermost(&nest).strides[0] == 1;

    /* A copy of a broadcast input could be far larger than it is. */
    if (!is_contiguous && layout_distinct_count(x) < shape_count(&x->shape)) return false;
    wishes->inputs[0].relayout = !is_contiguous;
    wishes->inputs[0].order = order;
    if (site->op != IR_MOMENTS) wishes->output_order = order;
    wishes->inputs[0].may_overwrite = site->op == IR_SOFTMAX;
    return true;
}

/* The output, as a reduction's would lie. */
static tensor_layout output_layout(const cpu_site *site, uint32_t axes) {
    if (site->op != IR_MOMENTS) return site->output.layout;
    tensor_shape kept = shape_reduced(&site->inputs[0].layout.shape, axes);
    axis_order order = order_row_major();
    return layout_dense(&kept, &order);
}

/* Of scratch memory: a total, or two sums and an origin. */
static size_t column_bytes(ir_op op) {
    return op == IR_MOMENTS ? 2 * sizeof(double) + sizeof(float) : op == IR_REDUCE ? sizeof(double) : 0;
}

static bool prepare_along(const cpu_site *site, uint32_t axes, const along_tasks *tasks, double element_cost,
                          region *memory, cpu_prepared *out) {
    along_params *p = REGION_NEW(memory, along_params, 1);
    if (!p) return false;
    tensor_layout output = output_layout(site, axes);
    const tensor_layout *layouts[] = {&site->inputs[0].layout, &output};
    axis_order order = layout_order(layouts[ALONG_INPUT]);
    p->attrs = *site->attrs.along;
    p->output_dtype = site->output.dtype;
    p->units = loop_make(layouts, 2, &order, ~axes);
    p->line_count = loop_count(&p->units);
    p->runs = loop_make(layouts, site->op == IR_SOFTMAX ? 2 : 1, &order, axes);
    p->along = loop_pop(&p->runs);
    p->run_count = loop_count(&p->runs);

    p->across = loop_pop(&p->units);
    bool by_rows = p->across.size == 1 || p->along.strides[ALONG_INPUT] == 1;
    if (by_rows) {
        p->chunk = max_i64(min_i64(ELEMENTS_AT_ONCE / (p->run_count * p->along.size), ALONG_ROWS), 1);
    } else {
        int64_t strips =
            max_i64(ceil_div(p->across.size, ALONG_COLUMNS), ceil_div(site->threads, loop_count(&p->units)));
        p->chunk = round_up(ceil_div(p->across.size, strips), NARROWEST_STRIP);
    }
    loop_push_chunks(&p->units, &p->across, p->chunk);
    double cost = element_cost * (double)shape_count(&layouts[ALONG_INPUT]->shape);
    size_t totals_bytes = by_rows ? 0 : (size_t)p->chunk * column_bytes(site->op);
    p->work = work_make(by_rows ? tasks->rows : tasks->columns, loop_count(&p->units), CYCLES_PER_ADDITION * cost,
                        totals_bytes, site->threads);
    return work_publish(&p->work, out);
}

static bool choose_reduce(const cpu_site *site, cpu_wishes *wishes) {
    ir_combiner combiner = site->attrs.along->combiner;
    return (combiner == IR_SUM || combiner == IR_MAX || combiner == IR_MIN) && choose_along(site, wishes);
}

static bool prepare_reduce(const cpu_site *site, region *memory, cpu_prepared *out) {
    return prepare_along(site, site->attrs.along->axes, ISA_SELECT(reduce_tasks, site->isa), 0.5, memory, out);
}

const cpu_kernel vector_reduce_kernel = {"reduce", IR_REDUCE, choose_reduce, prepare_reduce, work_run, NULL};

static bool prepare_moments(const cpu_site *site, region *memory, cpu_prepared *out) {
    return prepare_along(site, site->attrs.along->axes, ISA_SELECT(moments_tasks, site->isa), 2, memory, out);
}

const cpu_kernel vector_moments_kernel = {"moments", IR_MOMENTS, choose_along, prepare_moments, work_run, NULL};

/* Positions are kept in 32-bit lanes. */
static bool choose_arg_reduce(const cpu_site *site, cpu_wishes *wishes) {
    return site->inputs[0].layout.shape.dims[site->attrs.along->axis] <= INT32_MAX && choose_along(site, wishes);
}

static bool prepare_arg_reduce(const cpu_site *site, region *memory, cpu_prepared *out) {
    return prepare_along(site, 1U << site->attrs.along->axis, ISA_SELECT(arg_reduce_tasks, site->isa), 1, memory, out);
}

const cpu_kernel vector_arg_reduce_kernel = {"arg reduce",       IR_ARG_REDUCE, choose_arg_reduce,
                                             prepare_arg_reduce, work_run,      NULL};

static bool prepare_softmax(const cpu_site *site, region *memory, cpu_prepared *out) {
    return prepare_along(site, 1U << site->attrs.along->axis, ISA_SELECT(softmax_tasks, site->isa), 5, memory, out);
}

const cpu_kernel vector_softmax_kernel = {"softmax", IR_SOFTMAX, choose_along, prepare_softmax, work_run, NULL};
