/* The torch.compile backend's binding: _keel.pyi describes Compiler and Program. Everything here needs the GIL, and
 * NULL or false means that an exception is set. */
#ifndef KEEL_PYTHON_COMPILE_H
#define KEEL_PYTHON_COMPILE_H

#include "extension.h"

#include "dlpack.h"
#include "exec/runner.h"

typedef struct pooled_arena {
    shared_arena arena;
    struct pooled_arena *next;
} pooled_arena;

typedef struct compiler_object {
    PyObject header;
    PyObject *program_type;

    /* From Python, and kept alive by `arguments`. */
    PyObject *arguments, *tensor_type, *dtypes, *empty_strided, *draw_seed, *refusal;
    const dlpack_exchange *exchange;

    /* A forward, its backward and an optimiser's step run in turn, so one arena serves them all. */
    heap heap;
    pooled_arena *idle_arenas;
    size_t program_count, run_count;

    struct program_object *lenders; /* the programs whose frozen weights a later one may borrow */
} compiler_object;

typedef struct program_object {
    PyObject header;
    compiler_object *compiler;
    keel_model *model;
    PyObject *borrowed_from;            /* a set of the lenders that it keeps alive */
    struct program_object *next_lender; /* in the compiler's list, if it is there */
} program_object;

/* ---- compile_run.c ---- */

PyObject *compiler_open(PyObject *module, PyObject *args);

/* A tensor or a number, as a run takes it. */
typedef struct torch_argument {
    int64_t strides[KEEL_MAX_RANK];
    scalar number;
    PyObject *copy; /* owned; stands in for a tensor whose memory does not hold its values. Otherwise NULL */
} torch_argument;

/* `out` points into `hold` and into `object`. The caller must release `hold->copy` afterwards, even after a failure. */
KEEL_MUST_CHECK bool compiler_view(const compiler_object *c, PyObject *object, keel_tensor *out, torch_argument *hold);

/* Returns the keel.Error for `err`, without raising it. */
PyObject *compiler_error(const compiler_object *c, const keel_error *err);

/* Raises the compiler's refusal, and returns NULL. Takes over `cause`, which may be NULL. */
PyObject *compiler_refuse(const compiler_object *c, PyObject *cause);

/* ---- compile_build.c ---- */

PyObject *compiler_build(PyObject *self, PyObject *args);

#endif
