/* Decides how constants lie in memory. The first reader of a constant that may still change fixes its layout for good,
 * so that it is held once. For a weight, that happens at load: see exec/settle.h. */
#include "backends/cpu/schedule.h"

static bool replaces_plain_form(const ir_packing *packing) { return packing->packer && packing->packer->unpack; }

static void *no_memory(schedule *s) {
    s->status = error_no_memory(s->err, "a rearranged weight");
    return NULL;
}

/* ---- Second copies ---- */

typedef struct derivation {
    const ir_constant *source;
    hash128 key;
    size_t bytes;
    const placement *from; /* if set, the source is copied from this layout to `to` */
    const tensor_layout *to;
    const ir_packing *packing; /* otherwise the source is packed in this way */
} derivation;

static bool compute(heap *memory, const derivation *d, void *result) {
    const ir_constant *source = d->source;
    void *unpacked = source->packing.packer ? heap_alloc(memory, source->bytes) : NULL;
    if (source->packing.packer && !unpacked) return false;
    if (unpacked) source->packing.packer->unpack(&source->packing, source->data, unpacked);
    const char *plain = unpacked ? unpacked : source->data;
    if (d->packing) {
        d->packing->packer->pack(d->packing, plain, result);
    } else {
        size_t element_size = keel_dtype_size(d->from->operand.dtype);
        layout_copy(result, d->to, plain + (size_t)d->from->offset * element_size, &d->from->operand.layout,
                    element_size);
    }
    heap_free(memory, unpacked);
    return true;
}

static buffer *derive(schedule *s, const derivation *d) {
    const constant_store *store = s->holds->store;
    bool is_new;
    ir_constant *constant = constant_hold(s->holds, d->key, d->bytes, &is_new);
    if (!constant || (is_new && !store->is_dry && !compute(store->heap, d, constant->data))) return no_memory(s);
    if (is_new && d->packing) constant->packing = *d->packing;
    return schedule_constant_buffer(s, constant);
}

buffer *schedule_relaid_constant(schedule *s, const placement *from, const tensor_layout *to) {
    const tensor_layout *layout = &from->operand.layout;
    hash128 key = hash_word(from->buffer->constant->key, (uint64_t)from->offset << 8 | from->operand.dtype);
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        key = hash_word(hash_word(key, (uint64_t)layout->shape.dims[axis]), (uint64_t)layout->strides[axis]);
        key = hash_word(key, (uint64_t)to->strides[axis]);
    }
    return derive(s, &(derivation){from->buffer->constant, key, operand_bytes(&from->operand), .from = from, .to = to});
}

static void grant_second_copy(schedule *s, placement *input, const ir_packing *packing) {
    const ir_constant *source = input->buffer->constant;
    hash128 key = packing_hash(source->key, packing);
    input->buffer = derive(s, &(derivation){source, key, packing->packer->packed_bytes(packing), .packing = packing});
    input->operand.packing = *packing;
}

/* The first transform that is requested becomes the constant's only one. Sites of one plan may request different ones,
 * since they all chose before any was granted. While settling, they all get the first, which is harmless because that
 * plan is never run. */
static void grant_transform(schedule *s, placement *input, const ir_packing *packing) {
    const constant_store *store = s->holds->store;
    ir_constant *source = input->buffer->constant;
    if (!source->transform.packer && constant_may_change(store, source)) source->transform = *packing;
    grant_second_copy(s, input, store->is_settling ? &source->transform : packing);
}

const ir_packing *schedule_settled_transform(const schedule *s, const ir_constant *constant) {
    bool is_closed = constant->layout_fixed && !constant_may_change(s->holds->store, constant);
    return constant->transform.packer || is_closed ? &constant->transform : NULL;
}

/* ---- Unpacking at run time, for the rare reader that cannot use the settled layout ---- */

static bool prepare_unpack(const cpu_site *site, region *memory, cpu_prepared *out) {
    out->params = region_copy(memory, &site->inputs[0].packing, sizeof(ir_packing));
    return out->params != NULL;
}

static keel_status run_unpack(const cpu_call *call) {
    const ir_packing *packing = call->params;
    packing->packer->unpack(packing, call->inputs[0], call->output);
    return KEEL_OK;
}

static const cpu_kernel unpack_kernel = {.name = "unpack", .op = IR_MAP, .prepare = prepare_unpack, .run = run_unpack};

