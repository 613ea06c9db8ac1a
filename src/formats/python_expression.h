/* Parses the Python expressions in a .pt2 file, and runs nothing from them. They come in three styles:
 * guards, "L['x'].size()[0] % 4 == 0"; sizes, "Add(Symbol('s0', integer=True), Integer(1))"; and ranges, "2*s0 + 1". */
#ifndef KEEL_FORMATS_PYTHON_EXPRESSION_H
#define KEEL_FORMATS_PYTHON_EXPRESSION_H

#include "aten/expression.h"

/* One step after the `L` of a guard: ['name'], .name, .name() or [index]. */
typedef struct python_step {
    const char *name; /* NULL for an index */
    int64_t index;
    bool is_call;
} python_step;

/* Gives names their meaning. Each function returns NULL for what it does not know. */
typedef struct python_scope {
    const expression *(*symbol)(void *context, const char *name);
    const expression *(*source)(void *context, const python_step *steps, size_t count);
    void *context;
} python_scope;

/* NULL for bad syntax, a name or a function that is not known, too much nesting, or lack of memory. */
const expression *python_expression_parse(const char *code, const python_scope *scope, expression_builder *b);

#endif
