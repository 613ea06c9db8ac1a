# The libraries in tests/plugins, which stand where a device's would. They are built against the makers' own headers,
# which the wheels in the tests' Python environment carry. Without that environment they are left out.

file(GLOB keel_wheels "${KEEL_TEST_VENV}/lib/python3*/site-packages")
if(NOT KEEL_TEST_VENV OR NOT keel_wheels)
  return()
endif()

set(keel_xla "${keel_wheels}/xla_plugins/xla_cpu_pjrt")
if(KEEL_PYTHON AND EXISTS "${keel_xla}")
  add_library(pjrt_wrapper MODULE tests/plugins/pjrt_wrapper.c tests/plugins/pjrt_abi.c)
  target_include_directories(pjrt_wrapper SYSTEM PRIVATE "${keel_xla}/include")
  target_compile_definitions(pjrt_wrapper PRIVATE REAL_PLUGIN="${keel_xla}/xla_cpu_pjrt.so")
  target_link_libraries(pjrt_wrapper PRIVATE keel_internals)
  set_target_properties(pjrt_wrapper PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
endif()
