/* Keel runs PyTorch models, saved by torch.export or as TorchScript, without libtorch.
 *
 *     keel_error error;
 *     keel_model *model;
 *     if (keel_model_load("m.pt2", NULL, &model, &error) != KEEL_OK) return report(error.message);
 *     keel_tensor x = {.data = pixels, .dtype = KEEL_FLOAT32, .rank = 2, .shape = {1, 64}}, y = {0};
 *     if (keel_model_run(model, &x, 1, &y, 1, NULL, &error) != KEEL_OK) return report(error.message);
 *     use(y.data);
 *     keel_tensor_free(&y);
 *     keel_model_free(model);
 *
 * These rules hold for every function:
 * - A failure is a status and, when `error` is not NULL, a message. Keel never aborts, exits or prints.
 * - A failed call changes no state: models, runners and inputs are as they were, and stay usable.
 * - Keel keeps no pointer that it is given, unless the function says so.
 * - A model may be used from any number of threads at once. A runner belongs to one thread at a time.
 * - A struct that starts with `size` may gain fields. Zero it and set `size` to its sizeof; zero means the default.
 * - Text is UTF-8, paths included. */
#ifndef KEEL_H
#define KEEL_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(KEEL_BUILDING_SHARED)
#define KEEL_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define KEEL_API __attribute__((visibility("default")))
#else
#define KEEL_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define KEEL_VERSION_MAJOR 0
#define KEEL_VERSION_MINOR 1
#define KEEL_VERSION_PATCH 0

/* The version of the library in use, such as "0.1.0". The text is static. */
KEEL_API const char *keel_version(void);

/* ---- Errors ---- */

/* Later versions may add statuses. Treat any that is not KEEL_OK as a failure. */
typedef enum keel_status {
    KEEL_OK = 0,
    KEEL_ERROR_USAGE = 1,       /* the call breaks a rule of this header */
    KEEL_ERROR_FILE = 2,        /* a file could not be opened, read or written */
    KEEL_ERROR_FORMAT = 3,      /* the bytes are not a valid model */
    KEEL_ERROR_UNSUPPORTED = 4, /* the model is valid, but needs something that Keel lacks */
    KEEL_ERROR_INPUT = 5,       /* the inputs' number, names, dtypes or shapes do not fit the model */
    KEEL_ERROR_VALUE = 6,       /* an index out of range, an integer division by zero, a failed assertion */
    KEEL_ERROR_MEMORY = 7,      /* an allocation failed, or would pass the memory limit */
    KEEL_ERROR_CAPACITY = 8,    /* an output buffer is too small */
    KEEL_ERROR_CANCELLED = 9,   /* the run was interrupted or timed out */
    KEEL_ERROR_DEVICE = 10,     /* a device could not be opened, or failed */
    KEEL_ERROR_INTERNAL = 11,   /* one of Keel's checks on itself failed: please report it */
    KEEL_ERROR_OPERATOR = 12    /* an operator of your own failed, or gave outputs that do not fit the model */
} keel_status;

/* The caller's record of a failure. It owns no memory, and is written only when a call fails. */
typedef struct keel_error {
    keel_status status;
    char message[2044];
} keel_error;

/* ---- Tensors ---- */

/* The order means nothing, and later versions may add dtypes. */
typedef enum keel_dtype {
    KEEL_NO_DTYPE = 0,
    KEEL_BOOL = 1, /* one byte, 0 or 1 */
    KEEL_UINT8 = 2,
    KEEL_INT8 = 3,
    KEEL_INT16 = 4,
    KEEL_INT32 = 5,
    KEEL_INT64 = 6,
    KEEL_FLOAT16 = 7,
    KEEL_BFLOAT16 = 8,
    KEEL_FLOAT32 = 9,
    KEEL_FLOAT64 = 10,
    KEEL_UINT16 = 11,
    KEEL_UINT32 = 12,
    KEEL_UINT64 = 13,
    KEEL_COMPLEX64 = 14, /* two float32: the real part, then the imaginary one */
    KEEL_COMPLEX128 = 15 /* two float64 */
} keel_dtype;

