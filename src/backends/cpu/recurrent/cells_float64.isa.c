#include "backends/cpu/vector/elementary64.h"

typedef double element;
typedef vf64 vector;
#define LANES VF64_LANES
#define VECTOR(name) vf64_##name
#include "backends/cpu/recurrent/cells.inc"

/* The functions of doubles are long, so all cells and the last lanes share one copy of them. */
static void advance(ir_cell cell, const cell_row *row) {
    for (int64_t i = 0; cell == IR_CELL_LSTM && i < row->width; i += LANES)
        update_cell_state(row, i, min_i64(LANES, row->width - i));
    for (int64_t i = 0; i < row->width; i += LANES) {
        int64_t n = min_i64(LANES, row->width - i);
        store_lanes((element *)row->hidden + i, next_hidden(cell, row, i, n), n);
    }
}

const cell_function ISA_NAME(float64_cell) = advance;
