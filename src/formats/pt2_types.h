/* The dtypes, layouts and sizes that a .pt2 file records. `meta` is the schema's TensorMeta, or NULL. */
#ifndef KEEL_FORMATS_PT2_TYPES_H
#define KEEL_FORMATS_PT2_TYPES_H

#include "formats/pt2_reader.h"

/* KEEL_NO_DTYPE for one that Keel lacks. */
keel_dtype pt2_dtype(const json *code);

/* Each records a gap for what Keel lacks. */
KEEL_MUST_CHECK keel_status pt2_check_dtype(pt2_reader *r, const json *code);
KEEL_MUST_CHECK keel_status pt2_check_layout(pt2_reader *r, const json *code);
KEEL_MUST_CHECK keel_status pt2_check_tensor(pt2_reader *r, const json *meta);

/* The SymPy text of a symbolic size or number, or NULL for a fixed one. */
const char *pt2_size_code(const json *size);

/* A fixed size, or what a symbolic one was in the example. `fallback` if it depended on data. */
int64_t pt2_example_size(const json *size, int64_t fallback);

/* Zero for NULL, and for a tensor that Keel cannot hold. */
program_slot pt2_slot_of(const json *meta);

#endif
