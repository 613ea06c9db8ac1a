#include "aten/deferral.h"

#include <string.h>

/* A slot that a number is computed or moved from. */
typedef struct source {
    size_t slot;
    const struct source *next;
} source;

typedef struct analysis {
    program_slot *slots;
    region scratch;
    const source **sources; /* by slot */
    size_t *pending;        /* slots whose sources have not heard of a use. Each comes once for each kind of use */
    size_t pending_count;
} analysis;

static void note_use(analysis *a, size_t slot, bool must_be_known, bool is_position) {
    program_slot *used = &a->slots[slot];
    if (must_be_known <= used->must_be_known && is_position <= used->is_position) return;
    used->must_be_known |= must_be_known;
    used->is_position |= is_position;
    a->pending[a->pending_count++] = slot;
}

static void require_known(analysis *a, const aten_value *arg) {
    if (arg->kind == ATEN_SLOT) note_use(a, (size_t)arg->i, true, false);
    for (uint32_t i = 0; arg->kind == ATEN_LIST && i < arg->count; i++) require_known(a, &arg->items[i]);
}

static bool add_source(analysis *a, const program_instruction *instruction, size_t result, const aten_value *arg) {
    if (result >= instruction->result_count || instruction->results[result] == PROGRAM_NO_SLOT) return true;
    source *added = REGION_NEW(&a->scratch, source, 1);
    if (!added) return false;
    const source **list = &a->sources[instruction->results[result]];
    *added = (source){(size_t)arg->i, *list};
    *list = added;
    return true;
}

static bool is_named(const program_instruction *call, size_t arg, const char *name) {
    return arg < call->arg_count && strcmp(call->op->parameters[arg].name, name) == 0;
}

/* With one end fixed, the other end of a range decides its length, and so is no mere position. */
static bool is_position(const program_instruction *call, size_t arg) {
    if (!(call->op->row->flags & ATEN_POSITIONS_ARE_DATA)) return false;
    if (is_named(call, arg, "start")) return !is_named(call, arg + 1, "end") || call->args[arg + 1].kind == ATEN_SLOT;
    if (is_named(call, arg, "end")) return arg > 0 && call->args[arg - 1].kind == ATEN_SLOT;
    return is_named(call, arg, "index") || is_named(call, arg, "diagonal");
}

static bool is_operand(const program_instruction *call, size_t arg) {
    return call->op->row->flags & (ATEN_POINTWISE | ATEN_NUMBERS_ARE_DATA) &&
           call->op->parameters[arg].type == ATEN_TYPE_TENSOR;
}

static bool follow_argument(analysis *a, const program_instruction *instruction, size_t i) {
    const aten_value *arg = &instruction->args[i];
    if (arg->kind != ATEN_SLOT) {
        require_known(a, arg);
        return true;
    }
    if (instruction->opcode != PROGRAM_CALL) return add_source(a, instruction, i, arg);
    if (instruction->op->row->flags & ATEN_ON_NUMBERS) return add_source(a, instruction, 0, arg);
    if (is_position(instruction, i)) {
        note_use(a, (size_t)arg->i, false, true);
    } else if (!is_operand(instruction, i)) {
        require_known(a, arg);
    }
    return true;
}

static bool follow_uses(analysis *a, const program *p) {
    a->sources = REGION_NEW(&a->scratch, const source *, p->slot_count);
    a->pending = REGION_NEW(&a->scratch, size_t, 2 * p->slot_count);
    if (!a->sources || !a->pending) return false;
    for (size_t position = 0; position < p->instruction_count; position++) {
        const program_instruction *instruction = &p->instructions[position];
        if (instruction->opcode == PROGRAM_CALL && !instruction->op) continue;
        for (size_t i = 0; i < instruction->arg_count; i++) {
            if (!follow_argument(a, instruction, i)) return false;
        }
    }
    while (a->pending_count > 0) {
        size_t slot = a->pending[--a->pending_count];
        for (const source *s = a->sources[slot]; s; s = s->next) {
            note_use(a, s->slot, a->slots[slot].must_be_known, a->slots[slot].is_position);
        }
    }
    return true;
}

/* A loop carries the slots that are set both before it and by a move inside it. */
static void find_carried(program *p, size_t first, size_t last) {
    for (size_t position = first; position < last; position++) {
        const program_instruction *move = &p->instructions[position];
        for (size_t i = 0; move->opcode == PROGRAM_MOVE && i < move->result_count; i++) {
            int32_t slot = move->results[i];
            if (slot != PROGRAM_NO_SLOT && p->lifetimes[slot].begin <= first) p->slots[slot].is_carried = true;
        }
    }
}

keel_status deferral_analyse(program *p, keel_error *err) {
    analysis a = {.slots = p->slots, .scratch = region_make(p->memory.heap)};
    bool is_done = follow_uses(&a, p);
    region_free(&a.scratch);
    if (!is_done) return error_no_memory(err, "the program");
    for (size_t i = 0; i < p->instruction_count; i++) {
        if (program_jumps_back(&p->instructions[i], i)) find_carried(p, p->instructions[i].target, i);
    }
    /* Any other input, such as a scale, seldom changes, and is better folded into its plan. */
    for (size_t i = 0; i < p->input_count; i++) {
        program_input *input = &p->inputs[i];
        bool is_integer = input->port.flags & KEEL_PORT_NUMBER && input->port.dtype == KEEL_INT64;
        input->is_data = is_integer && p->slots[input->slot].is_position && !p->slots[input->slot].must_be_known;
        p->has_data_inputs |= input->is_data;
    }
    return KEEL_OK;
}
