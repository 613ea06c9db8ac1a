/* From a graph to steps. A view is only another placement, and all that is computed is dense and row-major. */
#include "backends/cuda/program.h"

#define NO_BUFFER (-1)

typedef struct lowered_node {
    placement at;
    int uses;
    int wanted_in; /* the buffer of the result that it becomes by reshapes alone, or NO_BUFFER */
} lowered_node;

/* Errors are sticky. */
typedef struct lowering {
    device_lease *lease;
    cuda_program *program;
    text *source;
    region scratch;
    lowered_node *nodes;
    hash_table kernels, products; /* by what they compute; a kernel's value is 1 + its number */
    kernel *kernel;               /* the one being written */
    size_t step_capacity, block_capacity;
    keel_status status;
    keel_error *err;
} lowering;

static bool require(lowering *l, bool has_memory) {
    if (!has_memory && l->status == KEEL_OK) l->status = error_no_memory(l->err, "a plan");
    return l->status == KEEL_OK;
}

/* ---- Buffers and steps ---- */

static placement dense_in(int buffer, keel_dtype dtype, const tensor_shape *shape) {
    return (placement){buffer, 0, dtype, layout_dense(shape, NULL)};
}

static placement new_block(lowering *l, keel_dtype dtype, const tensor_shape *shape) {
    cuda_program *p = l->program;
    plan_block *blocks = region_grow(&l->scratch, p->blocks, p->block_count, &l->block_capacity, sizeof *blocks);
    if (!require(l, blocks) || !blocks) return dense_in(0, dtype, shape);
    p->blocks = blocks;
    blocks[p->block_count] = (plan_block){(size_t)shape_count(shape) * keel_dtype_size(dtype), SIZE_MAX, 0};
    return dense_in(p->external_count + (int)p->block_count++, dtype, shape);
}

static placement result_of(lowering *l, ir_value node) {
    int wanted = l->nodes[node->id].wanted_in;
    return wanted >= l->program->input_count ? dense_in(wanted, node->dtype, &node->shape)
                                             : new_block(l, node->dtype, &node->shape);
}

/* The first operand is the one that is written. */
static void add_step(lowering *l, cuda_step step, const placement *operands, int count) {
    cuda_program *p = l->program;
    cuda_step *steps = region_grow(&l->scratch, p->steps, p->step_count, &l->step_capacity, sizeof step);
    step.operands = REGION_NEW(&p->memory, cuda_operand, (size_t)count);
    if (!require(l, steps && step.operands) || !steps || !step.operands) return;
    step.operand_count = count;
    step.writes_input = operands[0].buffer < p->input_count;
    for (int i = 0; i < count; i++) {
        int buffer = operands[i].buffer;
        step.operands[i] = (cuda_operand){buffer, operands[i].offset};
        if (buffer < p->external_count) {
            p->external_uses[buffer] |= BUFFER_IS_USED | (i == 0 ? BUFFER_IS_WRITTEN : 0);
        } else {
            plan_block *block = &p->blocks[buffer - p->external_count];
            block->first_step = min_size(block->first_step, p->step_count);
            block->last_step = p->step_count;
        }
    }
    p->steps = steps;
    steps[p->step_count++] = step;
}

/* Adds a step for the kernel that has been written, and empties that. */
static void add_kernel(lowering *l) {
    kernel *k = l->kernel;
    hash128 key = hash_word(hash_bytes((hash128){0}, text_string(&k->body), k->body.length), k->is_large);
    size_t number = (uintptr_t)hash_table_find(&l->kernels, key);
    if (number == 0) {
        number = ++l->program->kernel_count;
        kernel_write(k, number - 1, l->source);
        require(l,
                hash_table_put(l->scratch.heap, &l->kernels, key, (void *)number)); // NOLINT(performance-no-int-to-ptr)
    }
    require(l, !k->body.failed && !l->source->failed);
    add_step(l, (cuda_step){.kernel = number - 1, .blocks = k->blocks, .threads = k->threads}, k->operands,
             k->operand_count);
    text_free(&k->body);
    *k = (kernel){text_make(l->scratch.heap)};
}

