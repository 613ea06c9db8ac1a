/* IR_MAP. The output is cut into blocks: a chunk of one axis, with all of the axes inside it. A chain reads a block of
 * an input where it lies if it can, and from a buffer otherwise. */
#include <string.h>

#include "backends/cpu/reference/evaluate.h"
#include "backends/cpu/vector/chain.h"
#include "backends/cpu/vector/kernels.h"
#include "backends/cpu/vector/loop.h"

typedef struct map_input {
    block_source source;
    int64_t granule;
    bool contiguous; /* a block is one run */
    bool uniform;    /* a block is one element, repeated */
} map_input;

typedef struct map_params {
    work work;
    chain chain;
    int64_t block_length, last_length; /* the last chunk of the axis may be shorter */
    size_t buffer_bytes;
    int64_t element_size, granule;
    int input_count;
    map_input inputs[MAP_MAX_INPUTS];
    loop_nest blocks; /* over the output, then the inputs */
} map_params;

/* ---- Running ---- */

static bool map_blocks(const cpu_call *call, int64_t begin, int64_t end, void *scratch) {
    const map_params *p = call->params;
    char *bases[CHAIN_BASE_COUNT];
    char *result_buffer = scratch;
    bases[CHAIN_REGISTERS] = result_buffer + (size_t)(p->input_count + 1) * p->buffer_bytes;

    /* What each buffer holds: a broadcast input is often the same in the next block. */
    const char *loaded[MAP_MAX_INPUTS] = {0};
    int64_t loaded_count = 0;

    loop_cursor at;
    loop_seek(&p->blocks, begin, &at);
    int chunks = p->blocks.rank - 1;
    for (int64_t block = begin; block < end; block++, loop_next(&p->blocks, &at)) {
        int64_t count = at.index[chunks] + 1 == p->blocks.axes[chunks].size ? p->last_length : p->block_length;
        for (int i = 0; i < p->input_count; i++) {
            const map_input *input = &p->inputs[i];
            const char *tensor = (const char *)call->inputs[i] + at.offsets[i + 1] * input->source.element_size;
            char *buffer = result_buffer + (size_t)(i + 1) * p->buffer_bytes;
            bool in_place = input->contiguous && (count & (input->granule - 1)) == 0;
            if (!in_place && (tensor != loaded[i] || count > loaded_count)) {
                p->chain.library->load(buffer, tensor, &input->source, input->uniform ? input->granule : count);
            }
            loaded[i] = in_place ? NULL : tensor;
            bases[CHAIN_FIRST_INPUT + i] = in_place ? (char *)tensor : buffer;
        }
        loaded_count = count;

        char *output = (char *)call->output + at.offsets[0] * p->element_size;
        bases[CHAIN_RESULT] = (count & (p->granule - 1)) == 0 ? output : result_buffer;
        if (!chain_run(&p->chain, bases, count)) return false;
        if (bases[CHAIN_RESULT] != output) memcpy(output, result_buffer, (size_t)(count * p->element_size));
    }
    return true;
}

static keel_status run(const cpu_call *call) { return work_run(call) == KEEL_OK ? KEEL_OK : evaluate_error(call->err); }

/* ---- Planning ---- */

/* A graph's result must end up row-major, and transposing narrower inputs is cheaper than transposing the result. */
static bool is_better_row_major(const cpu_site *site) {
    size_t input_bytes = 0;
    for (int i = 0; i < site->input_count; i++) {
        input_bytes += (size_t)layout_distinct_count(&site->inputs[i].layout) * keel_dtype_size(site->inputs[i].dtype);
    }
    size_t output_bytes = (size_t)shape_count(&site->output.layout.shape) * keel_dtype_size(site->output.dtype);
    return site->is_delivered && input_bytes < output_bytes;
}

static bool request_order(const cpu_site *site, axis_order order, cpu_layout_request *request) {
    request_common_order(site, order, request);
    for (int i = 0; i < site->input_count; i++) request->inputs[i].may_overwrite = true;
    return true;
}

static bool choose(const cpu_site *site, cpu_layout_request *request) {
    if (site->program.code[site->program.count - 1].opcode == MAP_INPUT) return false;
    axis_order order = is_better_row_major(site) ? order_row_major() : dominant_order(site->inputs, site->input_count);
    return request_order(site, order, request);
}

/* `block` has the axes of one block, from the innermost out. */
static bool plan_input(map_input *input, int operand, const loop_axis *block, int rank, region *memory) {
    loop_nest runs = {.operands = 1};
    for (int a = rank - 1; a >= 0; a--) loop_push(&runs, &(loop_axis){block[a].size, {block[a].strides[operand]}});
    loop_axis inner = loop_pop(&runs);

    int64_t run_count = loop_count(&runs);
    int64_t *offsets = REGION_NEW(memory, int64_t, (size_t)run_count);
    if (!offsets) return false;
    loop_cursor at;
    loop_seek(&runs, 0, &at);
    for (int64_t i = 0; i < run_count; i++, loop_next(&runs, &at)) offsets[i] = at.offsets[0];

    input->contiguous = run_count == 1 && inner.strides[0] == 1;
    input->uniform = run_count == 1 && inner.strides[0] == 0;
    input->source.run = input->uniform ? input->granule : inner.size;
    input->source.stride = inner.strides[0];
    input->source.offsets = offsets;
    return true;
}

