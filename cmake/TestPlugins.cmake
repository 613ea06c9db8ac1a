# The libraries in tests/plugins, which stand where a device's would. They are built against the makers' own headers,
# which the wheels in the tests' Python environment carry. Without that environment they are left out.

file(GLOB keel_wheels "${KEEL_TEST_VENV}/lib/python3*/site-packages")
if(NOT KEEL_TEST_VENV OR NOT keel_wheels)
  return()
endif()

set(keel_xla "${keel_wheels}/xla_plugins/xla_cpu_pjrt")
if(EXISTS "${keel_xla}" AND NOT CMAKE_CROSSCOMPILING)
  add_library(pjrt_wrapper MODULE tests/plugins/pjrt_wrapper.c tests/plugins/pjrt_abi.c)
  add_library(pjrt_echo MODULE tests/plugins/pjrt_echo.c)
  foreach(plugin pjrt_wrapper pjrt_echo)
    target_include_directories(${plugin} SYSTEM PRIVATE "${keel_xla}/include")
    target_link_libraries(${plugin} PRIVATE keel_internals)
    set_target_properties(${plugin} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  endforeach()
  foreach(test test_pjrt_failures test_pjrt_host)
    keel_add_test(tests/plugins/${test}.c)
    target_compile_definitions(${test} PRIVATE
      WRAPPER_PLUGIN="$<TARGET_FILE:pjrt_wrapper>" ECHO_PLUGIN="$<TARGET_FILE:pjrt_echo>")
    add_dependencies(${test} pjrt_wrapper pjrt_echo)
  endforeach()
endif()

# One library, with a link under each name that Keel looks for, laid out as NVIDIA's wheels are.
if(EXISTS "${keel_wheels}/nvidia/cu13/include/crt" AND NOT CMAKE_SYSTEM_PROCESSOR MATCHES aarch64)
  set(keel_stand_ins "${PROJECT_BINARY_DIR}/stand-ins")
  keel_glob(keel_stand_in_sources tests/plugins/cuda/*.c)
  add_library(cuda_stand_in MODULE ${keel_stand_in_sources})
  target_include_directories(cuda_stand_in PRIVATE tests/c)
  target_include_directories(cuda_stand_in SYSTEM PRIVATE
    "${keel_wheels}/nvidia/cu13/include" "${keel_wheels}/nvidia/cudnn/include")
  target_compile_definitions(cuda_stand_in PRIVATE
    KEEL_SOURCE_DIR="${PROJECT_SOURCE_DIR}" KERNEL_FOLDER="${keel_stand_ins}/kernels")
  target_link_libraries(cuda_stand_in PRIVATE keel_core)
  if(WIN32)
    set(keel_driver nvcuda.dll)
    set(keel_links cu13/bin/x86_64/nvrtc64_130_0.dll cu13/bin/x86_64/cublasLt64_13.dll)
    set(keel_dnn_link cudnn/bin/cudnn_PART64_9.dll)
    target_link_options(cuda_stand_in PRIVATE LINKER:--export-all-symbols)
  else()
    set(keel_driver libcuda.so.1)
    set(keel_links cu13/lib/libnvrtc.so.13 cu13/lib/libcublasLt.so.13)
    set(keel_dnn_link cudnn/lib/libcudnn_PART.so.9)
    # Its calls must not reach the real libraries, which PyTorch loads.
    target_link_options(cuda_stand_in PRIVATE LINKER:-soname,${keel_driver},-Bsymbolic)
  endif()
  set_target_properties(cuda_stand_in PROPERTIES
    PREFIX "" SUFFIX "" OUTPUT_NAME ${keel_driver} LIBRARY_OUTPUT_DIRECTORY "${keel_stand_ins}")
  foreach(part graph engines_precompiled engines_runtime_compiled heuristic)
    string(REPLACE PART ${part} link ${keel_dnn_link})
    list(APPEND keel_links ${link})
  endforeach()
  foreach(link IN LISTS keel_links)
    get_filename_component(folder "${keel_stand_ins}/nvidia/${link}" DIRECTORY)
    file(MAKE_DIRECTORY "${folder}" "${keel_stand_ins}/kernels")
    file(CREATE_LINK "${keel_stand_ins}/${keel_driver}" "${keel_stand_ins}/nvidia/${link}" SYMBOLIC)
  endforeach()

  keel_add_test(tests/plugins/test_cuda.c "KEEL_PACKAGE_PATH=${keel_stand_ins}")
  target_compile_definitions(test_cuda PRIVATE STAND_IN_DRIVER="${keel_stand_ins}/${keel_driver}")
  add_dependencies(test_cuda cuda_stand_in)
endif()
