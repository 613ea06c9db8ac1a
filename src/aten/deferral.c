#include "aten/deferral.h"

#include <string.h>

#include "aten/slot_flow.h"

/* The ways in which a number is used. Each use also counts for every slot that the number is computed or moved from. */
enum { MUST_BE_KNOWN = 1, IS_POSITION = 2 };

static void require_known(slot_flow *flow, const aten_value *arg) {
    if (arg->kind == ATEN_SLOT) slot_flow_mark(flow, (size_t)arg->i, MUST_BE_KNOWN);
    for (uint32_t i = 0; arg->kind == ATEN_LIST && i < arg->count; i++) require_known(flow, &arg->items[i]);
}

static void link_result(slot_flow *flow, const program_instruction *instruction, size_t result, const aten_value *arg) {
    if (result >= instruction->result_count || instruction->results[result] == PROGRAM_NO_SLOT) return;
    slot_flow_link(flow, (size_t)arg->i, (size_t)instruction->results[result]);
}

static bool is_named(const program_instruction *call, size_t arg, const char *name) {
    return arg < call->arg_count && strcmp(call->op->parameters[arg].name, name) == 0;
}

/* Whether an argument only says where to read or write. If one end of a range is fixed, the other decides its length,
 * and so is not a position. */
static bool is_position(const program_instruction *call, size_t arg) {
    if (call->op->row->flags & ATEN_IS_USERS) return true;
    if (!(call->op->row->flags & ATEN_POSITIONS_ARE_DATA)) return false;
    if (is_named(call, arg, "start")) return !is_named(call, arg + 1, "end") || call->args[arg + 1].kind == ATEN_SLOT;
    if (is_named(call, arg, "end")) return arg > 0 && call->args[arg - 1].kind == ATEN_SLOT;
    return is_named(call, arg, "index") || is_named(call, arg, "diagonal");
}

static bool is_operand(const program_instruction *call, size_t arg) {
    return call->op->row->flags & (ATEN_POINTWISE | ATEN_NUMBERS_ARE_DATA) &&
           call->op->parameters[arg].type == ATEN_TYPE_TENSOR;
}

static void follow_argument(slot_flow *flow, const program_instruction *instruction, size_t i) {
    const aten_value *arg = &instruction->args[i];
    bool is_slot = arg->kind == ATEN_SLOT, is_call = instruction->opcode == PROGRAM_CALL;
    if (is_slot && (!is_call || instruction->op->row->flags & ATEN_ON_NUMBERS)) {
        link_result(flow, instruction, is_call ? 0 : i, arg);
    } else if (is_slot && is_position(instruction, i)) {
        slot_flow_mark(flow, (size_t)arg->i, IS_POSITION);
    } else if (!is_slot || !is_operand(instruction, i)) {
        require_known(flow, arg);
    }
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

static void note_uses(program *p, const flow_slot *uses) {
    for (size_t slot = 0; slot < p->slot_count; slot++) p->slots[slot].must_be_known = uses[slot].marks & MUST_BE_KNOWN;
    /* An input that is not a position, such as a scale, seldom changes, so it is folded into its plan as a constant. */
    for (program_input *input = p->inputs; input < p->inputs + p->input_count; input++) {
        bool is_integer = input->port.flags & KEEL_PORT_NUMBER && input->port.dtype == KEEL_INT64;
        input->is_data = is_integer && uses[input->slot].marks == IS_POSITION;
        p->has_data_inputs |= input->is_data;
    }
}

keel_status deferral_analyse(program *p, keel_error *err) {
    slot_flow flow = slot_flow_make(p->memory.heap, p->slot_count);
    for (size_t position = 0; position < p->instruction_count; position++) {
        const program_instruction *instruction = &p->instructions[position];
        if (instruction->opcode == PROGRAM_CALL && !instruction->op) continue;
        for (size_t i = 0; i < instruction->arg_count; i++) follow_argument(&flow, instruction, i);
        if (program_jumps_back(instruction, position)) find_carried(p, instruction->target, position);
    }
    bool is_done = slot_flow_spread(&flow);
    if (is_done) note_uses(p, flow.slots);
    region_free(&flow.memory);
    return is_done ? KEEL_OK : error_no_memory(err, "the program");
}
