#include "backends/cpu/recurrent/cells.h"

#include <math.h>

static double load(const cell_row *row, const void *array, int64_t index) {
    return row->dtype == KEEL_FLOAT32 ? ((const float *)array)[index] : ((const double *)array)[index];
}

static void store(const cell_row *row, void *array, int64_t index, double value) {
    if (row->dtype == KEEL_FLOAT32) {
        ((float *)array)[index] = (float)value;
    } else {
        ((double *)array)[index] = value;
    }
}

static double from_hidden(const cell_row *row, int number, int64_t i) {
    int64_t index = number * row->width + i;
    return load(row, row->from_hidden, index) + (row->bias ? load(row, row->bias, index) : 0);
}

static double gate(const cell_row *row, int number, int64_t i) {
    return from_hidden(row, number, i) + load(row, row->from_input, number * row->width + i);
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double next_hidden(ir_cell cell, const cell_row *row, int64_t i) {
    double first = gate(row, 0, i);
    if (cell == IR_CELL_TANH) return tanh(first);
    if (cell == IR_CELL_RELU) return first < 0 ? 0 : first;
    if (cell == IR_CELL_GRU) {
        double recalled = sigmoid(first) * from_hidden(row, 2, i);
        double candidate = tanh(load(row, row->from_input, 2 * row->width + i) + recalled);
        return (load(row, row->hidden, i) - candidate) * sigmoid(gate(row, 1, i)) + candidate;
    }
    double state = sigmoid(gate(row, 1, i)) * load(row, row->cell_state, i) + sigmoid(first) * tanh(gate(row, 2, i));
    store(row, row->cell_state, i, state);
    return sigmoid(gate(row, 3, i)) * tanh(state);
}

void reference_cell(ir_cell cell, const cell_row *row) {
    for (int64_t i = 0; i < row->width; i++) store(row, row->hidden, i, next_hidden(cell, row, i));
}
