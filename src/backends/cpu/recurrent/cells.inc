/* The cells, for an `element` whose `vector` has LANES of them and whose functions VECTOR names. Each function works on
 * the `n` lanes that start at element `i`. */
#include "backends/cpu/recurrent/cells.h"

static KEEL_INLINE vector load_lanes(const element *from, int64_t n) {
    return n == LANES ? VECTOR(load)(from) : VECTOR(load_first)(from, n);
}

static KEEL_INLINE void store_lanes(element *to, vector x, int64_t n) {
    if (n == LANES) {
        VECTOR(store)(to, x);
    } else {
        VECTOR(store_first)(to, x, n);
    }
}

static KEEL_INLINE vector load_gate(const cell_row *row, const element *array, int number, int64_t i, int64_t n) {
    return load_lanes(array + number * row->width + i, n);
}

static KEEL_INLINE vector from_hidden(const cell_row *row, int number, int64_t i, int64_t n) {
    vector sum = load_gate(row, row->from_hidden, number, i, n);
    if (row->bias) sum += load_gate(row, row->bias, number, i, n);
    return sum;
}

static KEEL_INLINE vector gate(const cell_row *row, int number, int64_t i, int64_t n) {
    return from_hidden(row, number, i, n) + load_gate(row, row->from_input, number, i, n);
}

static KEEL_INLINE vector next_hidden(ir_cell cell, const cell_row *row, int64_t i, int64_t n) {
    vector first = gate(row, 0, i, n);
    if (cell == IR_CELL_TANH) return VECTOR(tanh)(first);
    if (cell == IR_CELL_RELU) return VECTOR(at_least)(first, VECTOR(zero)());
    if (cell == IR_CELL_GRU) {
        vector input = load_gate(row, row->from_input, 2, i, n);
        vector candidate = VECTOR(tanh)(VECTOR(fma)(VECTOR(sigmoid)(first), from_hidden(row, 2, i, n), input));
        vector change = load_lanes((element *)row->hidden + i, n) - candidate;
        return VECTOR(fma)(change, VECTOR(sigmoid)(gate(row, 1, i, n)), candidate);
    }
    return VECTOR(sigmoid)(gate(row, 3, i, n)) * VECTOR(tanh)(load_lanes((element *)row->cell_state + i, n));
}

static KEEL_INLINE void update_cell_state(const cell_row *row, int64_t i, int64_t n) {
    element *stored = (element *)row->cell_state + i;
    vector added = VECTOR(sigmoid)(gate(row, 0, i, n)) * VECTOR(tanh)(gate(row, 2, i, n));
    store_lanes(stored, VECTOR(fma)(VECTOR(sigmoid)(gate(row, 1, i, n)), load_lanes(stored, n), added), n);
}
