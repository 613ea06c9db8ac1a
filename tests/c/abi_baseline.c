/* The released ABI of keel.h, for 64-bit platforms. A change that would break a compiled program fails to compile here.
 * Add a line for each new function, field or constant. Never change or remove one. */
#include <keel.h>

#define FUNCTION(name, result, ...) _Static_assert(_Generic(&name, result(*)(__VA_ARGS__) : 1, default : 0), #name)
#define CONSTANT(name, value) _Static_assert((name) == (value), #name)
#define FIELD(record, name, offset, type)                                                   \
    _Static_assert(offsetof(record, name) == (offset) &&                                    \
                       _Generic(&((record *)0)->name, __typeof__(type) * : 1, default : 0), \
                   #record "." #name)

/* For a type that callers allocate and that does not start with its size, so that it can never grow. */
#define SIZE(type, bytes) _Static_assert(sizeof(type) == (bytes), #type)

SIZE(keel_status, 4);
CONSTANT(KEEL_OK, 0);
CONSTANT(KEEL_ERROR_USAGE, 1);
CONSTANT(KEEL_ERROR_FILE, 2);
CONSTANT(KEEL_ERROR_FORMAT, 3);
CONSTANT(KEEL_ERROR_UNSUPPORTED, 4);
CONSTANT(KEEL_ERROR_INPUT, 5);
CONSTANT(KEEL_ERROR_VALUE, 6);
CONSTANT(KEEL_ERROR_MEMORY, 7);
CONSTANT(KEEL_ERROR_CAPACITY, 8);
CONSTANT(KEEL_ERROR_CANCELLED, 9);
CONSTANT(KEEL_ERROR_DEVICE, 10);
CONSTANT(KEEL_ERROR_INTERNAL, 11);
CONSTANT(KEEL_ERROR_OPERATOR, 12);

SIZE(keel_dtype, 4);
CONSTANT(KEEL_NO_DTYPE, 0);
CONSTANT(KEEL_BOOL, 1);
CONSTANT(KEEL_UINT8, 2);
CONSTANT(KEEL_INT8, 3);
CONSTANT(KEEL_INT16, 4);
CONSTANT(KEEL_INT32, 5);
CONSTANT(KEEL_INT64, 6);
CONSTANT(KEEL_FLOAT16, 7);
CONSTANT(KEEL_BFLOAT16, 8);
CONSTANT(KEEL_FLOAT32, 9);
CONSTANT(KEEL_FLOAT64, 10);
CONSTANT(KEEL_UINT16, 11);
CONSTANT(KEEL_UINT32, 12);
CONSTANT(KEEL_UINT64, 13);
CONSTANT(KEEL_COMPLEX64, 14);
CONSTANT(KEEL_COMPLEX128, 15);

CONSTANT(KEEL_MAX_RANK, 16);
CONSTANT(KEEL_TENSOR_READ_ONLY, 1);
CONSTANT(KEEL_TENSOR_MANAGED, 2);
CONSTANT(KEEL_TENSOR_OWNED, 4);
CONSTANT(KEEL_QUANTIZE_NONE, 0);
CONSTANT(KEEL_QUANTIZE_INT4, 4);
CONSTANT(KEEL_QUANTIZE_INT8, 8);
CONSTANT(KEEL_LOAD_NO_PASSES, 1);
CONSTANT(KEEL_LOAD_REFERENCE, 2);
CONSTANT(KEEL_LOAD_NO_WINOGRAD, 4);
CONSTANT(KEEL_LOAD_POISON, 8);
CONSTANT(KEEL_LOAD_NO_FALLBACK, 16);
CONSTANT(KEEL_LOAD_INSPECT, 32);
CONSTANT(KEEL_PORT_WRITTEN, 1);
CONSTANT(KEEL_PORT_NUMBER, 2);
CONSTANT(KEEL_PORT_ANY_SHAPE, 4);
CONSTANT(KEEL_METHOD_USES_STATE, 1);
CONSTANT(KEEL_METHOD_TRAINING_MODE, 2);
CONSTANT(KEEL_METHOD_USES_FLOAT16, 4);
CONSTANT(KEEL_METHOD_USES_BFLOAT16, 8);
CONSTANT(KEEL_METHOD_SCRIPT, 16);
CONSTANT(KEEL_METHOD_NEEDS_VALUES, 32);
CONSTANT(KEEL_METHOD_QUANTIZES, 64);

SIZE(keel_listing, 4);
CONSTANT(KEEL_LISTING_IR, 0);
CONSTANT(KEEL_LISTING_STABLEHLO, 1);

SIZE(keel_error, 2048);
FIELD(keel_error, status, 0, keel_status);
FIELD(keel_error, message, 4, char[2044]);

SIZE(keel_tensor, 176);
FIELD(keel_tensor, data, 0, void *);
FIELD(keel_tensor, dtype, 8, keel_dtype);
FIELD(keel_tensor, rank, 12, int32_t);
FIELD(keel_tensor, shape, 16, int64_t[16]);
FIELD(keel_tensor, strides, 144, const int64_t *);
FIELD(keel_tensor, capacity, 152, size_t);
FIELD(keel_tensor, flags, 160, uint32_t);
FIELD(keel_tensor, device_type, 164, int32_t);
FIELD(keel_tensor, device_index, 168, int32_t);

SIZE(keel_allocator, 24);
FIELD(keel_allocator, allocate, 0, void *(*)(void *, size_t, size_t));
FIELD(keel_allocator, release, 8, void (*)(void *, void *));
FIELD(keel_allocator, context, 16, void *);

CONSTANT(KEEL_VALUE_NONE, 0);
CONSTANT(KEEL_VALUE_DEFAULT, 1);
CONSTANT(KEEL_VALUE_BOOL, 2);
CONSTANT(KEEL_VALUE_INT, 3);
CONSTANT(KEEL_VALUE_FLOAT, 4);
CONSTANT(KEEL_VALUE_COMPLEX, 5);
CONSTANT(KEEL_VALUE_STRING, 6);
CONSTANT(KEEL_VALUE_TENSOR, 7);
CONSTANT(KEEL_VALUE_LIST, 8);
CONSTANT(KEEL_VALUE_TUPLE, 9);
CONSTANT(KEEL_VALUE_DICT, 10);
CONSTANT(KEEL_VALUE_DTYPE, 11);
SIZE(keel_value, 72);
FIELD(keel_value, kind, 0, keel_value_kind);
FIELD(keel_value, count, 8, size_t);
FIELD(keel_value, integer, 16, int64_t);
FIELD(keel_value, real, 24, double);
FIELD(keel_value, imaginary, 32, double);
FIELD(keel_value, string, 40, const char *);
FIELD(keel_value, tensor, 48, const keel_tensor *);
FIELD(keel_value, items, 56, const keel_value *);
FIELD(keel_value, keys, 64, const keel_value *);

FIELD(keel_load_options, size, 0, size_t);
FIELD(keel_load_options, threads, 8, int32_t);
FIELD(keel_load_options, flags, 12, uint32_t);
FIELD(keel_load_options, device, 16, const char *);
FIELD(keel_load_options, allocator, 24, const keel_allocator *);
FIELD(keel_load_options, memory_limit, 32, size_t);
FIELD(keel_load_options, plan_cache_limit, 40, size_t);
FIELD(keel_load_options, default_dtype, 48, keel_dtype);
FIELD(keel_load_options, cache, 56, const char *);
FIELD(keel_load_options, quantize, 64, keel_quantization);
FIELD(keel_load_options, operators, 72, const keel_operator *);
FIELD(keel_load_options, operator_count, 80, size_t);
FIELD(keel_load_options, libraries, 88, const char *const *);
FIELD(keel_load_options, library_count, 96, size_t);

FIELD(keel_call, context, 0, void *);
FIELD(keel_call, arguments, 8, const keel_value *);
FIELD(keel_call, keywords, 16, const char *const *);
FIELD(keel_call, argument_count, 24, size_t);
FIELD(keel_call, expected, 32, const keel_tensor *);
FIELD(keel_call, expected_count, 40, size_t);
FIELD(keel_call, output, 48, void *(*)(keel_call *, size_t, keel_dtype, int32_t, const int64_t *));
FIELD(keel_call, set_error, 56, keel_status (*)(keel_call *, const char *));
SIZE(keel_operator, 24);
FIELD(keel_operator, schema, 0, const char *);
FIELD(keel_operator, run, 8, keel_status (*)(keel_call *));
FIELD(keel_operator, context, 16, void *);
FUNCTION(keel_library_operators, const keel_operator *, size_t *);

FIELD(keel_port, name, 0, const char *);
FIELD(keel_port, dtype, 8, keel_dtype);
FIELD(keel_port, rank, 12, int32_t);
FIELD(keel_port, min_shape, 16, int64_t[16]);
FIELD(keel_port, max_shape, 144, int64_t[16]);
FIELD(keel_port, flags, 272, uint32_t);
FIELD(keel_port, symbolic_shape, 280, const char *[16]);

SIZE(keel_tally, 16);
FIELD(keel_tally, name, 0, const char *);
FIELD(keel_tally, count, 8, size_t);

FIELD(keel_method, name, 0, const char *);
FIELD(keel_method, inputs, 8, const keel_port *const *);
FIELD(keel_method, input_count, 16, size_t);
FIELD(keel_method, outputs, 24, const keel_port *const *);
FIELD(keel_method, output_count, 32, size_t);
FIELD(keel_method, conditions, 40, const char *const *);
FIELD(keel_method, condition_count, 48, size_t);
FIELD(keel_method, unsupported, 56, const keel_tally *);
FIELD(keel_method, unsupported_count, 64, size_t);
FIELD(keel_method, flags, 72, uint32_t);
FIELD(keel_method, parameters, 80, const keel_parameter *const *);
FIELD(keel_method, parameter_count, 88, size_t);
FIELD(keel_method, result_type, 96, const char *);

FIELD(keel_parameter, name, 0, const char *);
FIELD(keel_parameter, type, 8, const char *);
FIELD(keel_parameter, default_value, 16, const char *);
FIELD(keel_parameter, example, 24, const keel_value *);
FIELD(keel_parameter, flags, 32, uint32_t);

FIELD(keel_run_options, size, 0, size_t);
FIELD(keel_run_options, timeout_seconds, 8, double);
FIELD(keel_run_options, interrupt, 16, int (*)(void *));
FIELD(keel_run_options, interrupt_context, 24, void *);
FIELD(keel_run_options, on_step, 32, void (*)(void *, const keel_step *));
FIELD(keel_run_options, step_context, 40, void *);

FIELD(keel_step, kernel, 0, const char *);
FIELD(keel_step, module, 8, const char *);
FIELD(keel_step, node, 16, const char *);
FIELD(keel_step, operator_name, 24, const char *);
FIELD(keel_step, dtype, 32, keel_dtype);
FIELD(keel_step, rank, 36, int32_t);
FIELD(keel_step, shape, 40, int64_t[16]);
FIELD(keel_step, flops, 168, double);
FIELD(keel_step, bytes, 176, size_t);
FIELD(keel_step, begin_nanoseconds, 184, int64_t);
FIELD(keel_step, end_nanoseconds, 192, int64_t);

FIELD(keel_statistics, size, 0, size_t);
FIELD(keel_statistics, torch_version, 8, const char *);
FIELD(keel_statistics, device, 16, const char *);
FIELD(keel_statistics, threads, 24, int32_t);
FIELD(keel_statistics, weight_count, 32, size_t);
FIELD(keel_statistics, weight_bytes, 40, size_t);
FIELD(keel_statistics, memory_bytes, 48, size_t);
FIELD(keel_statistics, peak_memory_bytes, 56, size_t);
FIELD(keel_statistics, mapped_bytes, 64, size_t);
FIELD(keel_statistics, cache_problem, 72, const char *);

FIELD(keel_quantized_weight, name, 0, const char *);
FIELD(keel_quantized_weight, bits, 8, int32_t);
FIELD(keel_quantized_weight, bytes, 16, size_t);
FIELD(keel_quantized_weight, file_bytes, 24, size_t);

FIELD(keel_plan, step_count, 0, size_t);
FIELD(keel_plan, arena_bytes, 8, size_t);
FIELD(keel_plan, peak_live_bytes, 16, size_t);
FIELD(keel_plan, device_program_count, 24, size_t);
FIELD(keel_plan, fallbacks, 32, const keel_tally *);
FIELD(keel_plan, fallback_count, 40, size_t);
FIELD(keel_plan, is_whole, 48, int32_t);

FIELD(keel_device, name, 0, const char *);
FIELD(keel_device, is_tested, 8, int32_t);

FUNCTION(keel_version, const char *, void);
FUNCTION(keel_dtype_name, const char *, keel_dtype);
FUNCTION(keel_dtype_size, size_t, keel_dtype);
FUNCTION(keel_tensor_free, void, keel_tensor *);
FUNCTION(keel_model_load, keel_status, const char *, const keel_load_options *, keel_model **, keel_error *);
FUNCTION(keel_model_load_memory, keel_status, const void *, size_t, const keel_load_options *, keel_model **,
         keel_error *);
FUNCTION(keel_model_free, void, keel_model *);
FUNCTION(keel_model_input_count, size_t, const keel_model *);
FUNCTION(keel_model_output_count, size_t, const keel_model *);
FUNCTION(keel_model_input, const keel_port *, const keel_model *, size_t);
FUNCTION(keel_model_output, const keel_port *, const keel_model *, size_t);
FUNCTION(keel_model_find_input, keel_status, const keel_model *, const char *, size_t *, keel_error *);
FUNCTION(keel_model_find_output, keel_status, const keel_model *, const char *, size_t *, keel_error *);
FUNCTION(keel_model_example_inputs, keel_status, const keel_model *, keel_tensor *, size_t, keel_error *);
FUNCTION(keel_model_extra_file_name, const char *, const keel_model *, size_t);
FUNCTION(keel_model_extra_file, const void *, const keel_model *, const char *, size_t *);
FUNCTION(keel_model_has_state, int, const keel_model *);
FUNCTION(keel_model_prepare, keel_status, keel_model *, const keel_tensor *, size_t, keel_tensor *, size_t,
         keel_error *);
FUNCTION(keel_model_run, keel_status, keel_model *, const keel_tensor *, size_t, keel_tensor *, size_t,
         const keel_run_options *, keel_error *);
FUNCTION(keel_runner_create, keel_status, keel_model *, keel_runner **, keel_error *);
FUNCTION(keel_runner_clone, keel_status, const keel_runner *, keel_runner **, keel_error *);
FUNCTION(keel_runner_reset, void, keel_runner *);
FUNCTION(keel_runner_seed, void, keel_runner *, uint64_t);
FUNCTION(keel_runner_run, keel_status, keel_runner *, const keel_tensor *, size_t, keel_tensor *, size_t,
         const keel_run_options *, keel_error *);
FUNCTION(keel_runner_free, void, keel_runner *);
FUNCTION(keel_model_method, const keel_method *, const keel_model *, size_t);
FUNCTION(keel_model_find_method, keel_status, const keel_model *, const char *, const keel_method **, keel_error *);
FUNCTION(keel_model_state, const keel_port *, const keel_model *, size_t);
FUNCTION(keel_method_example_inputs, keel_status, const keel_method *, keel_tensor *, size_t, keel_error *);
FUNCTION(keel_method_prepare, keel_status, const keel_method *, const keel_tensor *, size_t, keel_tensor *, size_t,
         keel_error *);
FUNCTION(keel_method_run, keel_status, const keel_method *, const keel_tensor *, size_t, keel_tensor *, size_t,
         const keel_run_options *, keel_error *);
FUNCTION(keel_runner_run_method, keel_status, keel_runner *, const keel_method *, const keel_tensor *, size_t,
         keel_tensor *, size_t, const keel_run_options *, keel_error *);
FUNCTION(keel_runner_get_state, keel_status, keel_runner *, const char *, keel_tensor *, keel_error *);
FUNCTION(keel_runner_set_state, keel_status, keel_runner *, const char *const *, const keel_tensor *, size_t,
         keel_error *);
FUNCTION(keel_method_find_input, keel_status, const keel_method *, const char *, size_t *, keel_error *);
FUNCTION(keel_method_find_output, keel_status, const keel_method *, const char *, size_t *, keel_error *);
FUNCTION(keel_model_quantized_weight, const keel_quantized_weight *, const keel_model *, size_t);
FUNCTION(keel_model_statistics, keel_status, const keel_model *, keel_statistics *, keel_error *);
FUNCTION(keel_method_plan, keel_status, const keel_method *, const keel_tensor *, size_t, keel_plan **, keel_error *);
FUNCTION(keel_method_check_rows, keel_status, const keel_method *, const keel_tensor *, size_t, keel_error *);
FUNCTION(keel_method_listing, keel_status, const keel_method *, const keel_tensor *, size_t, keel_listing, char **,
         keel_error *);
FUNCTION(keel_method_call, keel_status, const keel_method *, const keel_value *, size_t, keel_value **,
         const keel_run_options *, keel_error *);
FUNCTION(keel_runner_call, keel_status, keel_runner *, const keel_method *, const keel_value *, size_t, keel_value **,
         const keel_run_options *, keel_error *);
FUNCTION(keel_runner_get_attribute, keel_status, keel_runner *, const char *, keel_value **, keel_error *);
FUNCTION(keel_runner_set_attributes, keel_status, keel_runner *, const char *const *, const keel_value *, size_t,
         keel_error *);
FUNCTION(keel_value_free, void, keel_value *);
FUNCTION(keel_free, void, void *);
FUNCTION(keel_known_device, const keel_device *, size_t);
FUNCTION(keel_device_probe, keel_status, const char *, char *, size_t, keel_error *);
