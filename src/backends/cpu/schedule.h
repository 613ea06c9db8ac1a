/* A CPU plan under construction: steps over buffers that have no addresses yet. Each phase fills in more, in the order
 * below. The `scratch` region owns all of it, and one thread builds it. Errors are sticky: after one, phases do
 * nothing. */
#ifndef KEEL_BACKENDS_CPU_SCHEDULE_H
#define KEEL_BACKENDS_CPU_SCHEDULE_H

#include "backends/backend.h"
#include "backends/cpu/kernel.h"

typedef enum buffer_kind { BUFFER_ARENA, BUFFER_INPUT, BUFFER_OUTPUT, BUFFER_CONSTANT } buffer_kind;

/* The bytes of one value, written once. */
typedef struct buffer {
    buffer_kind kind;
    size_t id, bytes;
    size_t index;                /* BUFFER_INPUT, BUFFER_OUTPUT: which. BUFFER_ARENA: its offset, once placed */
    ir_constant *constant;       /* BUFFER_CONSTANT */
    struct buffer *host;         /* the buffer that owns its memory: itself, or the first of a run of in-place steps */
    bool is_scratch;             /* BUFFER_INPUT: writes to it are not journaled */
    bool is_overwritten;         /* BUFFER_INPUT: a result replaces it */
    const struct buffer *lender; /* BUFFER_ARENA: the output whose memory it borrows instead, or NULL */
    size_t first_step, last_step;

    ir_packing wanted; /* BUFFER_CONSTANT: the first packing that a reader requests */
    bool has_plain_reader;
} buffer;

/* Where a value's elements are. */
typedef struct placement {
    buffer *buffer; /* NULL for an input that is absent */
    int64_t offset; /* in elements */
    cpu_operand operand;
} placement;

typedef struct draft_step {
    struct draft_step *next;
    const cpu_kernel *kernel;
    ir_value node;  /* NULL for a copy, and for a sequence of maps */
    ir_attrs attrs; /* used if the step has no node */
    const ir_origin *origin;
    int input_count;
    placement *inputs;
    cpu_input_request *requests;
    placement output;
    placement *later_outputs; /* the results after the first, of a node or of a sequence of maps */
    int later_output_count;
    const struct draft_step *producer; /* a step that was joined into this one, whose inputs are the last here */
    bool is_delivered;                 /* as in cpu_site */
    bool is_commit;                    /* it replaces whole inputs, after the last step that can fail */

    cpu_prepared prepared;
    buffer *scratch;
} draft_step;

typedef struct schedule {
    const ir_graph *graph;
    const compile_options *options;
    isa_level isa;
    bool is_transient; /* the plan runs once, so it neither rearranges nor adds constants */
    constant_holds *holds;
    axis_order *loose_orders; /* for schedule_lay_out to fill in: see `executable` */
    size_t loose_outputs;

    region scratch;
    keel_status status;
    keel_error *err;

    draft_step *first, *last;
    size_t step_count;
    buffer **buffers;
    size_t buffer_count, buffer_capacity;
    hash_table constant_buffers; /* this and the next are allocated from the scratch region's heap */
    heap_buffer site_operands;
    cpu_site producer_site;
} schedule;

/* Chooses a kernel for each node and a layout for each value, with copies where they disagree. */
void schedule_lay_out(schedule *s);

/* Packs each constant whose readers all request a packing. Adds an unpacking step for a reader that cannot use it. */
void schedule_settle_constants(schedule *s);

/* Packs a right operand that is no constant once, if many small products read it. */
void schedule_share_packings(schedule *s);

/* Joins each two steps that have a cpu_pairing into one step. */
void schedule_join_steps(schedule *s);

/* Lets the maps that compute an input's new contents write them in place, at the end of the plan. */
void schedule_join_commits(schedule *s);

/* Prepares the kernels, with their parameters in `memory`. */
void schedule_prepare(schedule *s, region *memory);

/* Lets a step overwrite an input that it is the last to read, places the arena's buffers, and checks the result. */
void schedule_place(schedule *s, executable *totals);

/* ---- For the phases. Each returns NULL after a failure. ---- */

void *schedule_alloc(schedule *s, size_t count, size_t item_size);
buffer *schedule_add_buffer(schedule *s, buffer_kind kind, size_t bytes);
buffer *schedule_constant_buffer(schedule *s, ir_constant *constant);

/* Adds a step with room for its inputs, linked in after `previous`, or first if that is NULL. */
draft_step *schedule_add_step(schedule *s, draft_step *previous, int input_count);

/* Describes the step as a site for its kernel. The site's operands and producer last until the next call. Returns false
 * after a failure. */
bool schedule_site(schedule *s, const draft_step *step, cpu_site *site);

/* Returns a new constant with the elements of `from`, which lies in a constant, copied to the dense layout `to`. */
buffer *schedule_relaid_constant(schedule *s, const placement *from, const tensor_layout *to);

/* Returns the `transform` field for a constant's cpu_operand. */
const ir_packing *schedule_settled_transform(const schedule *s, const ir_constant *constant);

/* Whether the value fills its buffer, dense in some order of its axes. */
bool placement_is_whole(const placement *place);

/* Whether each element has the same offset in both. */
bool placements_lie_alike(const placement *a, const placement *b);

static inline size_t operand_bytes(const cpu_operand *operand) {
    return (size_t)shape_count(&operand->layout.shape) * keel_dtype_size(operand->dtype);
}

#endif