static placement copy_to(lowering *l, placement to, const placement *from) {
    kernel_copy(l->kernel, &to, from);
    add_kernel(l);
    return to;
}

static placement dense_copy(lowering *l, const placement *from, keel_dtype dtype) {
    return copy_to(l, new_block(l, dtype, &from->layout.shape), from);
}

static bool is_plain(const placement *p) {
    return layout_is_dense(&p->layout, NULL) && p->offset % PRODUCT_ALIGNMENT == 0;
}

/* ---- Views and movement ---- */

static placement slice_of(placement whole, const ir_slice_attrs *slice, const tensor_shape *shape) {
    whole.layout.shape = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        whole.offset += slice->starts[axis] * whole.layout.strides[axis] * (int64_t)keel_dtype_size(whole.dtype);
        whole.layout.strides[axis] *= slice->steps[axis];
    }
    return whole;
}

static placement lower_view(lowering *l, ir_value node, placement x) {
    if (node->op == IR_PERMUTE) return placement_permute(&x, node->attrs.order);
    if (node->op == IR_SLICE) return slice_of(x, node->attrs.slice, &node->shape);
    if (node->op == IR_BROADCAST) {
        for (int axis = 0; axis < ir_rank(node); axis++) x.layout.strides[axis] *= x.layout.shape.dims[axis] > 1;
        x.layout.shape = node->shape;
        return x;
    }
    placement viewed = x;
    if (node->op == IR_RESHAPE && layout_reshape(&x.layout, &node->shape, &viewed.layout)) return viewed;
    if (!is_plain(&x)) x = dense_copy(l, &x, x.dtype);
    viewed = (placement){x.buffer, x.offset, node->dtype, layout_dense(&node->shape, NULL)};
    if (node->op != IR_STRIDED) return viewed;
    viewed.offset += node->attrs.strided->offset * (int64_t)keel_dtype_size(x.dtype);
    for (int axis = 0; axis < ir_rank(node); axis++) viewed.layout.strides[axis] = node->attrs.strided->strides[axis];
    return viewed;
}

static placement lower_concat(lowering *l, ir_value node) {
    placement whole = result_of(l, node), part = whole;
    int axis = node->attrs.along->axis;
    for (int i = 0; i < node->input_count && l->status == KEEL_OK; i++) {
        part.layout.shape = node->inputs[i]->shape;
        copy_to(l, part, &l->nodes[node->inputs[i]->id].at);
        part.offset +=
            ir_dim(node->inputs[i], axis) * whole.layout.strides[axis] * (int64_t)keel_dtype_size(node->dtype);
    }
    return whole;
}

/* Where an update or scatter works: in its first input if nothing else reads that, so that a KV cache is not copied. */
static placement edited_copy(lowering *l, ir_value node, const placement *x) {
    ir_value source = node->inputs[0];
    while (source->op == IR_RESHAPE && l->nodes[source->id].uses == 1) source = source->inputs[0];
    bool may_write =
        source->op == IR_INPUT ? l->nodes[node->id].wanted_in == x->buffer : x->buffer >= l->program->external_count;
    bool is_owner = !ir_is_view(source->op) && source->op != IR_BITCAST && l->nodes[source->id].uses == 1;
    return may_write && is_owner ? *x : copy_to(l, result_of(l, node), x);
}

/* ---- Products ---- */