static draft_step *unpack_for(schedule *s, draft_step *previous, const draft_step *reader, placement *input) {
    buffer *packed = input->buffer, *plain = schedule_add_buffer(s, BUFFER_ARENA, packed->bytes);
    draft_step *step = plain ? schedule_add_step(s, previous, 1) : NULL;
    if (!step) return previous;
    cpu_operand bytes = {.dtype = KEEL_UINT8, .layout = layout_dense(&SHAPE((int64_t)packed->bytes), NULL)};
    step->kernel = &unpack_kernel;
    step->origin = reader->origin;
    step->inputs[0] = (placement){packed, 0, bytes};
    step->inputs[0].operand.packing = packed->constant->packing;
    step->output = (placement){plain, 0, bytes};
    input->buffer = plain;
    input->operand.packable = false;
    return step;
}

/* ---- Settling ---- */

/* An input in a constant whose arrangement is still to be settled, or NULL. */
static placement *unsettled_input(draft_step *step, int index) {
    placement *input = &step->inputs[index];
    bool is_constant = input->buffer && input->buffer->kind == BUFFER_CONSTANT;
    return is_constant && !input->operand.packing.packer ? input : NULL;
}

static bool can_read(schedule *s, const draft_step *step, int index, const ir_packing *packing) {
    if (!step->inputs[index].operand.packable) return false;
    if (packings_equal(&step->requests[index].packing, packing)) return true;
    cpu_site site;
    return step->kernel->reads_packing && schedule_site(s, step, &site) &&
           step->kernel->reads_packing(&site, index, packing);
}

/* It is too late to rearrange a weight that settling did not reach, as behind a rare branch or beside an accelerator.
 */
static bool needs_packed_copy(const schedule *s, const ir_constant *constant) {
    bool was_missed = !constant->layout_fixed && !constant_may_change(s->holds->store, constant);
    return was_missed && !s->is_transient && !s->options->is_frugal;
}

static void gather_requests(schedule *s) {
    for (draft_step *step = s->first; step; step = step->next) {
        for (int i = 0; i < step->input_count && s->status == KEEL_OK; i++) {
            placement *input = unsettled_input(step, i);
            const ir_packing *requested = &step->requests[i].packing;
            if (!input || !input->operand.packable || !requested->packer) continue;
            if (!replaces_plain_form(requested)) {
                grant_transform(s, input, requested);
            } else if (needs_packed_copy(s, input->buffer->constant)) {
                grant_second_copy(s, input, requested);
            } else if (!input->buffer->wanted.packer) {
                input->buffer->wanted = *requested;
            }
        }
    }
}

static void find_plain_readers(schedule *s) {
    for (draft_step *step = s->first; step; step = step->next) {
        for (int i = 0; i < step->input_count; i++) {
            placement *input = unsettled_input(step, i);
            if (!input || !input->buffer->wanted.packer) continue;
            input->buffer->has_plain_reader |= !can_read(s, step, i, &input->buffer->wanted);
        }
    }
}

static void fix_layout(schedule *s, const buffer *holder, heap_buffer *scratch) {
    ir_constant *constant = holder->constant;
    const constant_store *store = s->holds->store;
    if (constant->layout_fixed || s->is_transient || !constant_may_change(store, constant)) return;
    const ir_packer *packer = holder->wanted.packer;
    if (packer && !holder->has_plain_reader) {
        if (!heap_buffer_reserve(s->scratch.heap, scratch, packer->in_place_scratch_bytes(&holder->wanted), 0)) {
            no_memory(s);
            return;
        }
        if (!store->is_dry) packer->pack_in_place(&holder->wanted, constant->data, scratch->data);
        constant->packing = holder->wanted;
    }
    constant->layout_fixed = true;
}

void schedule_settle_constants(schedule *s) {
    if (s->status == KEEL_OK) gather_requests(s);
    if (s->status == KEEL_OK) find_plain_readers(s);
    heap_buffer scratch = {0};
    for (draft_step *previous = NULL, *step = s->first; step; previous = step, step = step->next) {
        for (int i = 0; i < step->input_count && s->status == KEEL_OK; i++) {
            placement *input = unsettled_input(step, i);
            if (!input) continue;
            fix_layout(s, input->buffer, &scratch);
            const ir_packing *packing = &input->buffer->constant->packing;
            if (!packing->packer) continue;
            if (can_read(s, step, i, packing)) {
                input->operand.packing = *packing;
            } else {
                previous = unpack_for(s, previous, step, input);
            }
        }
    }
    heap_buffer_free(s->scratch.heap, &scratch);
}
