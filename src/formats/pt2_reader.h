/* What the parts of the .pt2 reader share. A reader reads one program, on one thread.
 *
 * Where Keel lacks something, the reader records it as a "gap" and goes on, so that the user sees everything that is
 * unsupported at once. */
#ifndef KEEL_FORMATS_PT2_READER_H
#define KEEL_FORMATS_PT2_READER_H

#include "aten/module.h"
#include "aten/program_builder.h"
#include "formats/json.h"
#include "formats/pt2_archive.h"
#include "formats/stored_tensor.h"

/* docs/files.md states these limits. */
enum {
    PT2_MAX_NODES = 1000000,
    PT2_MAX_SUBGRAPH_DEPTH = 32,
    PT2_MAX_TREE_DEPTH = 64,
    PT2_MAX_SUBCLASS_DEPTH = 8,
    PT2_MAX_PORTS = 65536,
    PT2_MAX_NAME_BYTES = 1024,
    PT2_MAX_JSON_MIB = 2048,
    PT2_MAX_EXAMPLE_MIB = 256
};

/* The reader's lookup tables share one hash table. Each key includes one of these, so that the tables do not
 * collide. */
typedef enum pt2_table {
    PT2_PLACEHOLDERS,
    PT2_WEIGHT_INDEX,
    PT2_CONSTANT_INDEX,
    PT2_STORAGES,
    PT2_PICKLES,
    PT2_PORT_NAMES,
    PT2_SYMBOLS,
    PT2_RANGES,
    PT2_BAG_COUNTS,
    PT2_BASE_SIZES,
    PT2_DESCRIPTIONS,
    PT2_FORMULAS,
    PT2_FIRST_SCOPE /* each graph and subgraph has one more, for its values */
} pt2_table;

typedef struct pt2_weight_path {
    const char *name;                    /* in full, with dots between */
    const struct pt2_weight_path *outer; /* the tensor subclass that it lies in, or NULL */
    const char *attribute;
    int depth;
} pt2_weight_path;

/* What the reader knows of a slot beyond what the program keeps. */
typedef struct pt2_slot_facts {
    const json *meta; /* the recorded tensor or number, or NULL */
    bool is_read;
    bool is_fresh; /* it shares no storage with an input or a weight */

    /* For a weight: its name in the module, and then the attributes that lead to it inside a tensor subclass. */
    const pt2_weight_path *weight;
} pt2_slot_facts;

typedef struct pt2_reader {
    program *program;
    keel_error *err;
    region scratch;
    hash_table tables;

    pt2_archive *archive;
    const pt2_layout *layout;
    const json *root, *module; /* the exported program, and its `graph_module` */

    program_builder builder;
    heap_buffer facts; /* for each slot */
    size_t node_count, scope_count;
    const char *module_path; /* the last node's, which the next often shares */
} pt2_reader;

/* ---- pt2_reader.c ---- */

/* Both return the status that they set. */
KEEL_PRINTF(2) keel_status pt2_malformed(pt2_reader *r, const char *format, ...);
static inline keel_status pt2_no_memory(pt2_reader *r) {
    error_no_memory(r->err, "the model's description");
    return KEEL_ERROR_MEMORY;
}

/* Counts one use of something that Keel lacks. Fails only if memory runs out. */
KEEL_MUST_CHECK KEEL_PRINTF(2) keel_status pt2_gap(pt2_reader *r, const char *format, ...);

hash128 pt2_key(size_t table, const char *name);
void *pt2_find(const pt2_reader *r, hash128 key);
KEEL_MUST_CHECK keel_status pt2_put(pt2_reader *r, hash128 key, const void *value);

/* A copy in the program's memory, or NULL. */
const char *pt2_keep_string(pt2_reader *r, const char *string);

/* Parses an entry, in scratch memory. */
KEEL_MUST_CHECK keel_status pt2_read_json(pt2_reader *r, const zip_entry *entry, const json **out);

/* The schema's unions are objects with one key, which is the tag. NULL for anything else. */
static inline const json *pt2_choice(const json *value) {
    return json_is(value, JSON_OBJECT) && value->count == 1 ? value->items : NULL;
}

/* False for NULL. */
bool pt2_has_tag(const json *choice, const char *tag);

static inline pt2_slot_facts *pt2_facts(const pt2_reader *r, int64_t slot) {
    return (pt2_slot_facts *)r->facts.data + slot;
}

/* ---- The other parts, in the order that they run ---- */

/* The structure of forward()'s arguments and of its result. */
typedef struct pt2_signature {
    struct pytree *args, *kwargs, *result;
    struct pytree **input_leaves; /* one for each flattened argument, constants included */
    size_t input_leaf_count;
} pt2_signature;

/* Fills in the slots, instructions, inputs, outputs and signature, apart from the ports' shapes. */
KEEL_MUST_CHECK keel_status pt2_read_program(pt2_reader *r, pt2_signature *out);

/* Settles the program's default dtype. */
KEEL_MUST_CHECK keel_status pt2_read_default_dtype(pt2_reader *r);

/* Fills in the ports' shapes and the conditions. */
KEEL_MUST_CHECK keel_status pt2_read_conditions(pt2_reader *r, const pt2_signature *signature);

/* Finishes the program, and gives each weight that it uses a storage in the module. */
KEEL_MUST_CHECK keel_status pt2_read_weights(pt2_reader *r);

/* The last step of pt2_read_weights. `tensors` says where the archive has each of the finished program's weights. */
KEEL_MUST_CHECK keel_status pt2_load_storages(pt2_reader *r, const stored_tensor *tensors);

/* Sets either `examples` or `examples_problem`. */
void pt2_read_examples(pt2_reader *r, const pt2_signature *signature);

#endif
