/* A model as a flat list of ATen calls over numbered slots, valid for any input shapes in its ranges. Subgraphs are
 * inlined, with jumps for their control flow. Once finished it is immutable and safe from any thread, apart from its
 * weights' layout (see ir/constant.h). */
#ifndef KEEL_ATEN_PROGRAM_H
#define KEEL_ATEN_PROGRAM_H

#include "aten/operator.h"
#include "ir/ir.h"

#define PROGRAM_NO_SLOT (-1)

/* What the exporter saw in a slot. */
typedef struct program_slot {
    keel_dtype dtype; /* KEEL_NO_DTYPE for a number, and where the file does not say */
    int rank;
    axis_order order; /* of the recorded strides */
    bool is_partial;  /* it began past the start of its storage, or had gaps or repeats */
} program_slot;

typedef enum program_opcode {
    PROGRAM_CALL,         /* results = op(args), with one argument for each of op's parameters */
    PROGRAM_MOVE,         /* results[i] = args[i], all at once */
    PROGRAM_JUMP,         /* go on at `target` */
    PROGRAM_JUMP_IF_FALSE /* the same, if args[0], a number or a tensor of one element, is false */
} program_opcode;

typedef struct program_instruction {
    program_opcode opcode;
    const aten_operator *op;
    const aten_value *args; /* ATEN_SLOT stands for a slot's value, in a list too. No ATEN_TENSOR */
    size_t arg_count;
    const int32_t *results; /* lists are flattened; PROGRAM_NO_SLOT drops a result */
    size_t result_count;
    size_t target;       /* at most instruction_count, which ends the program */
    keel_dtype autocast; /* the dtype of the enabled CPU autocast region around a call, or KEEL_NO_DTYPE */
    ir_origin origin;
} program_instruction;

static inline bool program_jumps_back(const program_instruction *instruction, size_t position) {
    return instruction->opcode >= PROGRAM_JUMP && instruction->target <= position;
}

/* The bytes behind one or more of the model's own tensors. */
typedef struct program_storage {
    ir_constant constant; /* `data` is from the program's heap; `is_weight` is set, and `key` is unique */
    const char *name;     /* of one tensor that uses it */
    keel_dtype dtype;     /* of that tensor; `constant.bytes` is a multiple of its size */
    bool is_state;        /* set by program_finish: some call may write to it */
} program_storage;

/* A parameter, a buffer or a constant tensor. It lies within its storage. */
typedef struct program_weight {
    int32_t slot;
    size_t storage;
    keel_dtype dtype;
    tensor_layout layout;
    int64_t offset;
} program_weight;

typedef struct program_input {
    keel_port port; /* program_finish adds KEEL_PORT_WRITTEN */
    int32_t slot;
} program_input;

typedef struct program_output {
    keel_port port;
    aten_value value; /* a slot, or a literal number */
} program_output;

typedef struct program_file {
    const char *name;
    const void *bytes; /* followed by a NUL */
    size_t size;
} program_file;

/* An operator or a feature that Keel lacks, and how many nodes need it. */
typedef struct program_gap {
    const char *name;
    size_t uses;
} program_gap;

typedef struct program {
    region memory;     /* owns all that the program points to, but its storages' data */
    slab_supply slabs; /* for that data */

    program_slot *slots;
    size_t slot_count;

    /* The mutation outputs of a functional graph appear here as trailing calls of aten.copy_. */
    program_instruction *instructions;
    size_t instruction_count;

    program_storage *storages;
    size_t storage_count;
    program_weight *weights;
    size_t weight_count;
    program_input *inputs;
    size_t input_count;
    program_output *outputs;
    size_t output_count;

    /* A program with gaps can be described, but not run. */
    program_gap *gaps;
    size_t gap_count;

    struct program_conditions *conditions; /* see aten/conditions.h */

    /* forward()'s parameters and the structure of its arguments and results, as JSON: see formats/pt2.h. */
    const char *signature;
    const char *torch_version;
    bool in_training_mode; /* a dropout or a batch norm was exported without .eval() */

    const keel_tensor *examples;  /* one for each input, or NULL */
    const char *examples_problem; /* why there are none */
    program_file *extra_files;
    size_t extra_file_count;

    /* Set by program_finish: for each slot, the instructions between which it may hold a value that is read later. */
    struct program_lifetime {
        size_t begin, end;
    } * lifetimes;
    const program_weight **weight_of_slot; /* likewise; NULL for a slot that holds no weight */
} program;

/* Allocates nothing. `memory` must outlive the program. */
program program_make(heap *memory);

/* Frees a program, however much of it was filled in. */
void program_free(program *p);

/* Follows writes to find the state and the written inputs, and works out lifetimes. Slot numbers and targets must be in
 * range. Fails only if memory runs out. */
KEEL_MUST_CHECK keel_status program_finish(program *p, keel_error *err);

#endif