/* PyTorch's name for a dtype, such as "float32", or "unknown". The text is static. */
KEEL_API const char *keel_dtype_name(keel_dtype dtype);

/* The bytes in one element, or 0 for an unknown dtype. */
KEEL_API size_t keel_dtype_size(keel_dtype dtype);

#define KEEL_MAX_RANK 16

enum keel_tensor_flags {
    KEEL_TENSOR_READ_ONLY = 1, /* an input that must not change: a model that writes to it fails instead */
    KEEL_TENSOR_MANAGED = 2,   /* an output in a runner's memory */
    KEEL_TENSOR_OWNED = 4      /* an output that Keel allocated and the caller must pass to keel_tensor_free */
};

/* A view of an array, with the meaning of DLPack's DLTensor. An input may have any strides and any alignment. */
typedef struct keel_tensor {
    void *data; /* the first element */
    keel_dtype dtype;
    int32_t rank;
    int64_t shape[KEEL_MAX_RANK];
    const int64_t *strides; /* `rank` steps, counted in elements; NULL means dense and row-major */
    size_t capacity;        /* outputs only: the bytes available at `data` */
    uint32_t flags;         /* keel_tensor_flags */
    int32_t device_type;    /* DLPack's number for where `data` lives; 0 and 1 both mean the host's memory */
    int32_t device_index;
} keel_tensor;

/* Frees the data of a KEEL_TENSOR_OWNED tensor, which may have outlived its model, and zeroes the struct.
 * Does nothing to any other tensor, or to NULL. Safe from any thread. */
KEEL_API void keel_tensor_free(keel_tensor *tensor);

/* ---- Values ---- */

/* Later versions may add kinds. */
typedef enum keel_value_kind {
    KEEL_VALUE_NONE = 0,
    KEEL_VALUE_DEFAULT = 1, /* stands for an argument that is left out */
    KEEL_VALUE_BOOL = 2,    /* `integer` */
    KEEL_VALUE_INT = 3,     /* `integer` */
    KEEL_VALUE_FLOAT = 4,   /* `real` */
    KEEL_VALUE_COMPLEX = 5, /* `real` and `imaginary` */
    KEEL_VALUE_STRING = 6,  /* `count` bytes at `string`. A NUL follows those that Keel gives */
    KEEL_VALUE_TENSOR = 7,  /* `tensor` */
    KEEL_VALUE_LIST = 8,    /* `count` `items` */
    KEEL_VALUE_TUPLE = 9,   /* likewise */
    KEEL_VALUE_DICT = 10,   /* `count` `keys` and `items` */
    KEEL_VALUE_DTYPE = 11   /* `integer`, a keel_dtype */
} keel_value_kind;

/* A Python value, or a tree of them. It owns nothing. The fields that its kind does not name are zero.
 *
 * To a script, a device is a string, a member of an enum is its value, and an object is a dict of its attributes. It
 * takes a dtype, but gives PyTorch's number for it. An object or a named tuple that it gives has its class's name in
 * `string`, and such a tuple has `keys` too. */
typedef struct keel_value {
    keel_value_kind kind;
    size_t count;
    int64_t integer;
    double real, imaginary;
    const char *string;
    const keel_tensor *tensor;
    const struct keel_value *items, *keys;
} keel_value;

/* Frees a whole value that a script gave, with its tensors. It may have outlived its model. NULL is ignored. Safe from
 * any thread. */
KEEL_API void keel_value_free(keel_value *result);

/* ---- Operators of your own ---- */

/* One call of such an operator. It lasts, with all that it points to, only until the operator returns, and later
 * versions may add fields at the end. */
