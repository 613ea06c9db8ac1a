/* Keel's declarations of the PJRT API against a real plugin's header. A difference fails the build. */
#include <pjrt_c_api.h>

#include "backends/pjrt/child/abi.h"
#include "base/dtype_table.h"

#define SAME_FIELD(ours, field, theirs, their_field)                                     \
    _Static_assert(offsetof(ours, field) == offsetof(theirs, their_field) &&             \
                       sizeof(((ours *)0)->field) == sizeof(((theirs *)0)->their_field), \
                   #theirs "." #their_field)
#define SAME_END(ours, last, theirs) \
    _Static_assert(offsetof(ours, last) + sizeof(((ours *)0)->last) == theirs##_STRUCT_SIZE, #theirs)
#define SAME_VALUE(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #theirs)

#define SAME_POSITION(enumerator, name, position) \
    _Static_assert(offsetof(pjrt_api, functions[enumerator]) == offsetof(PJRT_Api, name), #name);
PJRT_FUNCTIONS(SAME_POSITION)

SAME_VALUE(PJRT_MAJOR_VERSION, PJRT_API_MAJOR);
SAME_FIELD(pjrt_api, major_version, PJRT_Api, pjrt_api_version.major_version);
SAME_FIELD(pjrt_api, minor_version, PJRT_Api, pjrt_api_version.minor_version);
SAME_END(pjrt_head, extensions, PJRT_Plugin_Initialize_Args);

SAME_END(pjrt_object_args, object, PJRT_Error_Destroy_Args);
SAME_END(pjrt_object_args, object, PJRT_Event_Destroy_Args);
SAME_END(pjrt_object_args, object, PJRT_Event_Await_Args);
SAME_END(pjrt_object_args, object, PJRT_LoadedExecutable_Destroy_Args);
SAME_END(pjrt_object_args, object, PJRT_Buffer_Destroy_Args);

SAME_FIELD(pjrt_text_args, text, PJRT_Error_Message_Args, message);
SAME_FIELD(pjrt_text_args, text, PJRT_Client_PlatformName_Args, platform_name);
SAME_END(pjrt_text_args, length, PJRT_Error_Message_Args);
SAME_END(pjrt_text_args, length, PJRT_Client_PlatformName_Args);
SAME_END(pjrt_error_code_args, code, PJRT_Error_GetCode_Args);
SAME_END(pjrt_is_deleted_args, is_deleted, PJRT_Buffer_IsDeleted_Args);

SAME_FIELD(pjrt_named_value, type, PJRT_NamedValue, type);
SAME_FIELD(pjrt_named_value, integers, PJRT_NamedValue, int64_array_value);
SAME_END(pjrt_named_value, count, PJRT_NamedValue);
SAME_VALUE(PJRT_VALUE_INT64_LIST, PJRT_NamedValue_kInt64List);
SAME_VALUE(PJRT_VALUE_FLOAT, PJRT_NamedValue_kFloat);
SAME_VALUE(PJRT_VALUE_BOOL, PJRT_NamedValue_kBool);

SAME_FIELD(pjrt_client_create_args, options, PJRT_Client_Create_Args, create_options);
SAME_FIELD(pjrt_client_create_args, option_count, PJRT_Client_Create_Args, num_options);
SAME_FIELD(pjrt_client_create_args, client, PJRT_Client_Create_Args, client);
SAME_END(pjrt_client_create_args, unused_callbacks, PJRT_Client_Create_Args);
SAME_FIELD(pjrt_devices_args, devices, PJRT_Client_AddressableDevices_Args, addressable_devices);
SAME_END(pjrt_devices_args, count, PJRT_Client_AddressableDevices_Args);

SAME_FIELD(pjrt_source, code, PJRT_Program, code);
SAME_FIELD(pjrt_source, format, PJRT_Program, format);
SAME_END(pjrt_source, format_size, PJRT_Program);
SAME_FIELD(pjrt_compile_args, source, PJRT_Client_Compile_Args, program);
SAME_FIELD(pjrt_compile_args, options, PJRT_Client_Compile_Args, compile_options);
SAME_END(pjrt_compile_args, executable, PJRT_Client_Compile_Args);

SAME_FIELD(pjrt_upload_args, data, PJRT_Client_BufferFromHostBuffer_Args, data);
SAME_FIELD(pjrt_upload_args, type, PJRT_Client_BufferFromHostBuffer_Args, type);
SAME_FIELD(pjrt_upload_args, dims, PJRT_Client_BufferFromHostBuffer_Args, dims);
SAME_FIELD(pjrt_upload_args, rank, PJRT_Client_BufferFromHostBuffer_Args, num_dims);
SAME_FIELD(pjrt_upload_args, semantics, PJRT_Client_BufferFromHostBuffer_Args, host_buffer_semantics);
SAME_FIELD(pjrt_upload_args, device, PJRT_Client_BufferFromHostBuffer_Args, device);
SAME_FIELD(pjrt_upload_args, done, PJRT_Client_BufferFromHostBuffer_Args, done_with_host_buffer);
SAME_END(pjrt_upload_args, buffer, PJRT_Client_BufferFromHostBuffer_Args);

SAME_FIELD(pjrt_download_args, to, PJRT_Buffer_ToHostBuffer_Args, dst);
SAME_FIELD(pjrt_download_args, bytes, PJRT_Buffer_ToHostBuffer_Args, dst_size);
SAME_END(pjrt_download_args, done, PJRT_Buffer_ToHostBuffer_Args);

SAME_FIELD(pjrt_execute_options, kept_inputs, PJRT_ExecuteOptions, non_donatable_input_indices);
SAME_FIELD(pjrt_execute_options, kept_count, PJRT_ExecuteOptions, num_non_donatable_input_indices);
SAME_END(pjrt_execute_options, unused_later, PJRT_ExecuteOptions);
SAME_FIELD(pjrt_execute_args, options, PJRT_LoadedExecutable_Execute_Args, options);
SAME_FIELD(pjrt_execute_args, arguments, PJRT_LoadedExecutable_Execute_Args, argument_lists);
SAME_FIELD(pjrt_execute_args, device_count, PJRT_LoadedExecutable_Execute_Args, num_devices);
SAME_FIELD(pjrt_execute_args, argument_count, PJRT_LoadedExecutable_Execute_Args, num_args);
SAME_FIELD(pjrt_execute_args, results, PJRT_LoadedExecutable_Execute_Args, output_lists);
SAME_FIELD(pjrt_execute_args, done, PJRT_LoadedExecutable_Execute_Args, device_complete_events);
SAME_END(pjrt_execute_args, device, PJRT_LoadedExecutable_Execute_Args);

SAME_VALUE(PJRT_RESOURCE_EXHAUSTED, PJRT_Error_Code_RESOURCE_EXHAUSTED);
SAME_VALUE(PJRT_UNIMPLEMENTED, PJRT_Error_Code_UNIMPLEMENTED);
SAME_VALUE(PJRT_COPY_DURING_CALL, PJRT_HostBufferSemantics_kImmutableOnlyDuringCall);

#define CODE(dtype, kind, name, size, promotes_to, pt2, c10, torch_class, npy, dlpack, pjrt, ...) \
    CODE_OF_##dtype = (pjrt),
enum { DTYPES(CODE) };
SAME_VALUE(CODE_OF_KEEL_BOOL, PJRT_Buffer_Type_PRED);
SAME_VALUE(CODE_OF_KEEL_UINT8, PJRT_Buffer_Type_U8);
SAME_VALUE(CODE_OF_KEEL_UINT16, PJRT_Buffer_Type_U16);
SAME_VALUE(CODE_OF_KEEL_UINT32, PJRT_Buffer_Type_U32);
SAME_VALUE(CODE_OF_KEEL_UINT64, PJRT_Buffer_Type_U64);
SAME_VALUE(CODE_OF_KEEL_INT8, PJRT_Buffer_Type_S8);
SAME_VALUE(CODE_OF_KEEL_INT16, PJRT_Buffer_Type_S16);
SAME_VALUE(CODE_OF_KEEL_INT32, PJRT_Buffer_Type_S32);
SAME_VALUE(CODE_OF_KEEL_INT64, PJRT_Buffer_Type_S64);
SAME_VALUE(CODE_OF_KEEL_FLOAT16, PJRT_Buffer_Type_F16);
SAME_VALUE(CODE_OF_KEEL_BFLOAT16, PJRT_Buffer_Type_BF16);
SAME_VALUE(CODE_OF_KEEL_FLOAT32, PJRT_Buffer_Type_F32);
SAME_VALUE(CODE_OF_KEEL_FLOAT64, PJRT_Buffer_Type_F64);
