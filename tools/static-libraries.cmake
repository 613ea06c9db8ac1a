# The project that tools/static-libraries builds, beside the sources of libdeflate, libevent and xxHash.

cmake_minimum_required(VERSION 3.18)
project(libraries C)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-w)

# Debian 12's libdeflate has no CMake project of its own.
file(GLOB_RECURSE deflate_sources libdeflate/lib/*.c)
add_library(deflate STATIC ${deflate_sources})
target_include_directories(deflate PRIVATE libdeflate)
set_target_properties(deflate PROPERTIES C_VISIBILITY_PRESET hidden)

set(CMAKE_POLICY_VERSION_MINIMUM 3.5) # libevent asks for a CMake that is older than CMake 4 accepts
set(EVENT__LIBRARY_TYPE STATIC CACHE STRING "")
foreach(part OPENSSL BENCHMARK TESTS SAMPLES GCC_WARNINGS)
  set(EVENT__DISABLE_${part} ON CACHE BOOL "")
endforeach()
if(APPLE) # libevent would find it in Zig's list of the newest macOS's functions, and the command would not start on others
  set(EVENT__HAVE_PIPE2 "" CACHE INTERNAL "")
endif()
add_subdirectory(libevent EXCLUDE_FROM_ALL)
set_target_properties(event_core_static event_extra_static PROPERTIES EXCLUDE_FROM_ALL OFF)

install(FILES $<TARGET_FILE:deflate> $<TARGET_FILE:event_core_static> $<TARGET_FILE:event_extra_static> DESTINATION lib)
install(FILES libdeflate/libdeflate.h xxhash/xxhash.h DESTINATION include)
install(DIRECTORY libevent/include/event2 "${PROJECT_BINARY_DIR}/libevent/include/event2" DESTINATION include)
install(FILES libdeflate/COPYING DESTINATION licenses RENAME libdeflate.txt)
install(FILES libevent/LICENSE DESTINATION licenses RENAME libevent.txt)
install(FILES xxhash/LICENSE DESTINATION licenses RENAME xxhash.txt)
