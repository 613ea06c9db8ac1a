/* IR_RANDOM as maps on int64, each of which holds one of Philox's 32-bit words. */
#include "base/philox.h"
#include "passes/expand.h"

typedef struct philox_state {
    ir_value key[2], counter[4];
} philox_state;

static ir_value low_word(ir_builder *b, ir_value x) { return ir_map_with(b, MAP_AND, x, UINT32_MAX); }
static ir_value high_word(ir_builder *b, ir_value x) { return low_word(b, ir_map_with(b, MAP_SHIFT_RIGHT, x, 32)); }

static philox_state philox(ir_builder *b, philox_state s) {
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        ir_value first = ir_map_with(b, MAP_MUL, s.counter[0], PHILOX_MULTIPLIER_0);
        ir_value second = ir_map_with(b, MAP_MUL, s.counter[2], PHILOX_MULTIPLIER_1);
        s.counter[0] = ir_map2(b, MAP_XOR, high_word(b, second), ir_map2(b, MAP_XOR, s.counter[1], s.key[0]));
        s.counter[1] = low_word(b, second);
        s.counter[2] = ir_map2(b, MAP_XOR, high_word(b, first), ir_map2(b, MAP_XOR, s.counter[3], s.key[1]));
        s.counter[3] = low_word(b, first);
        s.key[0] = low_word(b, ir_map_with(b, MAP_ADD, s.key[0], PHILOX_KEY_STEP_0));
        s.key[1] = low_word(b, ir_map_with(b, MAP_ADD, s.key[1], PHILOX_KEY_STEP_1));
    }
    return s;
}

static ir_value join_words(ir_builder *b, ir_value high, ir_value low, int low_bits) {
    return ir_map2(b, MAP_OR, ir_map_with(b, MAP_SHIFT_LEFT, high, low_bits),
                   ir_map_with(b, MAP_SHIFT_RIGHT, low, 32 - low_bits));
}

static ir_value interleave(ir_builder *b, philox_state s, int64_t count) {
    for (int i = 0; i < 4; i++) s.counter[i] = ir_unsqueeze(b, s.counter[i], 1);
    return ir_slice_axis(b, ir_reshape(b, ir_concat(b, s.counter, 4, 1), SHAPE(-1)), 0, 0, count, 1);
}

ir_value expand_random(ir_builder *b, const ir_node *node) {
    ir_value seed = ir_select(b, node->inputs[0], 0, 0), offset = ir_select(b, node->inputs[0], 0, 1);
    ir_value stream = ir_int(b, KEEL_INT64, *node->attrs.index);
    bool is_single = node->dtype == KEEL_FLOAT32;
    ir_value position = ir_iota(b, is_single ? ceil_div(ir_count(node), 4) : ir_count(node));
    philox_state mixed = {{low_word(b, seed), high_word(b, seed)},
                          {low_word(b, offset), high_word(b, offset), low_word(b, stream), high_word(b, stream)}};
    mixed = philox(b, mixed);
    philox_state drawn = {{mixed.counter[0], mixed.counter[1]},
                          {low_word(b, position), high_word(b, position), mixed.counter[2], mixed.counter[3]}};
    drawn = philox(b, drawn);

    ir_value low = drawn.counter[0], high = drawn.counter[1];
    if (node->dtype == KEEL_INT64) return ir_reshape(b, join_words(b, high, low, 32), node->shape);
    ir_value digits = is_single ? ir_map_with(b, MAP_SHIFT_RIGHT, interleave(b, drawn, ir_count(node)), 8)
                                : join_words(b, high, low, 21);
    ir_value draws = ir_map_with(b, MAP_MUL, ir_cast(b, digits, node->dtype), is_single ? 0x1p-24 : 0x1p-53);
    return ir_reshape(b, draws, node->shape);
}