typedef struct keel_call {
    void *context; /* the operator's */

    /* One for each of the schema's, with the defaults filled in and of the kinds that it declares. Tensors are dense,
     * row-major and in the host's memory. They are KEEL_TENSOR_READ_ONLY unless the schema says `Tensor(a!)`. */
    const keel_value *arguments;
    const char *const *keywords; /* for each argument: its name if it is passed by keyword, and otherwise NULL */
    size_t argument_count;

    /* What the file says of the outputs, which have no `data` here. A size is -1 where the operator decides it, and the
     * dtype is KEEL_NO_DTYPE where it decides that and the rank too. */
    const keel_tensor *expected;
    size_t expected_count;

    /* Gives the memory of an output, to be filled dense and row-major. Call it for each output: lists are flattened,
     * None is left out, and a number is a tensor of rank 0, of int64, float64 or bool. It returns NULL if the output
     * does not fit the model or memory runs out. The run then fails for that reason, whatever the operator returns. */
    void *(*output)(struct keel_call *call, size_t index, keel_dtype dtype, int32_t rank, const int64_t *shape);

    /* Makes the run fail with a copy of `message`, and gives the status for the operator to return. */
    keel_status (*set_error)(struct keel_call *call, const char *message);
} keel_call;

/* An operator that Keel lacks, or that is to take the place of Keel's. */
typedef struct keel_operator {
    /* As PyTorch prints it: "acme::softclip(Tensor x, float limit=1.) -> Tensor". It may be the name alone, for an
     * operator that takes whatever the file passes, and finds some of it by `keywords`. */
    const char *schema;

    /* Called on the thread that runs the model, and so perhaps on several at once, each time that the model comes to
     * the operator. A status other than KEEL_OK fails the run with KEEL_ERROR_OPERATOR, and what was written is
     * dropped. It may run models, but not through the runner that called it. */
    keel_status (*run)(keel_call *call);
    void *context; /* it and `run` must stay valid until the model and its runners are freed */
} keel_operator;

#if defined(_WIN32)
#define KEEL_LIBRARY_API __declspec(dllexport)
#else
#define KEEL_LIBRARY_API KEEL_API
#endif

/* Not a function of Keel's: a library of operators defines it, to give an array of them and their number. Such a
 * library needs only this header, and does not link with Keel. */
KEEL_LIBRARY_API const keel_operator *keel_library_operators(size_t *count);

/* ---- Models ---- */

typedef struct keel_model keel_model;

/* Supplies all the memory of a model and its runners. Both functions must be safe from any thread, and must stay valid
 * until the model, its runners and all that they gave the caller to own are freed. `allocate` returns NULL on failure.
 * Only while a compressed file loads do a few kilobytes come from malloc. */
typedef struct keel_allocator {
    void *(*allocate)(void *context, size_t bytes, size_t alignment);
    void (*release)(void *context, void *memory);
    void *context;
} keel_allocator;

enum keel_load_flags {
    KEEL_LOAD_NO_PASSES = 1,    /* run the graph as recorded, with no folding or fusion */
    KEEL_LOAD_REFERENCE = 2,    /* use only the plain reference kernels: slow, for checking answers */
    KEEL_LOAD_NO_WINOGRAD = 4,  /* keep no transformed copies of convolution weights: less memory, less speed */
    KEEL_LOAD_POISON = 8,       /* fill working memory with NaN before each run, to expose reads of stale data */
    KEEL_LOAD_NO_FALLBACK = 16, /* what the device cannot run is KEEL_ERROR_UNSUPPORTED, instead of work for the CPU */
    KEEL_LOAD_INSPECT = 32      /* to describe and plan, but never run, even a model that needs what Keel lacks */
};

#define KEEL_MAX_THREADS 256

/* Has a load turn the large floating weights of linear layers, embeddings and embedding bags into integers of so many
 * bits. It changes the answers a little, and works only on the CPU. */
typedef enum keel_quantization {
    KEEL_QUANTIZE_NONE = 0,
    KEEL_QUANTIZE_INT4 = 4,
    KEEL_QUANTIZE_INT8 = 8
} keel_quantization;

typedef struct keel_load_options {
    size_t size;
    int32_t threads;                 /* per run, the caller's included; 0 is the CPUs that the process may use */
    uint32_t flags;                  /* keel_load_flags */
    const char *device;              /* "cpu", "cuda[:N]" or "pjrt:<plugin>"; NULL is "cpu" */
    const keel_allocator *allocator; /* copied; NULL is the C library's */
    size_t memory_limit;             /* bytes for the model and all its runners together; 0 is no limit */
    size_t plan_cache_limit;         /* bytes for the plans kept for shapes seen before; 0 is 64 MiB */
    keel_dtype default_dtype;        /* PyTorch's, for a file that does not show it; 0 is a guess from its tensors */
    const char *cache;               /* a folder in which processes keep and share the weights; NULL is none */
    keel_quantization quantize;      /* 0 keeps the file's precision */

    /* Operators of your own, for this model alone. No two may have one name. The arrays and their text are copied. */
    const keel_operator *operators;
    size_t operator_count;
    const char *const *libraries; /* the paths of shared libraries that have more; each stays loaded until exit */
    size_t library_count;
} keel_load_options;

