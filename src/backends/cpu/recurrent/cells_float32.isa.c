#include "backends/cpu/vector/elementary.h"

typedef float element;
typedef vf32 vector;
#define LANES VF32_LANES
#define VECTOR(name) vf32_##name
#include "backends/cpu/recurrent/cells.inc"

/* An LSTM's cell state has a loop of its own, since one tanh that waits for another leaves the processor idle. */
static KEEL_INLINE void advance_row(ir_cell cell, cell_row row) {
    element *hidden = row.hidden;
    int64_t whole = row.width - row.width % LANES, rest = row.width - whole;
    if (cell == IR_CELL_LSTM) {
        for (int64_t i = 0; i < whole; i += LANES) update_cell_state(&row, i, LANES);
        if (rest > 0) update_cell_state(&row, whole, rest);
    }
    for (int64_t i = 0; i < whole; i += LANES) store_lanes(hidden + i, next_hidden(cell, &row, i, LANES), LANES);
    if (rest > 0) store_lanes(hidden + whole, next_hidden(cell, &row, whole, rest), rest);
}

/* Each cell has a loop of its own, which tests nothing. */
static void advance(ir_cell cell, const cell_row *row) {
    switch (cell) {
    case IR_CELL_TANH: advance_row(IR_CELL_TANH, *row); break;
    case IR_CELL_RELU: advance_row(IR_CELL_RELU, *row); break;
    case IR_CELL_GRU: advance_row(IR_CELL_GRU, *row); break;
    case IR_CELL_LSTM: advance_row(IR_CELL_LSTM, *row); break;
    }
}

const cell_function ISA_NAME(float32_cell) = advance;
