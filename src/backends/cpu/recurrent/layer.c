/* IR_RECURRENT. A step multiplies the hidden state by a weight, and then passes once over the gates.
 *
 * A chain is one direction of a few sequences of the batch, and needs nothing of the other chains. Where there are
 * enough of them, each thread follows its own and waits for no other. Otherwise the chains go one after another, and
 * the team shares each product. Either way the steps go in rounds, between which the run can be cancelled. */
#include <math.h>
#include <string.h>

#include "backends/cpu/contraction/kernels.h"
#include "backends/cpu/recurrent/cells.h"
#include "backends/cpu/recurrent/step_product.h"
#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/work.h"

/* A chain's gates should stay in the second-level cache. */
#define MAX_CHAIN_ROWS 128

/* Rough costs in cycles, for sharing out the work. */
#define PRODUCTS_PER_CYCLE 32.0
#define WEIGHTS_READ_PER_CYCLE 8.0
#define CYCLES_PER_GATE 0.6
#define CYCLES_PER_STEP 100.0
#define CYCLES_TO_SHARE_A_PRODUCT 4000.0
#define CYCLES_PER_ROUND 4e6
#define REFERENCE_SLOWDOWN 16.0

enum { GATE_PRODUCT, PROJECTION_PRODUCT, PRODUCT_COUNT };

static int weight_input(int direction, int product) {
    return direction * IR_DIRECTION_INPUTS + (product == GATE_PRODUCT ? IR_HIDDEN_WEIGHT : IR_PROJECTION);
}

typedef struct layer_direction {
    tensor_layout from_input, hidden, cell_state;
    step_weight weights[PRODUCT_COUNT];
    cpu_prepared products[PRODUCT_COUNT][2]; /* for the smaller and for the larger chains */
} layer_direction;

typedef struct recurrent_layer {
    const cpu_kernel *matmul;
    cell_function advance;
    ir_cell cell;
    keel_dtype dtype;
    int64_t element_size, steps, batch, width, hidden_width, gates;
    int direction_count, product_count;
    layer_direction directions[2];
    tensor_layout output;

    partition rows; /* of the batch, among the chains of one direction */
    work chains;
    bool shares_products;
    int64_t round_steps;

    /* The scratch memory has the temporaries of each thread, and then any packed weights and the state of each chain.
     */
    size_t states_offset, state_bytes, cell_state_offset;
    size_t temporary_bytes, unprojected_offset, product_scratch_offset;
} recurrent_layer;

static int64_t chain_count(const recurrent_layer *l) { return l->direction_count * l->rows.count; }

/* ---- Running ---- */

typedef struct step_range {
    const cpu_call *call; /* the layer's own */
    int64_t first_step, end_step;
} step_range;

typedef struct recurrent_chain {
    const recurrent_layer *layer;
    const cpu_call *call;
    int direction;
    int64_t first_row, rows;
    char *hidden, *cell_state; /* dense rows */
    char *temporaries;
    team *team; /* for its products */
} recurrent_chain;

static const char *chain_input(const recurrent_chain *c, int input) {
    return c->call->inputs[c->direction * IR_DIRECTION_INPUTS + input];
}

static void load_state(const recurrent_chain *c, int input, tensor_layout from, char *state) {
    if (!chain_input(c, input)) return;
    int64_t size = c->layer->element_size;
    from.shape.dims[0] = c->rows;
    tensor_layout dense = layout_dense(&from.shape, NULL);
    layout_copy(state, &dense, chain_input(c, input) + c->first_row * from.strides[0] * size, &from, (size_t)size);
}

static void store_state(const recurrent_chain *c, int output, int64_t width, const char *state) {
    int64_t row_bytes = width * c->layer->element_size, row = c->direction * c->layer->batch + c->first_row;
    memcpy((char *)c->call->later_outputs[output] + row * row_bytes, state, (size_t)(c->rows * row_bytes));
}