/* Reads a .pt2 or a TorchScript file whole, so that the file may change afterwards. The contents tell which it is.
 * A pipe is read to its end. `options` may be NULL.
 * On success the caller owns `*model`; on failure it is NULL. A model with operators that Keel lacks fails with
 * KEEL_ERROR_UNSUPPORTED and a list of them all. Where there is a default method, the others fail only when called.
 * A script fails only when a call reaches such an operator.
 *
 * With a `cache`, the weights are mapped from a file in that folder, which is written first if it is missing or fails a
 * check. If it cannot be written the model loads without it, and keel_model_statistics says why. The folder may be
 * deleted at any time, but a file in it must not be changed in place while a model maps it. */
KEEL_API keel_status keel_model_load(const char *path, const keel_load_options *options, keel_model **model,
                                     keel_error *error);

/* As keel_model_load, from a file's bytes. They are copied. */
KEEL_API keel_status keel_model_load_memory(const void *bytes, size_t size, const keel_load_options *options,
                                            keel_model **model, keel_error *error);

/* Gives up the caller's hold on a model, which lives on until its last runner is freed. No call on the model itself may
 * be in progress. NULL is ignored. */
KEEL_API void keel_model_free(keel_model *model);

enum keel_port_flags {
    KEEL_PORT_WRITTEN = 1,  /* an input that the model may write to */
    KEEL_PORT_NUMBER = 2,   /* a number in Python, passed here as a tensor of rank 0 */
    KEEL_PORT_ANY_SHAPE = 4 /* a script fixes neither shape nor dtype: `rank` is 0, and `dtype` an example's or none */
};

/* One input or output. Its model owns it, and later versions may add fields at the end. */
typedef struct keel_port {
    const char *name; /* from forward() or the output structure: "input_ids", "batch.mask", "logits", "output" */
    keel_dtype dtype;
    int32_t rank;                     /* an output's is lower in a run where `squeeze` meets a dynamic size of 1 */
    int64_t min_shape[KEEL_MAX_RANK]; /* a size is fixed where the two are equal */
    int64_t max_shape[KEEL_MAX_RANK]; /* INT64_MAX is unbounded */
    uint32_t flags;                   /* keel_port_flags */

    /* Each size that varies, as a formula in the inputs' sizes: "ids.shape[0]", "2 * x.shape[1]". Two sizes of a method
     * that have the same text are equal in every run. NULL for a size that is fixed, or that depends on data. */
    const char *symbolic_shape[KEEL_MAX_RANK];
} keel_port;

/* A name, and how often it occurs. */
typedef struct keel_tally {
    const char *name;
    size_t count;
} keel_tally;

enum keel_method_flags {
    KEEL_METHOD_USES_STATE = 1,    /* it reads or writes state, so it runs only through a runner */
    KEEL_METHOD_TRAINING_MODE = 2, /* a dropout or a batch norm was exported without .eval() */
    KEEL_METHOD_USES_FLOAT16 = 4,  /* some value in it has that dtype, which limits the precision of its outputs */
    KEEL_METHOD_USES_BFLOAT16 = 8,

    /* It is TorchScript, so it has `parameters` and can be called with values. Its ports are the tensors and numbers of
     * its result, and of the parameters that have no default. Without a runner, a call fails only if it would in fact
     * change the state. */
    KEEL_METHOD_SCRIPT = 16,
    KEEL_METHOD_NEEDS_VALUES = 32, /* it takes or gives more than tensors, numbers and tuples, and so has no ports */

    /* Its file rounds activations to integer codes, so a change in the last bit of a sum can move a whole code. */
    KEEL_METHOD_QUANTIZES = 64
};

