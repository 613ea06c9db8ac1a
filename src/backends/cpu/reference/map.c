/* IR_MAP: an interpreter that takes a block of elements through the program, one instruction at a time. */
#include "backends/cpu/reference/evaluate.h"
#include "backends/cpu/reference/kernels.h"

/* The sequences all follow the output's order in memory. */
typedef struct reference_map_params {
    work work; /* split over blocks */
    map_program program;
    const sequence *inputs;
    sequence output;
} reference_map_params;

static bool choose_map(const cpu_site *site, cpu_layout_request *request) {
    for (int i = 0; i < site->input_count; i++) request->inputs[i].may_overwrite = true;
    return reference_follow_inputs(site, request);
}

static scalar *block_of(scalar *scratch, int instruction) { return scratch + (ptrdiff_t)instruction * BLOCK_LENGTH; }

static bool map_block(const cpu_call *call, int64_t first, int64_t count, scalar *scratch) {
    const reference_map_params *p = call->params;
    for (int at = 0; at < p->program.count; at++) {
        const map_instruction *instruction = &p->program.code[at];
        if (instruction->opcode == MAP_INPUT) {
            int64_t input = instruction->value.i;
            sequence_load(&p->inputs[input], call->inputs[input], first, count, block_of(scratch, at));
            continue;
        }
        const scalar *operands[COUNT_OF(instruction->operands)];
        for (size_t i = 0; i < COUNT_OF(operands); i++) operands[i] = block_of(scratch, instruction->operands[i]);
        if (!evaluate_instruction(p->program, at, operands, block_of(scratch, at), count)) return false;
    }
    sequence_store(&p->output, call->output, first, count, block_of(scratch, p->program.count - 1));
    return true;
}

static bool map_blocks(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    const reference_map_params *p = call->params;
    for (int64_t at = first * BLOCK_LENGTH; at < end * BLOCK_LENGTH; at += BLOCK_LENGTH) {
        if (!map_block(call, at, min_i64(BLOCK_LENGTH, p->output.count - at), scratch)) return false;
    }
    return true;
}

/* A copy moves bits, so that it keeps the payload of a NaN. */
static bool copy_blocks(const cpu_call *call, int64_t first, int64_t end, void *scratch) {
    (void)scratch;
    const reference_map_params *p = call->params;
    int64_t input = p->program.code[0].value.i;
    if (call->output == call->inputs[input]) return true;
    int64_t start = first * BLOCK_LENGTH;
    int64_t count = min_i64(end * BLOCK_LENGTH, p->output.count) - start;
    sequence_copy(&p->output, call->output, start, &p->inputs[input], call->inputs[input], start, count);
    return true;
}

static bool prepare_map(const cpu_site *site, region *memory, cpu_prepared *out) {
    axis_order order = layout_order(&site->output.layout);
    sequence *inputs = REGION_NEW(memory, sequence, (size_t)site->input_count);
    if (!inputs) return false;
    for (int i = 0; i < site->input_count; i++) inputs[i] = sequence_ordered(&site->inputs[i], EVERY_AXIS, &order);

    reference_map_params p = {.program = site->program, .inputs = inputs};
    p.output = sequence_ordered(&site->output, EVERY_AXIS, &order);
    int64_t blocks = ceil_div(p.output.count, BLOCK_LENGTH);
    int64_t values = (int64_t)p.program.count * BLOCK_LENGTH;
    if (p.program.count == 1 && p.program.code[0].opcode == MAP_INPUT) {
        p.work = reference_work(site, copy_blocks, blocks, BLOCK_LENGTH, 0);
        out->name = "reference copy";
    } else {
        p.work = reference_work(site, map_blocks, blocks, (double)values, values);
    }
    return reference_keep_work(memory, &p, sizeof p, out);
}

static keel_status run_map(const cpu_call *call) {
    return work_run(call) == KEEL_OK ? KEEL_OK : evaluate_error(call->err);
}

const cpu_kernel reference_map_kernel = {"reference map", IR_MAP, choose_map, prepare_map, run_map, NULL};