static void multiply(const recurrent_chain *c, int product, const void *state, void *result) {
    const recurrent_layer *l = c->layer;
    const layer_direction *d = &l->directions[c->direction];
    int input = weight_input(c->direction, product);
    const void *inputs[IR_EPILOGUE_END] = {state, step_weight_data(&d->weights[product], input, c->call)};
    cpu_call call = {.params = d->products[product][c->rows - l->rows.size].params,
                     .inputs = inputs,
                     .output = result,
                     .scratch = c->temporaries + l->product_scratch_offset,
                     .team = c->team};
    (void)l->matmul->run(&call);
}

static void take_step(const recurrent_chain *c, int64_t time) {
    const recurrent_layer *l = c->layer;
    const int64_t size = l->element_size, *in = l->directions[c->direction].from_input.strides;
    bool has_projection = l->product_count > PROJECTION_PRODUCT;
    char *from_hidden = c->temporaries;
    char *unprojected = has_projection ? c->temporaries + l->unprojected_offset : c->hidden;
    multiply(c, GATE_PRODUCT, c->hidden, from_hidden);
    cell_row row = {.bias = chain_input(c, IR_HIDDEN_BIAS), .width = l->width, .dtype = l->dtype};
    for (int64_t i = 0; i < c->rows; i++) {
        row.from_input = chain_input(c, IR_FROM_INPUT) + (time * in[0] + (c->first_row + i) * in[1]) * size;
        row.from_hidden = from_hidden + i * l->gates * size;
        row.hidden = unprojected + i * l->width * size;
        row.cell_state = c->cell_state + i * l->width * size;
        l->advance(l->cell, &row);
    }
    if (has_projection) multiply(c, PROJECTION_PRODUCT, unprojected, c->hidden);

    const int64_t *out = l->output.strides, row_bytes = l->hidden_width * size;
    char *output = (char *)c->call->output + (time * out[0] + c->first_row * out[1]) * size + c->direction * row_bytes;
    for (int64_t i = 0; i < c->rows; i++)
        memcpy(output + i * out[1] * size, c->hidden + i * row_bytes, (size_t)row_bytes);
}

static void follow_chain(const step_range *r, int64_t index, void *temporaries) {
    const recurrent_layer *l = r->call->params;
    char *state = (char *)r->call->scratch + l->states_offset + (size_t)index * l->state_bytes;
    team alone;
    team_begin(&alone, 1);
    recurrent_chain c = {.layer = l,
                         .call = r->call,
                         .direction = (int)(index / l->rows.count),
                         .first_row = partition_start(&l->rows, index % l->rows.count),
                         .rows = partition_size(&l->rows, index % l->rows.count),
                         .hidden = state,
                         .cell_state = state + l->cell_state_offset,
                         .temporaries = temporaries,
                         .team = l->shares_products ? r->call->team : &alone};
    if (r->first_step == 0) {
        load_state(&c, IR_HIDDEN, l->directions[c.direction].hidden, c.hidden);
        load_state(&c, IR_CELL_STATE, l->directions[c.direction].cell_state, c.cell_state);
    }
    for (int64_t i = r->first_step; i < r->end_step; i++) take_step(&c, c.direction == 0 ? i : l->steps - 1 - i);
    if (r->end_step == l->steps) {
        store_state(&c, 0, l->hidden_width, c.hidden);
        if (l->cell == IR_CELL_LSTM) store_state(&c, 1, l->width, c.cell_state);
    }
    team_end(&alone);
}

static bool follow_chains(const cpu_call *call, int64_t begin, int64_t end, void *temporaries) {
    for (int64_t index = begin; index < end; index++) follow_chain(call->params, index, temporaries);
    return true;
}

static keel_status run(const cpu_call *call) {
    const recurrent_layer *l = call->params;
    if (l->batch == 0 || l->width + l->hidden_width == 0) return KEEL_OK;
    for (int d = 0; d < l->direction_count; d++) {
        for (int p = 0; p < l->product_count; p++) {
            step_weight_pack(&l->directions[d].weights[p], weight_input(d, p), call);
        }
    }
    for (step_range r = {call}; r.first_step < l->steps; r.first_step = r.end_step) {
        if (r.first_step > 0) KEEL_TRY(cancellation_check(call->cancel, call->err));
        r.end_step = min_i64(r.first_step + l->round_steps, l->steps);
        if (l->shares_products) {
            for (int64_t i = 0; i < chain_count(l); i++) follow_chain(&r, i, call->scratch);
        } else {
            work_share(&l->chains, call, &r);
        }
    }
    return KEEL_OK;
}