/* A parameter of a script's method. Its model owns it, and later versions may add fields at the end. */
typedef struct keel_parameter {
    const char *name;
    const char *type;          /* as Python spells it: "Tensor", "Optional[List[int]]" */
    const char *default_value; /* as the code spells it, or NULL */
    const keel_value *example; /* read-only zeros, in the shapes that the method was traced with; or NULL */
    uint32_t flags;            /* KEEL_PORT_WRITTEN */
} keel_parameter;

/* One of the programs over a model's weights and state. Its model owns it and all that it points to, and later versions
 * may add fields at the end. Pass functions the address that Keel gave, and never that of a copy. */
typedef struct keel_method {
    const char *name;
    const keel_port *const *inputs; /* without the arguments that the export fixed to a constant */
    size_t input_count;
    const keel_port *const *outputs; /* nested results are flattened, and None is left out */
    size_t output_count;
    const char *const *conditions; /* on the inputs, beyond their ports' ranges: "mask.shape[0] == ids.shape[0]" */
    size_t condition_count;
    const keel_tally
        *unsupported; /* the operators and features that Keel lacks; for a script, all that its file names */
    size_t unsupported_count;
    uint32_t flags; /* keel_method_flags */

    /* These are only for a script. */
    const keel_parameter *const *parameters; /* without `self` */
    size_t parameter_count;
    const char *result_type;
} keel_method;

/* A model's methods in the file's order, for as long as it lives. NULL past the last; there is at least one. */
KEEL_API const keel_method *keel_model_method(const keel_model *model, size_t index);

/* Finds a method. A NULL `name` finds the default one, and so does "forward" if no method has that name. The default is
 * an archive's program "model", or else its program "forward", or its only one. An unknown name is
 * KEEL_ERROR_INPUT, with a list of the known ones. `*method` is NULL after a failure.
 *
 * A function that takes no method acts on the default one. A model without one has no ports, and asking for that method
 * or running it is KEEL_ERROR_USAGE. */
KEEL_API keel_status keel_model_find_method(const keel_model *model, const char *name, const keel_method **method,
                                            keel_error *error);

/* The number of inputs that a run takes. Arguments that the export fixed to a constant are not among them. */
KEEL_API size_t keel_model_input_count(const keel_model *model);

/* The number of outputs that a run gives. Nested results are flattened, and None is left out. */
KEEL_API size_t keel_model_output_count(const keel_model *model);

/* Describes an input, for as long as the model lives. NULL if there is no such index. */
KEEL_API const keel_port *keel_model_input(const keel_model *model, size_t index);

/* Describes an output, for as long as the model lives. NULL if there is no such index. */
KEEL_API const keel_port *keel_model_output(const keel_model *model, size_t index);

/* Finds the index of an input. An unknown name is KEEL_ERROR_INPUT, with a list of the known ones. */
KEEL_API keel_status keel_model_find_input(const keel_model *model, const char *name, size_t *index, keel_error *error);

/* Finds the index of an output. An unknown name is KEEL_ERROR_INPUT, with a list of the known ones. */
KEEL_API keel_status keel_model_find_output(const keel_model *model, const char *name, size_t *index,
                                            keel_error *error);

/* As the last two, for any method. */
KEEL_API keel_status keel_method_find_input(const keel_method *method, const char *name, size_t *index,
                                            keel_error *error);
KEEL_API keel_status keel_method_find_output(const keel_method *method, const char *name, size_t *index,
                                             keel_error *error);

/* Fills `inputs` with read-only views of the example inputs stored in the file, which last as long as the model.
 * `count` must be the model's input count. Fails if the file has none that Keel can read. */
KEEL_API keel_status keel_model_example_inputs(const keel_model *model, keel_tensor *inputs, size_t count,
                                               keel_error *error);

/* As keel_model_example_inputs, for any method. */
KEEL_API keel_status keel_method_example_inputs(const keel_method *method, keel_tensor *inputs, size_t count,
                                                keel_error *error);

/* The name of a file that was saved among the `extra_files`, or NULL past the last. The model owns the text. */
KEEL_API const char *keel_model_extra_file_name(const keel_model *model, size_t index);

