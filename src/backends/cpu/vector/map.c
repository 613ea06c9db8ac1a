/* IR_MAP. The output is cut into blocks: a chunk of one axis, with all of the axes inside it. A chain reads a block of
 * an input where it lies if it can, and from a buffer otherwise. */
#include "backends/cpu/reference/evaluate.h"
#include "backends/cpu/vector/chain.h"
#include "backends/cpu/vector/kernels.h"
#include "backends/cpu/vector/loop.h"

/* From this size on, transposing an input by tiles first beats reading it across its rows. */
#define WORTH_TRANSPOSING 2048

typedef struct map_input {
    block_source source;
    int64_t element_size;
    bool contiguous; /* a block is one run of float32 or int32 */
    bool uniform;    /* a block is one element, repeated */
} map_input;

typedef struct map_params {
    work work;
    chain chain;
    int64_t block_length, last_length; /* the last chunk of the axis may be shorter */
    size_t buffer_bytes;
    keel_dtype dtype;
    int64_t element_size;
    int input_count;
    map_input inputs[MAP_MAX_INPUTS];
    loop_nest blocks; /* over the output, then the inputs */
} map_params;

/* ---- Running ---- */

static void load_block(const map_params *p, const map_input *input, const char *tensor, void *buffer, int64_t count) {
    const block_source *source = &input->source;
    if (!dtype_is_wide(source->dtype)) {
        p->chain.library->load(buffer, tensor, source, input->uniform ? MAX_LANES : count);
        return;
    }
    int64_t run = min_i64(source->run, count);
    for (int64_t i = 0; i * run < count; i++) {
        const char *first = tensor + source->offsets[i] * input->element_size;
        block_load((scalar *)buffer + i * run, first, source->dtype, source->stride, run);
    }
}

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
        bool whole_vectors = (count & (p->chain.library->lanes - 1)) == 0;
        for (int i = 0; i < p->input_count; i++) {
            const map_input *input = &p->inputs[i];
            const char *tensor = (const char *)call->inputs[i] + at.offsets[i + 1] * input->element_size;
            char *buffer = result_buffer + (size_t)(i + 1) * p->buffer_bytes;
            bool in_place = input->contiguous && whole_vectors;
            if (!in_place && (tensor != loaded[i] || count > loaded_count)) load_block(p, input, tensor, buffer, count);
            loaded[i] = in_place ? NULL : tensor;
            bases[CHAIN_FIRST_INPUT + i] = in_place ? (char *)tensor : buffer;
        }
        loaded_count = count;

        char *output = (char *)call->output + at.offsets[0] * p->element_size;
        bases[CHAIN_RESULT] = dtype_fills_lane(p->dtype) && whole_vectors ? output : result_buffer;
        if (!chain_run(&p->chain, bases, count)) return false;
        if (dtype_is_wide(p->dtype)) {
            block_store(output, p->dtype, 1, (const scalar *)result_buffer, count);
        } else if (bases[CHAIN_RESULT] != output) {
            p->chain.library->store(output, p->dtype, (const float *)result_buffer, count);
        }
    }
    return true;
}

static keel_status run(const cpu_call *call) { return work_run(call) == KEEL_OK ? KEEL_OK : evaluate_error(call->err); }

/* ---- Planning ---- */

static bool is_transposed(const tensor_layout *layout, const axis_order *order) {
    const tensor_layout *layouts[] = {layout};
    loop_nest nest = loop_make(layouts, 1, order, LOOP_ALL_AXES);
    if (loop_count(&nest) < WORTH_TRANSPOSING || loop_pop(&nest).strides[0] <= 1) return false;
    bool has_unit_stride = false;
    for (int a = 0; a < nest.rank; a++) has_unit_stride |= nest.axes[a].strides[0] == 1;
    return has_unit_stride;
}

static bool choose(const cpu_site *site, cpu_wishes *wishes) {
    if (site->program.code[site->program.count - 1].opcode == MAP_INPUT) return false;
    wishes->output_order = dominant_order(site->inputs, site->input_count);
    for (int i = 0; i < site->input_count; i++) {
        wishes->inputs[i].may_overwrite = true;
        wishes->inputs[i].relayout = is_transposed(&site->inputs[i].layout, &wishes->output_order);
        wishes->inputs[i].keeps_repeats = true;
        wishes->inputs[i].order = wishes->output_order;
    }
    return true;
}

