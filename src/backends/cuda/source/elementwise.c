/* Kernels in which each element stands alone. */
#include <inttypes.h>

#include "backends/cuda/source/kernel.h"

/* X, Y and Z stand for the operands, T for the type that they are computed in, and S for the one they are stored as. A
 * float opcode with no form is the function of its name. */
typedef struct opcode_forms {
    const char *of_floats, *of_integers;
} opcode_forms;

#define BOTH(form) \
    { form, form }

static const opcode_forms forms[MAP_OPCODE_COUNT] = {
    [MAP_WHERE] = BOTH("X ? Y : Z"),
    [MAP_ADD] = BOTH("plus(X, Y)"),
    [MAP_SUB] = {"X - Y", "(u64)X - (u64)Y"},
    [MAP_MUL] = BOTH("times(X, Y)"),
    [MAP_DIV] = {"X / Y"},
    [MAP_DIV_TRUNC] = {"trunc((T)(S)(X / Y))", "quotient(X, Y)"},
    [MAP_DIV_FLOOR] = {"floored_quotient<S>(X, Y)", "quotient(X, Y) - rounded_up<i64>(leftover(X, Y), Y)"},
    [MAP_FMOD] = {NULL, "leftover(X, Y)"},
    [MAP_REMAINDER] = {"floored_rest<T>(fmod(X, Y), Y)", "floored_rest<i64>(leftover(X, Y), Y)"},
    [MAP_POW] = {NULL, "power(X, Y)"},
    [MAP_MAX] = BOTH("larger(X, Y)"),
    [MAP_MIN] = BOTH("smaller(X, Y)"),
    [MAP_EQ] = BOTH("X == Y"),
    [MAP_NE] = BOTH("X != Y"),
    [MAP_LT] = BOTH("X < Y"),
    [MAP_LE] = BOTH("X <= Y"),
    [MAP_GT] = BOTH("X > Y"),
    [MAP_GE] = BOTH("X >= Y"),
    [MAP_AND] = {NULL, "X & Y"},
    [MAP_OR] = {NULL, "X | Y"},
    [MAP_XOR] = {NULL, "X ^ Y"},
    [MAP_NOT] = {NULL, "X ^ (T)-1"},
    [MAP_SHIFT_LEFT] = {NULL, "(u64)Y < 64 ? (u64)X << Y : 0"},
    [MAP_SHIFT_RIGHT] = {NULL, "(i64)X >> ((u64)Y < 64 ? Y : 63)"},
    [MAP_NEG] = {"-X", "0 - (u64)X"},
    [MAP_ABS] = {"fabs(X)", "(i64)X < 0 ? 0 - (u64)X : X"},
    [MAP_ROUND] = {"rint(X)"},
    [MAP_SIGMOID] = {"1 / (1 + exp(-X))"},
    [MAP_GELU] = {"(T)0.5 * X * (1 + erf(X * (T)0.70710678118654752440))"},
};

/* These replace the integer forms, which compute in i64, where those would be wrong for uint64. */
static const char *const uint64_forms[MAP_OPCODE_COUNT] = {
    [MAP_DIV_TRUNC] = "Y ? X / Y : 0",
    [MAP_DIV_FLOOR] = "Y ? X / Y : 0",
    [MAP_FMOD] = "Y ? X % Y : 0",
    [MAP_REMAINDER] = "Y ? X % Y : 0",
    [MAP_POW] = "wrapping_power(X, Y)",
    [MAP_SHIFT_RIGHT] = "Y < 64 ? X >> Y : 0",
    [MAP_ABS] = "X",
};

bool kernel_has_opcode(map_opcode opcode) {
    return opcode != MAP_GCD && opcode != MAP_DIGAMMA && opcode != MAP_ERFINV && opcode != MAP_IGAMMA &&
           opcode != MAP_IGAMMAC;
}

static void write_form(kernel *k, const char *form, const map_instruction *instruction, keel_dtype dtype) {
    for (; *form; form++) {
        if (*form >= 'X' && *form <= 'Z') {
            text_printf(&k->body, "v%d", instruction->operands[*form - 'X']);
        } else if (*form == 'T' || *form == 'S') {
            text_printf(&k->body, "%s", *form == 'T' ? kernel_type(dtype) : kernel_stored_type(dtype));
        } else {
            text_append(&k->body, form, 1);
        }
    }
}