/* The bytes of an extra file, followed by a NUL that `*size` leaves out, or NULL if there is no such file.
 * The model owns them. `size` may be NULL. */
KEEL_API const void *keel_model_extra_file(const keel_model *model, const char *name, size_t *size);

/* Nonzero if any method may write to the model's own buffers, as with a KV cache. Those buffers are its state. */
KEEL_API int keel_model_has_state(const keel_model *model);

/* Describes a tensor of the state, whose shape is fixed, for as long as the model lives. NULL past the last. Where an
 * archive's programs each have their own state, a name starts with the method's: "decode.cache". A script's state is
 * the attributes that its code may assign or write to, which may hold any value. */
KEEL_API const keel_port *keel_model_state(const keel_model *model, size_t index);

/* Plans for the dtypes and shapes of `inputs`, so that the first run at them starts at once. Only the data of
 * KEEL_PORT_NUMBER inputs is read. If `outputs` is not NULL, each gets its dtype, rank and shape, and in `capacity` the
 * bytes that it needs; `data` is left alone. Asking for outputs fails with KEEL_ERROR_UNSUPPORTED where the model's
 * shapes or branches depend on the values in its tensors. */
KEEL_API keel_status keel_model_prepare(keel_model *model, const keel_tensor *inputs, size_t input_count,
                                        keel_tensor *outputs, size_t output_count, keel_error *error);

/* As keel_model_prepare, for any method. */
KEEL_API keel_status keel_method_prepare(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                         keel_tensor *outputs, size_t output_count, keel_error *error);

/* ---- Running ---- */

/* One call of a kernel, or of a program on a device. It lasts, with its text, only while `on_step` runs, and later
 * versions may add fields at the end. */
typedef struct keel_step {
    const char *kernel;
    const char *module, *node, *operator_name; /* "encoder.dense", "linear_3", "aten.linear.default"; "" if unknown */
    keel_dtype dtype;                          /* these three are of its result */
    int32_t rank;
    int64_t shape[KEEL_MAX_RANK];
    double flops;                               /* of a direct evaluation; 0 for a step that only moves data */
    size_t bytes;                               /* of its inputs and its result */
    int64_t begin_nanoseconds, end_nanoseconds; /* since the run began */
} keel_step;

typedef struct keel_run_options {
    size_t size;
    double timeout_seconds;          /* the run fails with KEEL_ERROR_CANCELLED at the first step after this long */
    int (*interrupt)(void *context); /* called between steps, on the caller's thread: nonzero cancels the run */
    void *interrupt_context;
    void (*on_step)(void *context, const keel_step *step); /* called after each step, on the caller's thread */
    void *step_context;
} keel_run_options;

/* Runs the model, from any thread. `options` may be NULL. A method that uses state fails with KEEL_ERROR_USAGE.
 *
 * Each output is written dense and row-major, gets its dtype, rank and shape, and shares no byte with another output,
 * an input or the model. Where it goes depends on the struct passed in:
 * - `data` is NULL: into new memory, marked KEEL_TENSOR_OWNED. A tensor that still owns memory is refused.
 * - Otherwise: into the caller's `capacity` bytes at `data`, aligned to the dtype. If they are too few, the run fails
 *   with KEEL_ERROR_CAPACITY and the size needed.
 * On a CUDA device, a dense input or a caller's output buffer may be in that device's memory, if `device_type` says so.
 * The run then follows the work that is pending on the legacy default stream, and has ended when the call returns.
 * After a failure the structs are unchanged, but the contents of the caller's output buffers are unspecified. */
KEEL_API keel_status keel_model_run(keel_model *model, const keel_tensor *inputs, size_t input_count,
                                    keel_tensor *outputs, size_t output_count, const keel_run_options *options,
                                    keel_error *error);

/* As keel_model_run, for any method. */
KEEL_API keel_status keel_method_run(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                     keel_tensor *outputs, size_t output_count, const keel_run_options *options,
                                     keel_error *error);

/* Calls a script's method with values, from any thread, and otherwise as keel_method_run does. Arguments that have
 * defaults may be left out. An int serves for a float, and a list and a tuple for each other. Tensors are borrowed, and
 * results are in the host's memory. On success the caller passes `*result` to keel_value_free; on failure it is NULL.
 * An exception that the script raises is KEEL_ERROR_VALUE, with its message. */