/* `block` has the axes of one block, from the innermost out. */
static bool plan_input(map_input *input, keel_dtype dtype, int operand, const loop_axis *block, int rank,
                       region *memory) {
    loop_nest runs = {.operands = 1};
    for (int a = rank - 1; a >= 0; a--) loop_push(&runs, &(loop_axis){block[a].size, {block[a].strides[operand]}});
    loop_axis inner = loop_pop(&runs);

    int64_t run_count = loop_count(&runs);
    int64_t *offsets = REGION_NEW(memory, int64_t, (size_t)run_count);
    if (!offsets) return false;
    loop_cursor at;
    loop_seek(&runs, 0, &at);
    for (int64_t i = 0; i < run_count; i++, loop_next(&runs, &at)) offsets[i] = at.offsets[0];

    input->element_size = (int64_t)keel_dtype_size(dtype);
    input->contiguous = run_count == 1 && inner.strides[0] == 1 && dtype_fills_lane(dtype);
    input->uniform = run_count == 1 && inner.strides[0] == 0 && !dtype_is_wide(dtype);
    input->source = (block_source){dtype, input->uniform ? MAX_LANES : inner.size, inner.strides[0], offsets};
    return true;
}

/* The most steps along an axis that fit in a block, and that make whole vectors if any number does. */
static int64_t chunk_size(int64_t axis_size, int64_t inner_count, const chain *c) {
    int64_t most = c->length / inner_count;
    if (axis_size <= most) return axis_size;
    for (int64_t chunk = most; chunk > 0 && chunk > most - MAX_LANES; chunk--) {
        if (chunk * inner_count % c->library->lanes == 0) return chunk;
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
    int64_t chunk = chunk_size(cut.size, inner_count, &p->chain);
    loop_push_chunks(&p->blocks, &cut, chunk);
    p->block_length = chunk * inner_count;
    p->last_length = ((cut.size - 1) % chunk + 1) * inner_count;
    block[rank] = cut;
    block[rank].size = chunk;
    return rank + 1;
}

static double cost_per_element(const chain *c) {
    double cost = 0;
    for (int i = 0; i < c->step_count; i++) {
        bool is_elementary = c->program.code[c->steps[i].at].opcode >= MAP_SQRT;
        cost += (c->steps[i].run ? 1 : 16) * (is_elementary ? 4 : 1);
    }
    return cost;
}

static bool prepare(const cpu_site *site, region *memory, cpu_prepared *out) {
    map_params *p = REGION_NEW(memory, map_params, 1);
    if (!p || !chain_compile(site->program, site->isa, memory, &p->chain)) return false;
    p->dtype = site->output.dtype;
    p->element_size = (int64_t)keel_dtype_size(p->dtype);
    p->input_count = site->input_count;

    const tensor_layout *layouts[MAP_MAX_INPUTS + 1] = {&site->output.layout};
    for (int i = 0; i < site->input_count; i++) layouts[i + 1] = &site->inputs[i].layout;
    axis_order order = layout_order(&site->output.layout);
    p->blocks = loop_make(layouts, site->input_count + 1, &order, LOOP_ALL_AXES);
    double cost = (double)loop_count(&p->blocks) * cost_per_element(&p->chain);

    loop_axis block[KEEL_MAX_RANK];
    int block_rank = cut_blocks(p, block);
    bool any_wide = dtype_is_wide(p->dtype);
    for (int i = 0; i < site->input_count; i++) {
        if (!plan_input(&p->inputs[i], site->inputs[i].dtype, i + 1, block, block_rank, memory)) return false;
        if (p->inputs[i].uniform) chain_set_uniform(&p->chain, i);
        any_wide |= dtype_is_wide(site->inputs[i].dtype);
    }

    for (int i = 0; i < p->chain.step_count; i++) {
        if (!p->chain.steps[i].run) out->name = "map, partly reference";
    }

    size_t value_size = any_wide ? sizeof(scalar) : sizeof(float);
    p->buffer_bytes = align_up((size_t)(p->block_length + MAX_LANES) * value_size, TENSOR_ALIGNMENT);
    size_t scratch_bytes = (size_t)(p->input_count + 1) * p->buffer_bytes + CHAIN_REGISTER_BYTES;
    p->work = work_make(map_blocks, loop_count(&p->blocks), CYCLES_PER_ADDITION * cost, scratch_bytes, site->threads);
    return work_publish(&p->work, out);
}

const cpu_kernel vector_map_kernel = {"map", IR_MAP, choose, prepare, run, NULL};
