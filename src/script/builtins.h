/* The operators of TorchScript that record nothing: those on numbers, strings and containers, and questions about
 * tensors. Errors are the context's. */
#ifndef KEEL_SCRIPT_BUILTINS_H
#define KEEL_SCRIPT_BUILTINS_H

#include "script/machine.h"

typedef struct builtin_call {
    machine *machine;
    script_context *context;
    const script_value *args; /* they fit the pattern, and are as machine_view gives them */
    size_t count;
    int variant;
} builtin_call;

/* `pattern` has a letter for each argument: `i` an int, `f` a float, `b` a bool, `n` any of those, `c` those or a
 * complex number, `r` those or a deferred number, `s` a string, `t` a tensor, `l` a list, `u` a tuple, `q` either, `d`
 * a dict, `o` an object, `v` a device, `x` anything, `h` anything but a tensor. `L` and `D` are a list and a dict that
 * it changes, `I` is an int or None, and `S` a string or None. The arguments after `|` are optional, and `*` matches
 * any number of further arguments. */
typedef struct script_builtin {
    const char *name; /* without "aten." */
    const char *pattern;
    script_value (*run)(const builtin_call *call);
    int variant;
} script_builtin;

typedef struct builtin_family {
    const script_builtin *rows;
    size_t count;
} builtin_family;

extern const builtin_family number_builtins, string_builtins, container_builtins, tensor_builtins;

static inline bool builtin_changes_first(const script_builtin *row) {
    return *row->pattern == 'L' || *row->pattern == 'D';
}

static inline bool builtin_has(const builtin_call *call, size_t arg) {
    return arg < call->count && call->args[arg].kind != SCRIPT_NONE;
}

static inline int64_t builtin_int_or(const builtin_call *call, size_t arg, int64_t fallback) {
    return builtin_has(call, arg) ? call->args[arg].i : fallback;
}

/* Fails as a script that raises this Python exception does. */
static inline script_value builtin_raise(const builtin_call *call, const char *exception, const char *message) {
    return script_fail(call->context, KEEL_ERROR_VALUE, "%s: %s", exception, message);
}

/* The variant of a comparison has a bit for each outcome that makes it true. */
enum { IS_LESS = 1, IS_EQUAL = 2, IS_GREATER = 4, IS_UNORDERED = 8, IS_UNEQUAL = IS_LESS | IS_GREATER | IS_UNORDERED };

/* Compares as Python does. Returns IS_LESS, IS_EQUAL, IS_GREATER or IS_UNORDERED. */
int builtin_compare(const builtin_call *call, script_value a, script_value b);

/* The items that [start:end:step] selects from `length`. Those three are the call's second, third and fourth
 * arguments. */
typedef struct builtin_slice {
    int64_t start, step;
    size_t count;
} builtin_slice;
builtin_slice builtin_read_slice(const builtin_call *call, size_t length);

/* Wraps an index that counts from the end. False, with an error, if it is out of range. */
bool builtin_wrap_index(const builtin_call *call, int64_t index, size_t length, size_t *out);

#endif
