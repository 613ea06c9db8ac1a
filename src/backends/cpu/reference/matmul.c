/* IR_MATMUL. */
#include "backends/cpu/reference/product.h"

typedef struct matrix_batch {
    sequence starts;
    int64_t row_stride, column_stride;
} matrix_batch;

typedef struct reference_matmul_params {
    reference_product product;
    matrix_batch left, right, output;
} reference_matmul_params;

static matrix_batch matrices_of(const cpu_operand *operand) {
    int rank = operand->layout.shape.rank;
    return (matrix_batch){sequence_of(operand, axes_before(rank - 2)), operand->layout.strides[rank - 2],
                          operand->layout.strides[rank - 1]};
}

static int64_t line_offset(const matrix_batch *m, int64_t batch, int64_t row, int64_t column) {
    return (sequence_offset(&m->starts, batch) + row * m->row_stride + column * m->column_stride) *
           m->starts.element_size;
}

static void load_tile(const matrix_batch *m, const char *data, int64_t batch, index_range rows, index_range columns,
                      scalar *out) {
    for (int64_t i = 0; i < rows.count; i++) {
        const char *line = data + line_offset(m, batch, rows.first + i, columns.first);
        block_load(out + i * TILE_SIZE, line, m->starts.dtype, m->column_stride, columns.count);
    }
}

static void load_left(const cpu_call *call, const reference_tile *t, scalar *out) {
    const reference_matmul_params *p = call->params;
    load_tile(&p->left, call->inputs[IR_LEFT], t->batch, t->rows, t->depth, out);
}

static void load_right(const cpu_call *call, const reference_tile *t, scalar *out) {
    const reference_matmul_params *p = call->params;
    load_tile(&p->right, call->inputs[IR_RIGHT], t->batch, t->depth, t->columns, out);
}

static void store(const cpu_call *call, const reference_tile *t, const scalar *results) {
    const matrix_batch *m = &((const reference_matmul_params *)call->params)->output;
    for (int64_t i = 0; i < t->rows.count; i++) {
        char *line = (char *)call->output + line_offset(m, t->batch, t->rows.first + i, t->columns.first);
        block_store(line, m->starts.dtype, m->column_stride, results + i * TILE_SIZE, t->columns.count);
    }
}

static bool prepare_matmul(const cpu_site *site, region *memory, cpu_prepared *out) {
    const tensor_shape *left = &site->inputs[IR_LEFT].layout.shape;
    reference_matmul_params p = {.left = matrices_of(&site->inputs[IR_LEFT]),
                                 .right = matrices_of(&site->inputs[IR_RIGHT]),
                                 .output = matrices_of(&site->output)};
    p.product = (reference_product){.batches = p.output.starts.count,
                                    .rows = left->dims[left->rank - 2],
                                    .columns = site->output.layout.shape.dims[left->rank - 1],
                                    .depth = left->dims[left->rank - 1],
                                    .is_float = dtype_is_float(site->output.dtype),
                                    .load_left = load_left,
                                    .load_right = load_right,
                                    .store = store};
    product_plan(site, &p.product);
    return reference_keep_work(memory, &p, sizeof p, out);
}

const cpu_kernel reference_matmul_kernel = {"reference matmul", IR_MATMUL, product_choose,
                                            prepare_matmul,     work_run,  NULL};