KEEL_API keel_status keel_method_call(const keel_method *method, const keel_value *arguments, size_t count,
                                      keel_value **result, const keel_run_options *options, keel_error *error);

/* One caller's working memory, managed outputs, random generator and copy of the state, for all the methods. */
typedef struct keel_runner keel_runner;

/* Makes a runner with the state stored in the file. It keeps the model alive.
 * On success the caller owns `*runner`; on failure it is NULL. */
KEEL_API keel_status keel_runner_create(keel_model *model, keel_runner **runner, keel_error *error);

/* Makes an independent runner with a copy of `source`'s state and random generator. Ownership is as above. */
KEEL_API keel_status keel_runner_clone(const keel_runner *source, keel_runner **runner, keel_error *error);

/* Puts the state back to what the file stores. It cannot fail. */
KEEL_API void keel_runner_reset(keel_runner *runner);

/* Makes the random operators of later runs repeatable. The draws are Keel's own, and differ from PyTorch's.
 * A runner that is never seeded draws differently from every other. It cannot fail. */
KEEL_API void keel_runner_seed(keel_runner *runner, uint64_t seed);

/* As keel_model_run, with the runner's state, and with one difference: an output whose `data` is NULL, or that is
 * marked KEEL_TENSOR_MANAGED from an earlier run, goes into the runner's memory. It is valid until the runner's next
 * run of the same method ends, so it may be an input of that run. To own an output instead, pass NULL `data` and
 * KEEL_TENSOR_OWNED. Once the runner has seen a set of shapes, a run at them allocates nothing but owned outputs,
 * unless a limit, or many runs that needed much less, have since taken their plan or their working memory. */
KEEL_API keel_status keel_runner_run(keel_runner *runner, const keel_tensor *inputs, size_t input_count,
                                     keel_tensor *outputs, size_t output_count, const keel_run_options *options,
                                     keel_error *error);

/* As keel_runner_run, for any method of the runner's model. */
KEEL_API keel_status keel_runner_run_method(keel_runner *runner, const keel_method *method, const keel_tensor *inputs,
                                            size_t input_count, keel_tensor *outputs, size_t output_count,
                                            const keel_run_options *options, keel_error *error);

/* As keel_method_call, with the runner's state. */
KEEL_API keel_status keel_runner_call(keel_runner *runner, const keel_method *method, const keel_value *arguments,
                                      size_t count, keel_value **result, const keel_run_options *options,
                                      keel_error *error);

/* Copies any attribute of a script, such as "encoder.hop_length", as the runner has it. `*value` is owned as a result
 * is. An unknown name is KEEL_ERROR_INPUT. */
KEEL_API keel_status keel_runner_get_attribute(keel_runner *runner, const char *name, keel_value **value,
                                               keel_error *error);

/* Assigns a copy of each of `count` values to the attribute that has its name, for this runner alone. A wrong name or
 * type is KEEL_ERROR_INPUT, and none is then assigned. */
KEEL_API keel_status keel_runner_set_attributes(keel_runner *runner, const char *const *names, const keel_value *values,
                                                size_t count, keel_error *error);

/* Copies a tensor of the state into `value`, as keel_model_run does an output: to new memory, marked KEEL_TENSOR_OWNED,
 * if `data` is NULL, and otherwise to the caller's `capacity` bytes in the host's memory. An unknown name is
 * KEEL_ERROR_INPUT. */
KEEL_API keel_status keel_runner_get_state(keel_runner *runner, const char *name, keel_tensor *value,
                                           keel_error *error);

/* Copies each of `count` values, from the host's memory, into the tensor of the state that has its name. The rest of
 * the state stays. A wrong name, dtype or shape is KEEL_ERROR_INPUT, and none of the values is then copied. */
KEEL_API keel_status keel_runner_set_state(keel_runner *runner, const char *const *names, const keel_tensor *values,
                                           size_t count, keel_error *error);

/* Frees a runner and its managed outputs. NULL is ignored. */
KEEL_API void keel_runner_free(keel_runner *runner);