static const product_plan *find_product(lowering *l, ir_value node, const placement operands[3]) {
    hash128 key = hash_word(hash_bytes((hash128){0}, node->attrs.bytes, node->attrs_size), node->op);
    for (int i = 0; i < 3; i++) {
        const tensor_layout *layout = &operands[i].layout;
        key = hash_word(key, operands[i].dtype);
        for (int axis = 0; axis < layout->shape.rank; axis++) {
            key = hash_word(hash_word(key, (uint64_t)layout->shape.dims[axis]), (uint64_t)layout->strides[axis]);
        }
    }
    product_plan *plan = hash_table_find(&l->products, key);
    if (plan) return plan;
    plan = REGION_NEW(&l->program->memory, product_plan, 1);
    if (!require(l, plan && hash_table_put(l->scratch.heap, &l->products, key, plan)) || !plan) return NULL;
    plan->next = l->program->products;
    l->program->products = plan;
    l->status = node->op == IR_MATMUL ? matmul_prepare(l->lease, operands, &plan->matmul, l->err)
                                      : conv_prepare(l->lease, node->attrs.conv, operands, &plan->conv, l->err);
    return plan;
}

/* Two halves of one kind go to the tensor cores. cuDNN then gives a half too, as it does for PyTorch. */
static placement lower_product(lowering *l, ir_value node, const placement *inputs) {
    bool is_matmul = node->op == IR_MATMUL;
    keel_dtype dtype = inputs[0].dtype == inputs[1].dtype ? inputs[0].dtype : node->dtype;
    placement operands[3];
    for (int i = 0; i < 2; i++) {
        bool is_readable = inputs[i].dtype == dtype && (is_matmul ? matmul_can_read(&inputs[i]) : is_plain(&inputs[i]));
        operands[1 + i] = is_readable ? inputs[i] : dense_copy(l, &inputs[i], dtype);
    }
    bool is_direct = is_matmul || dtype == node->dtype;
    operands[0] = is_direct ? result_of(l, node) : new_block(l, dtype, &node->shape);
    const product_plan *plan = find_product(l, node, operands);
    if (plan)
        add_step(l, is_matmul ? (cuda_step){.matmul = &plan->matmul} : (cuda_step){.conv = &plan->conv}, operands, 3);
    return is_direct ? operands[0] : copy_to(l, result_of(l, node), &operands[0]);
}

/* ---- The graph ---- */

static void (*const writers[IR_OP_COUNT])(kernel *, const ir_node *, const placement *, const placement *) = {
    [IR_MAP] = kernel_map,          [IR_IOTA] = kernel_iota,       [IR_RANDOM] = kernel_random,
    [IR_GATHER] = kernel_gather,    [IR_SCATTER] = kernel_scatter, [IR_REDUCE] = kernel_reduce,
    [IR_SOFTMAX] = kernel_softmax,  [IR_NORM] = kernel_norm,       [IR_POOL] = kernel_pool,
    [IR_EMBEDDING_BAG] = kernel_bag};

bool cuda_can_lower(ir_op op) {
    return writers[op] || ir_is_view(op) || op == IR_INPUT || op == IR_BITCAST || op == IR_CONCAT || op == IR_UPDATE ||
           op == IR_MATMUL || op == IR_CONV;
}

static placement lower_node(lowering *l, ir_value node) {
    if (!cuda_can_lower(node->op)) {
        l->status = error_set(l->err, KEEL_ERROR_UNSUPPORTED, "CUDA has no kernel for %s", ir_op_name(node->op));
        return (placement){0};
    }
    if (node->op == IR_INPUT) return dense_in((int)*node->attrs.index, node->dtype, &node->shape);
    if (node->op == IR_CONCAT) return lower_concat(l, node);
    placement inputs[KERNEL_MAX_OPERANDS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]) inputs[i] = l->nodes[node->inputs[i]->id].at;
    }
    if (ir_is_view(node->op) || node->op == IR_BITCAST) return lower_view(l, node, inputs[0]);
    if (node->op == IR_MATMUL || node->op == IR_CONV) return lower_product(l, node, inputs);
    placement out = ir_has_trait(node->op, IR_UPDATES) ? edited_copy(l, node, &inputs[0]) : result_of(l, node);
    if (node->op == IR_UPDATE) {
        copy_to(l, slice_of(out, node->attrs.slice, &node->inputs[1]->shape), &inputs[1]);
    } else {
        writers[node->op](l->kernel, node, &out, inputs);
        add_kernel(l);
    }
    return out;
}

