# Each tests/c/test_*.c is one cmocka program. The other C files under tests/c make a library that they share.

find_path(CMOCKA_INCLUDE_DIR cmocka.h)
if(NOT CMOCKA_LIBRARY OR NOT CMOCKA_INCLUDE_DIR)
  message(FATAL_ERROR "The C tests need cmocka: install libcmocka-dev (Debian, Ubuntu) or libcmocka-devel (Fedora)")
endif()

add_library(keel_test_settings INTERFACE)
target_include_directories(keel_test_settings INTERFACE tests/c)
target_include_directories(keel_test_settings SYSTEM INTERFACE "${CMOCKA_INCLUDE_DIR}")
target_compile_definitions(keel_test_settings INTERFACE KEEL_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  KEEL_SCRATCH_DIR="${PROJECT_BINARY_DIR}"
  KEEL_SHARED_LIBRARY="${PROJECT_BINARY_DIR}/${keel_shared_prefix}keel${CMAKE_SHARED_LIBRARY_SUFFIX}")
target_link_libraries(keel_test_settings INTERFACE "${CMOCKA_LIBRARY}" ${CMAKE_DL_LIBS})
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(keel_test_settings INTERFACE KEEL_TESTS_EMULATED)
endif()

keel_glob(keel_test_sources tests/c/*.c)
set(keel_support_sources ${keel_test_sources})
list(FILTER keel_test_sources INCLUDE REGEX "/test_[^/.]*\\.c$")
list(FILTER keel_support_sources EXCLUDE REGEX "/test_[^/.]*\\.c$")

keel_compile(keel_support keel_support_objects ${keel_support_sources})
foreach(target IN LISTS keel_support_objects_targets)
  target_link_libraries(${target} PRIVATE keel_test_settings)
endforeach()
add_library(keel_support STATIC ${keel_support_objects})
target_link_libraries(keel_support PUBLIC keel_core keel_test_settings)

add_custom_target(keel_tests)
add_dependencies(keel_tests keel)

# A locale with a decimal comma, "de_DE" under LOCPATH, which few machines have installed.
set(keel_locales "${PROJECT_BINARY_DIR}/locales")
if(NOT EXISTS "${keel_locales}/de_DE")
  file(MAKE_DIRECTORY "${keel_locales}")
  execute_process(COMMAND localedef -i de_DE -f ISO-8859-1 "${keel_locales}/de_DE" OUTPUT_QUIET ERROR_QUIET)
endif()

# Further arguments are settings of its environment.
function(keel_add_test source)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE keel_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  add_dependencies(keel_tests ${name})
  add_dependencies(${name} keel_shared)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT "LOCPATH=${keel_locales};${ARGN}")
endfunction()

if(WIN32)
  list(FILTER keel_test_sources EXCLUDE REGEX "/tests/c/posix/")
endif()
if(NOT keel_has_server)
  list(FILTER keel_test_sources EXCLUDE REGEX "/tests/c/serve/")
endif()
foreach(source IN LISTS keel_test_sources)
  keel_add_test("${source}")
endforeach()

if(keel_has_server)
  target_link_libraries(test_requests PRIVATE keel_command)
endif()

# These stand in for the system, to get more CPUs than the machine has, and reads and threads that fail.
if(TARGET test_pool)
  target_link_options(test_pool PRIVATE LINKER:--wrap=platform_allowed_cpus,--wrap=thread_start)
endif()
target_link_options(test_weight_cache PRIVATE LINKER:--wrap=platform_write)
target_link_options(test_faults PRIVATE LINKER:--wrap=platform_allowed_cpus,--wrap=thread_start,--wrap=platform_read)

include(cmake/TestPlugins.cmake)

if(KEEL_FUZZ)
  keel_add_programs(keel_fuzzers tests/fuzz "" keel_support keel_command -fsanitize=fuzzer)
endif()