/* ---- Planning ---- */

static bool is_weight(int input) {
    return input % IR_DIRECTION_INPUTS == IR_HIDDEN_WEIGHT || input % IR_DIRECTION_INPUTS == IR_PROJECTION;
}

static void request_layouts(const cpu_site *site, const cpu_kernel *matmul, cpu_layout_request *request) {
    const tensor_layout *first = &site->inputs[IR_FROM_INPUT].layout;
    if (first->strides[1] > first->strides[0]) request->output_order = (axis_order){{1, 0, 2}};
    for (int i = 0; i < site->input_count; i++) {
        if (!reference_has_input(site, i)) continue;
        const tensor_layout *layout = &site->inputs[i].layout;
        int role = i % IR_DIRECTION_INPUTS;
        if (is_weight(i)) {
            request->inputs[i] = step_product_request((product_site){matmul, site, i});
        } else if ((role == IR_FROM_INPUT || role == IR_HIDDEN_BIAS) && layout->strides[layout->shape.rank - 1] != 1) {
            request->inputs[i] = (cpu_input_request){.relayout = true, .order = order_row_major()};
        }
    }
}

/* The time of one step of all chains, if each direction has `parts` of them. */
static double step_cycles(const recurrent_layer *l, int64_t parts, int threads, bool shares_products) {
    double rows = (double)ceil_div(l->batch, parts);
    double weights = (double)l->hidden_width * (double)(l->gates + (l->product_count - 1) * l->width);
    double products = weights * fmax(rows / PRODUCTS_PER_CYCLE, 1 / WEIGHTS_READ_PER_CYCLE);
    double rest = rows * (double)l->gates * CYCLES_PER_GATE + CYCLES_PER_STEP;
    int64_t chains = l->direction_count * parts;
    if (!shares_products) return (double)ceil_div(chains, threads) * (products + rest);
    return (double)chains * (products / threads + rest + (threads > 1 ? CYCLES_TO_SHARE_A_PRODUCT : 0));
}

static void share_work(recurrent_layer *l, int threads, double slowdown) {
    int64_t fewest = max_i64(ceil_div(l->batch, MAX_CHAIN_ROWS), 1), parts = fewest;
    double cycles = step_cycles(l, parts, threads, true);
    l->shares_products = true;
    int64_t busy = worthwhile_threads(step_cycles(l, parts, 1, true) * slowdown * (double)l->steps, threads);
    for (int64_t tried = fewest; busy > 1 && tried < fewest + busy && tried <= l->batch; tried++) {
        double apart = step_cycles(l, tried, (int)busy, false);
        if (apart >= cycles) continue;
        cycles = apart;
        parts = tried;
        l->shares_products = false;
    }
    l->rows = partition_make(l->batch, parts);
    l->round_steps = (int64_t)ceil(CYCLES_PER_ROUND / (cycles * slowdown));
}

static bool prepare_products(recurrent_layer *l, const cpu_site *site, region *memory) {
    int threads = l->shares_products ? site->threads : 1;
    size_t most_scratch = 0;
    for (int d = 0; d < l->direction_count; d++) {
        layer_direction *way = &l->directions[d];
        for (int p = 0; p < l->product_count; p++) {
            product_site product = {l->matmul, site, weight_input(d, p)};
            way->weights[p] = step_weight_prepare(product);
            for (int extra = 0; extra <= (l->rows.larger > 0); extra++) {
                cpu_prepared *prepared = &way->products[p][extra];
                if (!step_product_prepare(product, &way->weights[p], l->rows.size + extra, threads, memory, prepared))
                    return false;
                most_scratch = max_size(most_scratch, prepared->scratch_bytes);
            }
        }
    }
    l->temporary_bytes = l->product_scratch_offset + align_up(most_scratch, TENSOR_ALIGNMENT);
    return true;
}