/* Gives each result's buffer. */
static void survey(lowering *l, const ir_graph *graph, int *homes) {
    for (size_t id = 0; id < graph->node_count; id++) {
        ir_value node = graph->nodes[id];
        l->nodes[id].wanted_in = NO_BUFFER;
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i]) l->nodes[node->inputs[i]->id].uses++;
        }
    }
    for (size_t i = 0; i < graph->result_count; i++) {
        ir_value value = graph->results[i].value;
        homes[i] =
            graph->results[i].overwrites == IR_NO_INPUT ? l->program->external_count++ : graph->results[i].overwrites;
        l->nodes[value->id].uses++;
        while (value->op == IR_RESHAPE) value = value->inputs[0];
        l->nodes[value->id].wanted_in = homes[i];
    }
}

/* Inputs are overwritten last, from copies wherever the new contents still lie in an input. */
static void deliver(lowering *l, const ir_graph *graph, int *homes, placement *sources) {
    for (size_t i = 0; i < graph->result_count; i++) {
        sources[i] = l->nodes[graph->results[i].value->id].at;
        const placement *from = &sources[i];
        if (from->buffer == homes[i] && from->offset == 0 && layout_is_dense(&from->layout, NULL)) {
            homes[i] = NO_BUFFER;
        } else if (homes[i] >= graph->input_count) {
            copy_to(l, dense_in(homes[i], from->dtype, &from->layout.shape), from);
            homes[i] = NO_BUFFER;
        } else if (from->buffer < graph->input_count) {
            sources[i] = dense_copy(l, from, from->dtype);
        }
    }
    for (size_t i = 0; i < graph->result_count; i++) {
        if (homes[i] != NO_BUFFER)
            copy_to(l, dense_in(homes[i], sources[i].dtype, &sources[i].layout.shape), &sources[i]);
    }
}

static keel_status lower_graph(lowering *l, const ir_graph *graph) {
    cuda_program *p = l->program;
    p->input_count = p->external_count = graph->input_count;
    p->external_uses = REGION_NEW(&p->memory, uint8_t, (size_t)graph->input_count + graph->result_count);
    l->nodes = REGION_NEW(&l->scratch, lowered_node, graph->node_count);
    l->kernel = REGION_NEW(&l->scratch, kernel, 1);
    int *homes = REGION_NEW(&l->scratch, int, graph->result_count);
    placement *sources = REGION_NEW(&l->scratch, placement, graph->result_count);
    if (!p->external_uses || !l->nodes || !l->kernel || !homes || !sources) return error_no_memory(l->err, "a plan");
    l->kernel->body = text_make(l->scratch.heap);
    survey(l, graph, homes);
    for (size_t id = 0; id < graph->node_count && l->status == KEEL_OK; id++)
        l->nodes[id].at = lower_node(l, graph->nodes[id]);
    if (l->status == KEEL_OK) deliver(l, graph, homes, sources);
    KEEL_TRY(l->status);

    plan_totals totals;
    KEEL_TRY(plan_place(p->blocks, p->block_count, l->scratch.heap, &totals, l->err));
    p->head.arena_bytes = totals.arena_bytes;
    p->blocks = region_copy(&p->memory, p->blocks, p->block_count * sizeof *p->blocks);
    p->steps = region_copy(&p->memory, p->steps, p->step_count * sizeof *p->steps);
    return p->blocks && p->steps ? KEEL_OK : error_no_memory(l->err, "a plan");
}

keel_status cuda_lower(device_lease *lease, const ir_graph *graph, cuda_program *program, text *source,
                       keel_error *err) {
    heap *memory = program->memory.heap;
    lowering l = {lease, program, source, region_make(memory), .err = err};
    keel_status status = lower_graph(&l, graph);
    hash_table_free(memory, &l.kernels);
    hash_table_free(memory, &l.products);
    region_free(&l.scratch);
    return status;
}
