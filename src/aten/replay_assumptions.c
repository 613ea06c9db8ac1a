/* Answers the demands that depend only on integer inputs. Their IR is turned back into an expression, which each run
 * can check. */
#include "aten/replay_state.h"

/* A value that is read twice appears twice in an expression, which can therefore be far larger than the IR. */
#define MAX_TERMS 256

typedef struct translation {
    const replay_state *state;
    expression_builder builder;
    int terms;
} translation;

static const expression *translate(translation *t, ir_value x);

static bool is_exact(keel_dtype dtype) { return dtype == KEEL_INT64 || dtype == KEEL_BOOL; }

static const expression *translate_input(translation *t, ir_value x) {
    const replay_state *state = t->state;
    for (const replay_binding *binding = state->bindings; binding < state->bindings + state->binding_count; binding++) {
        if (binding->input != *x->attrs.index) continue;
        if (binding->source.kind != REPLAY_INPUT || !state->program->inputs[binding->source.index].is_data) return NULL;
        expression input = {.op = EXPRESSION_INPUT, .input = {binding->source.index, EXPRESSION_NO_AXIS}};
        return expression_make(&t->builder, input);
    }
    return NULL;
}

static const expression *translate_instruction(translation *t, ir_value map, int index) {
    static const expression_op ops[MAP_OPCODE_COUNT] = {
        [MAP_WHERE] = EXPRESSION_IF,
        [MAP_ADD] = EXPRESSION_ADD,
        [MAP_SUB] = EXPRESSION_SUBTRACT,
        [MAP_MUL] = EXPRESSION_MULTIPLY,
        [MAP_DIV_FLOOR] = EXPRESSION_FLOOR_DIVIDE,
        [MAP_REMAINDER] = EXPRESSION_MODULO,
        [MAP_MAX] = EXPRESSION_MAX,
        [MAP_MIN] = EXPRESSION_MIN,
        [MAP_EQ] = EXPRESSION_EQUAL,
        [MAP_NE] = EXPRESSION_NOT_EQUAL,
        [MAP_LT] = EXPRESSION_LESS,
        [MAP_LE] = EXPRESSION_LESS_EQUAL,
        [MAP_GT] = EXPRESSION_GREATER,
        [MAP_GE] = EXPRESSION_GREATER_EQUAL,
        [MAP_AND] = EXPRESSION_BIT_AND,
        [MAP_OR] = EXPRESSION_BIT_OR,
        [MAP_XOR] = EXPRESSION_BIT_XOR,
        [MAP_ABS] = EXPRESSION_ABS,
    };
    const map_instruction *instruction = &map->program.code[index];
    if (!is_exact(instruction->dtype) || ++t->terms > MAX_TERMS) return NULL;
    if (instruction->opcode == MAP_CONST) return expression_int(&t->builder, instruction->value.i);
    if (instruction->opcode == MAP_INPUT) return translate(t, map->inputs[instruction->value.i]);
    if (instruction->opcode != MAP_CAST && ops[instruction->opcode] == EXPRESSION_CONSTANT) return NULL;

    expression node = {.op = ops[instruction->opcode]};
    for (int i = 0; i < map_opcodes[instruction->opcode].operands; i++) {
        if (!(node.operands[i] = translate_instruction(t, map, instruction->operands[i]))) return NULL;
    }
    const expression *value = instruction->opcode == MAP_CAST ? node.operands[0] : expression_make(&t->builder, node);
    if (instruction->dtype != KEEL_BOOL || map_opcodes[instruction->opcode].gives_bool) return value;
    return expression_binary(&t->builder, EXPRESSION_NOT_EQUAL, value, expression_int(&t->builder, 0));
}

/* NULL if x depends on anything else, or is too large. */
static const expression *translate(translation *t, ir_value x) {
    x = ir_view_base(x);
    if (ir_count(x) != 1) return NULL;
    if (x->op == IR_INPUT) return translate_input(t, x);
    return x->op == IR_MAP ? translate_instruction(t, x, x->program.count - 1) : NULL;
}

bool replay_assume(void *context, ir_value x, scalar *out) {
    replay_state *state = context;
    ir_builder *b = &state->recorder.builder;
    translation t = {state, {state->stage_memory}};
    const expression *formula = translate(&t, x);
    expression_value value;
    if (!formula || !expression_evaluate(formula, state->inputs, &value)) {
        if (t.builder.out_of_memory) b->status = error_no_memory(b->err, "a plan");
        return false;
    }
    replay_assumption *assumptions = region_grow(state->stage_memory, state->assumptions, state->assumption_count,
                                                 &state->assumption_capacity, sizeof *assumptions);
    if (!assumptions) {
        b->status = error_no_memory(b->err, "a plan");
        return false;
    }
    state->assumptions = assumptions;
    assumptions[state->assumption_count++] = (replay_assumption){formula, value.i};
    out->i = value.i;
    return true;
}

bool replay_serves(const replay_stage *stage, const keel_tensor *inputs, hash128 *key) {
    for (size_t i = 0; i < stage->assumption_count; i++) {
        expression_value found;
        bool is_defined = expression_evaluate(stage->assumptions[i].formula, inputs, &found);
        if (is_defined && found.i == stage->assumptions[i].value) continue;
        *key = hash_word(hash_word(*key, i << 1 | is_defined), is_defined ? (uint64_t)found.i : 0);
        return false;
    }
    return true;
}
