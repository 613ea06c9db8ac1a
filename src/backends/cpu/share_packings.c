/* A product copies each panel of a plain right operand, which doubles its time if it has few rows. Where many such
 * products read one operand, as the steps of an unrolled loop do, one step packs it for them all. */
#include "backends/cpu/contraction/thin.h"
#include "backends/cpu/schedule.h"

#define MAX_ROWS 64
#define MIN_READERS 8

/* This limits all packed copies together, since they may all be in the arena at once. */
#define MAX_PACKED_BYTES ((size_t)64 << 20)

typedef struct shared_packing {
    int readers;
    buffer *copy; /* the latest, or NULL */
    ir_packing packing;
} shared_packing;

static bool prepare_pack(const cpu_site *site, region *memory, cpu_prepared *out) {
    out->params = region_copy(memory, &site->output.packing, sizeof(ir_packing));
    return out->params != NULL;
}

static keel_status run_pack(const cpu_call *call) {
    const ir_packing *packing = call->params;
    packing->packer->pack(packing, call->inputs[0], call->output);
    return KEEL_OK;
}

static const cpu_kernel pack_kernel = {.name = "pack", .op = IR_MAP, .prepare = prepare_pack, .run = run_pack};

static bool would_gain(const draft_step *step) {
    if (!step->node || step->node->op != IR_MATMUL || ir_rank(step->node) != 2) return false;
    const placement *right = &step->inputs[IR_RIGHT];
    int64_t rows = ir_dim(step->node, 0);
    return right->buffer->kind != BUFFER_CONSTANT && placement_is_whole(right) && rows > THIN_MAX_ROWS &&
           rows <= MAX_ROWS;
}

/* Returns the packing that the step's kernel would request if its right operand were a constant. It may have no
 * packer. */
static ir_packing wanted_packing(schedule *s, draft_step *step) {
    cpu_input_request inputs[IR_EPILOGUE_END] = {0};
    cpu_site site;
    step->inputs[IR_RIGHT].operand.packable = true;
    if (schedule_site(s, step, &site)) step->kernel->choose(&site, &(cpu_layout_request){inputs});
    step->inputs[IR_RIGHT].operand.packable = false;
    return inputs[IR_RIGHT].packing;
}

static buffer *add_pack_step(schedule *s, draft_step *previous, const draft_step *reader, const ir_packing *packing) {
    buffer *packed = schedule_add_buffer(s, BUFFER_ARENA, packing->packer->packed_bytes(packing));
    draft_step *step = packed ? schedule_add_step(s, previous, 1) : NULL;
    if (!step) return NULL;
    step->kernel = &pack_kernel;
    step->origin = reader->origin;
    step->output = step->inputs[0] = reader->inputs[IR_RIGHT];
    step->output.buffer = packed;
    step->output.operand.packing = *packing;
    return packed;
}

void schedule_share_packings(schedule *s) {
    size_t candidates = 0, packed_bytes = 0;
    for (const draft_step *step = s->first; step && s->status == KEEL_OK; step = step->next)
        candidates += would_gain(step);
    if (candidates < MIN_READERS || s->options->is_frugal || s->options->flags & KEEL_LOAD_NO_PASSES) return;
    shared_packing *shares = schedule_alloc(s, s->buffer_count, sizeof *shares);
    if (!shares) return;
    for (const draft_step *step = s->first; step; step = step->next) {
        if (would_gain(step)) shares[step->inputs[IR_RIGHT].buffer->id].readers++;
    }
    for (draft_step *previous = NULL, *step = s->first; step && s->status == KEEL_OK;
         previous = step, step = step->next) {
        if (!would_gain(step)) continue;
        placement *right = &step->inputs[IR_RIGHT];
        shared_packing *share = &shares[right->buffer->id];
        ir_packing packing = share->readers >= MIN_READERS ? wanted_packing(s, step) : (ir_packing){0};
        if (!packing.packer) continue;
        if (!packings_equal(&packing, &share->packing)) {
            if (packed_bytes + right->buffer->bytes > MAX_PACKED_BYTES) continue;
            packed_bytes += right->buffer->bytes;
            *share = (shared_packing){share->readers, add_pack_step(s, previous, step, &packing), packing};
        }
        right->buffer = share->copy;
        right->operand.packing = packing;
    }
}
