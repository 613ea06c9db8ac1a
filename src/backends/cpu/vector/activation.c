#include "backends/cpu/vector/activation.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/vector/chain.h"
#include "backends/cpu/vector/formulas.h"

/* ---- Known formulas ---- */

typedef struct formula_match {
    const uint8_t *pattern; /* the part that is not yet matched */
    int constant_count;
    float constants[FORMULA_MAX_CONSTANTS];
} formula_match;

static bool commutes(map_opcode opcode) {
    return opcode == MAP_ADD || opcode == MAP_MUL || opcode == MAP_MAX || opcode == MAP_MIN;
}

/* Whether instruction `at` is the next expression of the pattern, which also bounds the recursion. */
static bool matches(map_program program, int at, formula_match *m) {
    const map_instruction *instruction = &program.code[at];
    uint8_t wanted = *m->pattern++;
    bool is_one = instruction->opcode == MAP_CONST && instruction->value.f == 1;
    if (wanted == FORMULA_ONE ? !is_one : instruction->opcode != wanted) return false;
    if (instruction->dtype == KEEL_BOOL && !map_opcodes[instruction->opcode].gives_bool) return false;
    if (instruction->opcode == MAP_CONST) {
        m->constants[m->constant_count++] = (float)instruction->value.f;
        return !isnan(instruction->value.f);
    }
    if (commutes((map_opcode)instruction->opcode)) {
        formula_match swapped = *m;
        if (matches(program, instruction->operands[1], &swapped) &&
            matches(program, instruction->operands[0], &swapped)) {
            *m = swapped;
            return true;
        }
    }
    for (int i = 0; i < map_opcodes[instruction->opcode].operands; i++) {
        if (!matches(program, instruction->operands[i], m)) return false;
    }
    return true;
}

static bool find_formula(map_program program, isa_level isa, formula_activation *out) {
    for (const formula *f = *ISA_SELECT(formulas, isa); f->apply; f++) {
        formula_match m = {.pattern = f->pattern};
        if (!matches(program, program.count - 1, &m)) continue;
        out->base.apply = f->apply;
        memcpy(out->constants, m.constants, sizeof m.constants);
        return true;
    }
    return false;
}

/* ---- Any other program ---- */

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
    formula_activation known;
    if (find_formula(program, isa, &known)) return region_copy(memory, &known, sizeof known);
    chain_activation *a = REGION_NEW(memory, chain_activation, 1);
    if (!a || !chain_compile(program, isa, memory, &a->chain)) return NULL;
    a->base.apply = apply;
    return &a->base;
}