/* ---- Looking inside ---- */

/* The text lasts as long as the model. */
typedef struct keel_statistics {
    size_t size;
    const char *torch_version; /* that saved the file */
    const char *device;        /* a description, with the CPU's instruction set */
    int32_t threads;
    size_t weight_count;       /* tied tensors count once */
    size_t weight_bytes;       /* with the file's copy of the state; shared bytes count once */
    size_t memory_bytes;       /* all that the model and its runners hold now, as `memory_limit` counts it */
    size_t peak_memory_bytes;  /* the most that they have held */
    size_t mapped_bytes;       /* of the file in the `cache` folder that it shares with other processes, or 0 */
    const char *cache_problem; /* why that file could not be written, or NULL */
} keel_statistics;

/* Fills in the struct, whose `size` the caller sets. Fields that this version lacks become zero. */
KEEL_API keel_status keel_model_statistics(const keel_model *model, keel_statistics *statistics, keel_error *error);

/* A weight that takes less room than in its file: one that `quantize` took, or one whose int8 values all fit four bits.
 * Its model owns it, and later versions may add fields at the end. */
typedef struct keel_quantized_weight {
    const char *name; /* of one tensor that uses it */
    int32_t bits;
    size_t bytes; /* with its scales */
    size_t file_bytes;
} keel_quantized_weight;

/* Describes one, for as long as the model lives. NULL past the last. */
KEEL_API const keel_quantized_weight *keel_model_quantized_weight(const keel_model *model, size_t index);

/* How a method runs at some input shapes. Later versions may add fields at the end. */
typedef struct keel_plan {
    size_t step_count;
    size_t arena_bytes;          /* a run's working memory on the host */
    size_t peak_live_bytes;      /* the least that any arena could need */
    size_t device_program_count; /* the parts that run on an accelerator */
    const keel_tally *fallbacks; /* the operators that it leaves to the CPU, with their numbers of primitives */
    size_t fallback_count;
    int32_t is_whole; /* 0 if all this is only up to the first size or branch that depends on data */
} keel_plan;

/* Plans as keel_method_prepare does, and describes the plan. On success the caller passes `*plan` to keel_free; on
 * failure it is NULL. */
KEEL_API keel_status keel_method_plan(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                      keel_plan **plan, keel_error *error);

typedef enum keel_listing {
    KEEL_LISTING_IR = 0,       /* Keel's primitives, after its passes. It is for people, and may change */
    KEEL_LISTING_STABLEHLO = 1 /* what a PJRT plugin is given */
} keel_listing;

/* Gives the text of the graph that keel_method_plan describes. `*result` is owned as `*plan` is. */
KEEL_API keel_status keel_method_listing(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                         keel_listing form, char **result, keel_error *error);

/* Says whether calls may be joined into a batch along the first axis, of which every input has the same 2 or more rows.
 * It succeeds only if it can prove, for these dtypes and shapes and for all data, that each row of every output follows
 * from that row of the inputs alone, and in the same way as in a batch of 2. It says nothing of a batch of 1. Otherwise
 * it fails with KEEL_ERROR_UNSUPPORTED and names the operator in the way. No data is read, and nothing is kept. */
KEEL_API keel_status keel_method_check_rows(const keel_method *method, const keel_tensor *inputs, size_t input_count,
                                            keel_error *error);

/* Frees a plan's description or a listing, which may have outlived its model. NULL is ignored. */
KEEL_API void keel_free(void *memory);

/* Static. Later versions may add fields at the end. */
typedef struct keel_device {
    const char *name;  /* for keel_load_options */
    int32_t is_tested; /* on its real hardware */
} keel_device;

/* The devices that Keel has back ends for, whether or not they are here, with "cpu" first. NULL past the last. */
KEEL_API const keel_device *keel_known_device(size_t index);

/* Describes a device that is here in at most `size` bytes, the NUL included, or says why it is not. It looks for a PJRT
 * plugin, but loads none. */
KEEL_API keel_status keel_device_probe(const char *name, char *description, size_t size, keel_error *error);

#ifdef __cplusplus
}
#endif

#endif