/* Returns the most steps along an axis that fit in a block. If it can, it picks a number that gives every operand whole
 * vectors. */
static int64_t chunk_size(const map_params *p, int64_t axis_size, int64_t inner_count) {
    int64_t most = p->chain.length / inner_count, granule = p->granule;
    if (axis_size <= most) return axis_size;
    for (int i = 0; i < p->input_count; i++) granule = max_i64(granule, p->inputs[i].granule);
    for (int64_t chunk = most; chunk > 0 && chunk > most - granule; chunk--) {
        if (chunk * inner_count % granule == 0) return chunk;
    }
    return most;
}

/* Moves the axes of one block from `p->blocks` to `block`, and returns how many there are. */
static int cut_blocks(map_params *p, loop_axis *block) {
    int rank = 0;
    int64_t inner_count = 1;
    while (p->blocks.rank > 1 && inner_count * loop_innermost(&p->blocks).size <= p->chain.length) {
        block[rank] = loop_pop(&p->blocks);
        inner_count *= block[rank++].size;
    }
    loop_axis cut = loop_pop(&p->blocks);
    int64_t chunk = chunk_size(p, cut.size, inner_count);
    loop_push_chunks(&p->blocks, &cut, chunk);
    p->block_length = chunk * inner_count;
    p->last_length = ((cut.size - 1) % chunk + 1) * inner_count;
    block[rank] = cut;
    block[rank].size = chunk;
    return rank + 1;
}

static bool prepare_for_chain(const cpu_site *site, const chain *c, region *memory, cpu_prepared *out) {
    map_params *p = REGION_NEW(memory, map_params, 1);
    if (!p) return false;
    p->chain = *c;
    p->element_size = (int64_t)keel_dtype_size(site->output.dtype);
    p->granule = chain_granule(c, p->element_size);
    p->input_count = site->input_count;

    const tensor_layout *layouts[MAP_MAX_INPUTS + 1] = {&site->output.layout};
    int64_t widest = p->element_size;
    for (int i = 0; i < site->input_count; i++) {
        int64_t size = (int64_t)keel_dtype_size(site->inputs[i].dtype);
        layouts[i + 1] = &site->inputs[i].layout;
        p->inputs[i] = (map_input){.source.element_size = size, .granule = chain_granule(c, size)};
        widest = max_i64(widest, size);
    }
    axis_order order = layout_order(&site->output.layout);
    p->blocks = loop_make(layouts, site->input_count + 1, &order, LOOP_ALL_AXES);
    double cost = (double)loop_count(&p->blocks) * chain_cost(c);

    loop_axis block[KEEL_MAX_RANK];
    int block_rank = cut_blocks(p, block);
    for (int i = 0; i < site->input_count; i++) {
        if (!plan_input(&p->inputs[i], i + 1, block, block_rank, memory)) return false;
        if (p->inputs[i].uniform) chain_set_uniform(&p->chain, i);
    }
    if (chain_uses_evaluator(c)) out->name = "map, partly reference";

    p->buffer_bytes = align_up((size_t)(p->block_length * widest) + BLOCK_SPARE_BYTES, TENSOR_ALIGNMENT);
    size_t scratch_bytes = (size_t)(p->input_count + 1) * p->buffer_bytes + CHAIN_REGISTER_BYTES;
    p->work = work_make(map_blocks, loop_count(&p->blocks), CYCLES_PER_ADDITION * cost, scratch_bytes, site->threads);
    return work_publish(&p->work, out);
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    chain c;
    return chain_compile(site->program, site->isa, memory, &c) && prepare_for_chain(site, &c, memory, out);
}

const cpu_kernel vector_map_kernel = {"map", IR_MAP, choose, prepare, run, NULL};

/* ---- Complex products. With the axis of the parts innermost, a block holds whole pairs. ---- */

static bool choose_product(const cpu_site *site, cpu_layout_request *request) {
    if (*site->attrs.index != MAP_MUL) return false;
    axis_order order = dominant_order(site->inputs, site->input_count);
    int last = site->output.layout.shape.rank - 1;
    return request_order(site, order.axes[last] == last ? order : order_row_major(), request);
}

static bool prepare_product(const cpu_site *site, region *memory, cpu_prepared *out) {
    chain c;
    return chain_of_complex_product(site->output.dtype, site->isa, memory, &c) &&
           prepare_for_chain(site, &c, memory, out);
}

const cpu_kernel vector_complex_product_kernel = {
    "complex product", IR_COMPLEX_MAP, choose_product, prepare_product, run, NULL};
