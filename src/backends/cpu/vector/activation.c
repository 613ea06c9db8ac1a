#include "backends/cpu/vector/activation.h"

#include "backends/cpu/vector/chain.h"

/* From this length on, a row pays for the calls of a chain of several steps. Shorter rows are gathered first. */
#define LONG_ROW 128

typedef struct chain_activation {
    activation base;
    chain chain;
} chain_activation;

/* A chain of floats and bools cannot fail. */
static void run_in_place(const chain *c, char **bases, float *values, int64_t count) {
    bases[CHAIN_RESULT] = bases[CHAIN_FIRST_INPUT] = (char *)values;
    (void)chain_run(c, bases, count);
}

static void apply_gathered(const chain *c, char **bases, float *block, int64_t rows, int64_t columns,
                           int64_t row_stride) {
    _Alignas(TENSOR_ALIGNMENT) float gathered[CHAIN_MAX_LENGTH + MAX_LANES];
    int64_t rows_at_once = rows * columns <= c->length ? rows : c->length / columns;
    for (int64_t row = 0; row < rows; row += rows_at_once) {
        int64_t n = min_i64(rows_at_once, rows - row);
        c->library->load_rows(gathered, block + row * row_stride, n, columns, row_stride);
        run_in_place(c, bases, gathered, n * columns);
        c->library->store_rows(block + row * row_stride, gathered, n, columns, row_stride);
    }
}

static void apply(const activation *self, float *block, int64_t rows, int64_t columns, int64_t row_stride) {
    const chain *c = &((const chain_activation *)self)->chain;
    _Alignas(TENSOR_ALIGNMENT) float registers[CHAIN_REGISTER_BYTES / sizeof(float)];
    char *bases[CHAIN_FIRST_INPUT + 1] = {[CHAIN_REGISTERS] = (char *)registers};
    if (columns == row_stride) {
        columns *= rows;
        rows = 1;
    }

    bool in_place = c->step_count == 1 || columns >= min_i64(LONG_ROW, c->length);
    int64_t whole = in_place ? columns & -(int64_t)c->library->lanes : 0;
    for (int64_t row = 0; row < rows && whole > 0; row++) {
        for (int64_t first = 0; first < whole; first += c->length) {
            run_in_place(c, bases, block + row * row_stride + first, min_i64(c->length, whole - first));
        }
    }
    if (whole < columns) apply_gathered(c, bases, block + whole, rows, columns - whole, row_stride);
}

const activation *activation_prepare(map_program program, isa_level isa, region *memory) {
    chain_activation *a = REGION_NEW(memory, chain_activation, 1);
    if (!a || !chain_compile(program, isa, memory, &a->chain)) return NULL;
    a->base.apply = apply;
    return &a->base;
}
