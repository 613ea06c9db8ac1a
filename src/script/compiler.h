/* What the parts of the compiler share. It makes code in one pass over the tokens, with no tree between. */
#ifndef KEEL_SCRIPT_COMPILER_H
#define KEEL_SCRIPT_COMPILER_H

#include "script/compile.h"
#include "script/lexer.h"

typedef struct script_compiler {
    script_loader *loader;
    script_context *context; /* the loader's */
    script_context scratch;  /* for what does not outlast the function */
    lexer lexer;
    bool is_prelude;
    int depth;

    /* The function that is being compiled. */
    script_function *function;
    script_instruction *instructions;
    size_t count, capacity;
    script_value locals; /* a dict from a name to a register */
} script_compiler;

/* Call these before and after anything that may nest. If compiler_descend returns false, there has been a failure, and
 * compiler_ascend must not be called. */
bool compiler_descend(script_compiler *c);
static inline void compiler_ascend(script_compiler *c) { c->depth--; }

/* Takes a name, and gives it as an interned string. */
script_value compiler_name(script_compiler *c);

script_value compiler_new_register(script_compiler *c);

/* Adds an instruction, with a copy of its operands. Gives the new register that holds its result. */
script_value compiler_emit(script_compiler *c, script_instruction instruction);

#define OPERANDS(...)                                \
    .operands = (const script_value[]){__VA_ARGS__}, \
    .count = sizeof((const script_value[]){__VA_ARGS__}) / sizeof(script_value)

/* As compiler_emit, for the operator of a name such as "aten.add". */
script_value compiler_emit_operator(script_compiler *c, const char *name, script_instruction instruction);

/* Compiles an expression, and gives the register or the loaded value that is its result. */
script_value compile_expression(script_compiler *c);

/* Parses a type. It never returns NULL, even after a failure. */
const script_type *compile_type(script_compiler *c);

#endif