static const char *cast_form(keel_dtype from, keel_dtype to) {
    if (dtype_is_half(to)) return "(float)X";
    if (!dtype_is_float(from) || !dtype_is_integer(to)) return "X";
    if (to == KEEL_UINT64) return "to_uint64(X)";
    return dtype_truncated_through(to) == KEEL_INT64 ? "to_int64(X)" : "to_int32(X)";
}

static void write_expression(kernel *k, map_program program, const map_instruction *instruction) {
    map_opcode opcode = instruction->opcode;
    keel_dtype dtype = program.code[instruction->operands[0]].dtype;
    const char *form = dtype_is_float(dtype) ? forms[opcode].of_floats : forms[opcode].of_integers;
    if (dtype == KEEL_UINT64 && uint64_forms[opcode]) form = uint64_forms[opcode];
    if (opcode == MAP_INPUT) {
        text_printf(&k->body, "from%" PRId64 ".at[n]", instruction->value.i);
    } else if (opcode == MAP_CONST) {
        kernel_constant(k, instruction->dtype, instruction->value);
    } else if (opcode == MAP_CAST || form) {
        write_form(k, form ? form : cast_form(dtype, instruction->dtype), instruction, dtype);
    } else {
        text_printf(&k->body, "%s", map_opcodes[opcode].name);
        write_form(k, map_opcodes[opcode].operands == 1 ? "(X)" : "(X, Y)", instruction, dtype);
    }
}

/* Neighbouring threads should write neighbouring elements, so the axes are put in the result's order in memory. */
static void bind_in_memory_order(kernel *k, const cuda_placement *out, const cuda_placement *inputs, int count) {
    axis_order order = layout_order(&out->layout);
    cuda_placement permuted = placement_permute(out, &order);
    kernel_choose_lanes(k, &permuted, shape_count(&out->layout.shape));
    kernel_bind(k, "out", &permuted);
    for (int i = 0; i < count; i++) {
        permuted = placement_permute(&inputs[i], &order);
        kernel_bind(k, (char[]){'x', (char)('0' + i), 0}, &permuted);
    }
    kernel_each_element(k, shape_count(&out->layout.shape));
}

void kernel_map(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs) {
    bind_in_memory_order(k, out, inputs, node->input_count);
    for (int i = 0; i < node->input_count; i++) text_printf(&k->body, "        auto from%d = x%d.load(i);\n", i, i);
    text_printf(&k->body, "        decltype(out.load(i)) results;\n        LANES {\n");
    for (int i = 0; i < node->program.count; i++) {
        const map_instruction *instruction = &node->program.code[i];
        text_printf(&k->body, "            %s v%d = (%s)(", kernel_type(instruction->dtype), i,
                    kernel_stored_type(instruction->dtype));
        write_expression(k, node->program, instruction);
        text_printf(&k->body, ");\n");
    }
    text_printf(&k->body, "            results.at[n] = v%d;\n        }\n        out.store(i, results);\n",
                node->program.count - 1);
}

void kernel_copy(kernel *k, const cuda_placement *to, const cuda_placement *from) {
    bind_in_memory_order(k, to, from, 1);
    text_printf(&k->body, "        out.store(i, x0.load(i));\n");
}

void kernel_iota(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs) {
    (void)inputs;
    kernel_bind(k, "out", out);
    kernel_each_element(k, ir_count(node));
    text_printf(&k->body, "        out(i) = i;\n");
}

void kernel_random(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs) {
    kernel_bind(k, "out", out);
    kernel_bind(k, "key", &inputs[0]);
    text_printf(&k->body, "    bits128 mixed = philox(key(0), key(1), %" PRIu64 "ULL);\n",
                (uint64_t)*node->attrs.index);
    kernel_each_element(k, ir_count(node));
    if (node->dtype == KEEL_FLOAT32) {
        text_printf(
            &k->body,
            "        bits128 bits = philox(mixed.low, i / 4, mixed.high);\n"
            "        out(i) = ((unsigned)((i & 2 ? bits.high : bits.low) >> i %% 2 * 32) >> 8) / 16777216.0f;\n");
    } else {
        text_printf(&k->body, "        u64 bits = philox(mixed.low, i, mixed.high).low;\n        out(i) = %s;\n",
                    node->dtype == KEEL_FLOAT64 ? "(bits >> 11) / 9007199254740992.0" : "bits");
    }
}
