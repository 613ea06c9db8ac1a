# One set of objects makes three libraries:
#   keel_core    static, with every symbol: for the command, the tests and the Python extension; not installed
#   keel_shared  libkeel.so
#   keel_static  libkeel.a

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
include(cmake/keel-deflate.cmake)
find_path(DEFLATE_INCLUDE_DIR libdeflate.h)
if(NOT TARGET keel::deflate OR NOT DEFLATE_INCLUDE_DIR)
  message(FATAL_ERROR "Keel needs libdeflate: install libdeflate-dev (Debian, Ubuntu) or libdeflate-devel (Fedora)")
endif()
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "Keel needs xxHash's header: install libxxhash-dev (Debian, Ubuntu) or xxhash-devel (Fedora)")
endif()
set(keel_dependencies keel::deflate Threads::Threads m ${CMAKE_DL_LIBS})

add_library(keel_internals INTERFACE)
target_include_directories(keel_internals INTERFACE include src)
target_include_directories(keel_internals SYSTEM INTERFACE "${DEFLATE_INCLUDE_DIR}" "${XXHASH_INCLUDE_DIR}")
target_link_libraries(keel_internals INTERFACE ${keel_dependencies})

keel_glob(keel_sources src/*.c)
if(WIN32)
  list(FILTER keel_sources EXCLUDE REGEX "/src/base/(posix|linux|macos)/")
elseif(APPLE)
  list(FILTER keel_sources EXCLUDE REGEX "/src/base/(windows|linux)/")
else()
  list(FILTER keel_sources EXCLUDE REGEX "/src/base/(windows/|macos/|no_child\\.c$)")
endif()
set(keel_child_sources ${keel_sources})
list(FILTER keel_child_sources INCLUDE REGEX "/src/.*/child/[^/]*$")
list(FILTER keel_sources EXCLUDE REGEX "/src/.*/child/[^/]*$")

# These build graphs and write text, which takes little of a run's time and much of the library's size.
if(NOT KEEL_SANITIZE)
  set(keel_cold_sources ${keel_sources})
  list(FILTER keel_cold_sources INCLUDE REGEX
    "/src/(aten/(ops/|user_|conditions_summary|expression_bounds)|backends/(cuda|pjrt|stablehlo)/)")
  set_source_files_properties(${keel_cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endif()

keel_glob(keel_inputs src/*.[ch] src/*.inc include/*.h)
set(keel_identity_script "${PROJECT_SOURCE_DIR}/cmake/BuildIdentity.cmake")
set(keel_identity_source "${PROJECT_BINARY_DIR}/build_identity.c")
set(keel_toolchain ${CMAKE_SYSTEM_NAME} ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_SIZEOF_VOID_P} ${CMAKE_C_COMPILER_ID}
  ${CMAKE_C_COMPILER_VERSION} ${CMAKE_C_FLAGS})
string(SHA256 keel_toolchain "${keel_toolchain}")
add_custom_command(OUTPUT "${keel_identity_source}"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DTOOLCHAIN=${keel_toolchain}"
    "-DOUTPUT=${keel_identity_source}" -P "${keel_identity_script}"
  DEPENDS ${keel_inputs} "${keel_identity_script}"
  COMMENT "Naming this build, for caches of weights"
  VERBATIM)
keel_compile(keel keel_objects ${keel_sources} "${keel_identity_source}")

add_library(keel_core STATIC ${keel_objects})
target_link_libraries(keel_core PUBLIC keel_internals)

add_library(keel_shared SHARED ${keel_objects})
set(keel_shared_prefix "${CMAKE_SHARED_LIBRARY_PREFIX}")
if(WIN32)
  set(keel_shared_prefix "")
  target_compile_definitions(keel_common PRIVATE KEEL_BUILDING_SHARED)
endif()
set_target_properties(keel_shared PROPERTIES EXPORT_NAME keel PREFIX "${keel_shared_prefix}")
# No release breaks the ABI, so its number never changes. A wheel cannot hold the links that a version needs.
if(NOT SKBUILD)
  set_target_properties(keel_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  set(keel_exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  target_link_options(keel_shared PRIVATE "LINKER:--version-script=${keel_exports}")
  set_target_properties(keel_shared PROPERTIES LINK_DEPENDS "${keel_exports}")
endif()

if(NOT WIN32 AND NOT APPLE)
  include(cmake/Child.cmake)
endif()

# Hidden symbols still clash in a static link. Joined into one object they can be made local, which leaves a host free
# to have a json_parse of its own.
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND CMAKE_OBJCOPY AND CMAKE_LINKER)
  add_custom_command(OUTPUT keel.o
    COMMAND "${CMAKE_LINKER}" -r -o keel.o $<TARGET_OBJECTS:keel_child_image> --whole-archive $<TARGET_FILE:keel_core>
    COMMAND "${CMAKE_OBJCOPY}" --localize-hidden keel.o
    DEPENDS keel_core keel_child_image $<TARGET_OBJECTS:keel_child_image>
    COMMENT "Making Keel's internal symbols local"
    VERBATIM)
  add_library(keel_static STATIC "${PROJECT_BINARY_DIR}/keel.o")
else()
  add_library(keel_static STATIC ${keel_objects})
endif()

foreach(library keel_shared keel_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME keel LINKER_LANGUAGE C)
  target_link_libraries(${library} PRIVATE ${keel_dependencies})
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
add_library(keel::keel ALIAS keel_shared)
add_library(keel::keel_static ALIAS keel_static)
