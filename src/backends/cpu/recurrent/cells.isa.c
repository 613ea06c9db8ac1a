#include "backends/cpu/recurrent/cells.h"

#include "backends/cpu/vector/elementary.h"

/* Each function works on the `n` lanes that start at element `i`. */

static KEEL_INLINE vf32 load_gate(const cell_row *row, const float *array, int number, int64_t i, int64_t n) {
    return load_part(array + number * row->width + i, n);
}

static KEEL_INLINE vf32 from_hidden(const cell_row *row, int number, int64_t i, int64_t n) {
    vf32 sum = load_gate(row, row->from_hidden, number, i, n);
    return row->bias ? vf32_add(sum, load_gate(row, row->bias, number, i, n)) : sum;
}

static KEEL_INLINE vf32 gate(const cell_row *row, int number, int64_t i, int64_t n) {
    return vf32_add(from_hidden(row, number, i, n), load_gate(row, row->from_input, number, i, n));
}

static KEEL_INLINE vf32 next_hidden(ir_cell cell, const cell_row *row, int64_t i, int64_t n) {
    vf32 first = gate(row, 0, i, n);
    if (cell == IR_CELL_TANH) return vf32_tanh(first);
    if (cell == IR_CELL_RELU) return vf32_at_least(first, vf32_zero());
    if (cell == IR_CELL_GRU) {
        vf32 input = load_gate(row, row->from_input, 2, i, n);
        vf32 candidate = vf32_tanh(vf32_fma(vf32_sigmoid(first), from_hidden(row, 2, i, n), input));
        vf32 change = vf32_sub(load_part((float *)row->hidden + i, n), candidate);
        return vf32_fma(change, vf32_sigmoid(gate(row, 1, i, n)), candidate);
    }
    return vf32_mul(vf32_sigmoid(gate(row, 3, i, n)), vf32_tanh(load_part((float *)row->cell_state + i, n)));
}

static KEEL_INLINE void update_cell_state(const cell_row *row, int64_t i, int64_t n) {
    float *stored = (float *)row->cell_state + i;
    vf32 added = vf32_mul(vf32_sigmoid(gate(row, 0, i, n)), vf32_tanh(gate(row, 2, i, n)));
    store_part(stored, vf32_fma(vf32_sigmoid(gate(row, 1, i, n)), load_part(stored, n), added), n);
}

/* An LSTM's cell state has a loop of its own, since one tanh that waits for another leaves the processor idle. */
static KEEL_INLINE void advance_row(ir_cell cell, cell_row row) {
    float *hidden = row.hidden;
    int64_t whole = row.width - row.width % VF32_LANES, rest = row.width - whole;
    if (cell == IR_CELL_LSTM) {
        for (int64_t i = 0; i < whole; i += VF32_LANES) update_cell_state(&row, i, VF32_LANES);
        if (rest > 0) update_cell_state(&row, whole, rest);
    }
    for (int64_t i = 0; i < whole; i += VF32_LANES) vf32_store(hidden + i, next_hidden(cell, &row, i, VF32_LANES));
    if (rest > 0) vf32_store_first(hidden + whole, next_hidden(cell, &row, whole, rest), rest);
}

static void advance(ir_cell cell, const cell_row *row) {
    switch (cell) {
    case IR_CELL_TANH: advance_row(IR_CELL_TANH, *row); break;
    case IR_CELL_RELU: advance_row(IR_CELL_RELU, *row); break;
    case IR_CELL_GRU: advance_row(IR_CELL_GRU, *row); break;
    case IR_CELL_LSTM: advance_row(IR_CELL_LSTM, *row); break;
    }
}

const cell_function ISA_NAME(vector_cell) = advance;