/* The room for one chain's rows of some width. */
static size_t chain_bytes(const recurrent_layer *l, int64_t width) {
    return align_up((size_t)(partition_largest(&l->rows) * width * l->element_size), TENSOR_ALIGNMENT);
}

/* The caller sets the kernel's own functions in `l`, and this fills in the rest. */
static bool prepare_layer(recurrent_layer l, double slowdown, const cpu_site *site, region *memory, cpu_prepared *out) {
    const int64_t *sizes = site->inputs[IR_FROM_INPUT].layout.shape.dims;
    l.cell = *site->attrs.cell;
    l.dtype = site->output.dtype;
    l.element_size = (int64_t)keel_dtype_size(l.dtype);
    l.steps = sizes[0];
    l.batch = sizes[1];
    l.gates = sizes[2];
    l.width = l.gates / ir_gate_count(l.cell);
    l.hidden_width = site->inputs[IR_HIDDEN].layout.shape.dims[1];
    l.direction_count = reference_has_input(site, IR_DIRECTION_INPUTS) ? 2 : 1;
    l.product_count = reference_has_input(site, IR_PROJECTION) ? 2 : 1;
    l.output = site->output.layout;
    for (int d = 0; d < l.direction_count; d++) {
        const cpu_operand *inputs = &site->inputs[(size_t)d * IR_DIRECTION_INPUTS];
        l.directions[d] =
            (layer_direction){inputs[IR_FROM_INPUT].layout, inputs[IR_HIDDEN].layout, inputs[IR_CELL_STATE].layout};
    }
    share_work(&l, site->threads, slowdown);

    l.cell_state_offset = chain_bytes(&l, l.hidden_width);
    l.state_bytes = l.cell_state_offset + chain_bytes(&l, l.width);
    l.unprojected_offset = chain_bytes(&l, l.gates);
    l.product_scratch_offset = l.unprojected_offset + chain_bytes(&l, l.width);
    if (!prepare_products(&l, site, memory)) return false;
    int threads = l.shares_products ? 1 : site->threads;
    l.chains = work_in_tasks(follow_chains, chain_count(&l), chain_count(&l), l.temporary_bytes, threads);
    reserve_scratch(out, l.chains.scratch_bytes);
    for (int d = 0; d < l.direction_count; d++) {
        for (int p = 0; p < l.product_count; p++) step_weight_reserve(&l.directions[d].weights[p], out);
    }
    l.states_offset = reserve_scratch(out, l.state_bytes * (size_t)chain_count(&l));
    return reference_keep(memory, &l, sizeof l, out);
}

/* ---- The two kernels ---- */

static bool choose_reference(const cpu_site *site, cpu_layout_request *request) {
    request_layouts(site, &reference_matmul_kernel, request);
    return true;
}

static bool prepare_reference(const cpu_site *site, region *memory, cpu_prepared *out) {
    return prepare_layer((recurrent_layer){&reference_matmul_kernel, reference_cell}, REFERENCE_SLOWDOWN, site, memory,
                         out);
}

const cpu_kernel reference_recurrent_kernel = {"reference recurrent", IR_RECURRENT, choose_reference,
                                               prepare_reference,     run,          NULL};

static bool choose_tuned(const cpu_site *site, cpu_layout_request *request) {
    request_layouts(site, &matmul_kernel, request);
    return true;
}

static bool prepare_tuned(const cpu_site *site, region *memory, cpu_prepared *out) {
    cell_function advance = site->output.dtype == KEEL_FLOAT32 ? *ISA_SELECT(float32_cell, site->isa)
                                                               : *ISA_SELECT(float64_cell, site->isa);
    return prepare_layer((recurrent_layer){&matmul_kernel, advance}, 1, site, memory, out);
}

static bool reads_packing(const cpu_site *site, int input, const ir_packing *packing) {
    return is_weight(input) && step_product_reads_packing((product_site){&matmul_kernel, site, input}, packing);
}

const cpu_kernel recurrent_kernel = {"recurrent", IR_RECURRENT, choose_tuned, prepare_tuned, run, reads_packing};
