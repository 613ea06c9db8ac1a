/* What the phases of a schedule share, and the phase that prepares its kernels. */
#include "backends/cpu/schedule.h"

static void *checked(schedule *s, void *memory) {
    if (!memory && s->status == KEEL_OK) s->status = error_no_memory(s->err, "a plan");
    return s->status == KEEL_OK ? memory : NULL;
}

void *schedule_alloc(schedule *s, size_t count, size_t item_size) {
    return checked(s, region_alloc(&s->scratch, count, item_size));
}

buffer *schedule_add_buffer(schedule *s, buffer_kind kind, size_t bytes) {
    buffer *added = schedule_alloc(s, 1, sizeof *added);
    buffer **buffers =
        checked(s, region_grow(&s->scratch, s->buffers, s->buffer_count, &s->buffer_capacity, sizeof(buffer *)));
    if (!added || !buffers) return NULL;
    *added = (buffer){.kind = kind, .id = s->buffer_count, .bytes = bytes, .host = added};
    s->buffers = buffers;
    buffers[s->buffer_count++] = added;
    return added;
}

buffer *schedule_constant_buffer(schedule *s, ir_constant *constant) {
    buffer *found = hash_table_find(&s->constant_buffers, constant->key);
    if (found) return found;
    buffer *added = schedule_add_buffer(s, BUFFER_CONSTANT, constant->bytes);
    if (!added) return NULL;
    added->constant = constant;
    return checked(s, hash_table_put(s->scratch.heap, &s->constant_buffers, constant->key, added) ? added : NULL);
}

draft_step *schedule_add_step(schedule *s, draft_step *previous, int input_count) {
    draft_step *step = schedule_alloc(s, 1, sizeof *step);
    placement *inputs = schedule_alloc(s, (size_t)input_count, sizeof *inputs);
    cpu_input_request *requests = schedule_alloc(s, (size_t)input_count, sizeof *requests);
    if (!step || !inputs || !requests) return NULL;
    step->input_count = input_count;
    step->inputs = inputs;
    step->requests = requests;

    draft_step **link = previous ? &previous->next : &s->first;
    step->next = *link;
    *link = step;
    if (!step->next) s->last = step;
    s->step_count++;
    return step;
}

bool placement_is_whole(const placement *place) {
    const tensor_layout *layout = &place->operand.layout;
    axis_order order = layout_order(layout);
    return place->offset == 0 && operand_bytes(&place->operand) == place->buffer->bytes &&
           layout_is_dense(layout, &order);
}

bool placements_lie_alike(const placement *a, const placement *b) {
    const tensor_layout *layout = &a->operand.layout, *other = &b->operand.layout;
    if (a->offset != b->offset || a->operand.dtype != b->operand.dtype) return false;
    if (!shape_equal(&layout->shape, &other->shape)) return false;
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        if (layout->shape.dims[axis] > 1 && layout->strides[axis] != other->strides[axis]) return false;
    }
    return true;
}

static cpu_site site_of(const schedule *s, const draft_step *step, const cpu_operand *operands) {
#define COPY(t, ...) [t] = {.dtype = (t)},
    static const map_instruction copies[DTYPE_COUNT] = {DTYPES(COPY)};
    _Static_assert(MAP_INPUT == 0, "a zeroed instruction reads the first input");

    return (cpu_site){
        .op = step->node ? step->node->op : IR_MAP,
        .attrs = step->node ? step->node->attrs : step->attrs,
        .program = step->node ? step->node->program : (map_program){&copies[step->output.operand.dtype], 1},
        .inputs = operands,
        .input_count = step->input_count,
        .output = step->output.operand,
        .isa = s->isa,
        .threads = s->options->threads,
        .allow_winograd = !s->is_transient && !s->options->is_frugal && !(s->options->flags & KEEL_LOAD_NO_WINOGRAD),
        .is_delivered = step->is_delivered,
        .growth = s->options->growth,
    };
}

bool schedule_site(schedule *s, const draft_step *step, cpu_site *site) {
    size_t bytes = (size_t)step->input_count * sizeof(cpu_operand);
    if (!heap_buffer_reserve(s->scratch.heap, &s->site_operands, bytes, 0)) checked(s, NULL);
    if (s->status != KEEL_OK) return false;
    cpu_operand *operands = s->site_operands.data;
    for (int i = 0; i < step->input_count; i++) operands[i] = step->inputs[i].operand;
    *site = site_of(s, step, operands);
    if (!step->producer) return true;
    site->input_count -= step->producer->input_count;
    s->producer_site = site_of(s, step->producer, operands + site->input_count);
    site->producer = &s->producer_site;
    return true;
}

/* Copies a node's attributes and program into the plan, which outlives the graph. */
static void keep_attributes(schedule *s, ir_value node, cpu_site *site, region *memory) {
    size_t program_bytes = (size_t)node->program.count * sizeof(map_instruction);
    if (node->attrs_size > 0) site->attrs.bytes = checked(s, region_copy(memory, node->attrs.bytes, node->attrs_size));
    if (program_bytes > 0) site->program.code = checked(s, region_copy(memory, node->program.code, program_bytes));
}

void schedule_prepare(schedule *s, region *memory) {
    cpu_site site;
    for (draft_step *step = s->first; step && schedule_site(s, step, &site); step = step->next) {
        if (step->node) keep_attributes(s, step->node, &site, memory);
        if (step->producer) keep_attributes(s, step->producer->node, &s->producer_site, memory);
        if (s->status != KEEL_OK) return;
        if (!step->kernel->prepare(&site, memory, &step->prepared)) checked(s, NULL);
        if (!step->prepared.name) step->prepared.name = step->kernel->name;
        if (step->prepared.scratch_bytes == 0) continue;
        step->scratch = schedule_add_buffer(s, BUFFER_ARENA, step->prepared.scratch_bytes);
    }
}
