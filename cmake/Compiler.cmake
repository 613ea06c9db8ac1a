# The flags of every target, and those of each instruction set.

if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "Keel needs GCC or Clang, but the C compiler is ${CMAKE_C_COMPILER_ID}")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Answers must not depend on the compiler, so it may not fuse a multiply with an add. Kernels ask for FMA by name.
add_compile_options(-ffp-contract=off -fno-math-errno)
# GCC 12 can address a loop's arrays from a base of 0, take that for a null pointer, and drop the call (its bug 110702).
add_compile_options(-fno-delete-null-pointer-checks)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Werror=implicit-function-declaration)
# Leaving out a struct's last fields is how C asks for zeros, and the tables rely on it.
add_compile_options(-Wno-missing-field-initializers)
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  # KEEL_UNROLL is only a wish, which an instrumented or small build may not grant.
  add_compile_options(-Wno-pass-failed)
endif()
if(KEEL_WERROR)
  add_compile_options(-Werror)
endif()

if(KEEL_SANITIZE)
  set(keel_sanitizers "${KEEL_SANITIZE}")
  if(KEEL_SANITIZE MATCHES undefined)
    string(APPEND keel_sanitizers ",float-cast-overflow") # GCC's "undefined" leaves it out
  endif()
  add_compile_options(-fsanitize=${keel_sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  # Clang lacks GCC's macros for these.
  add_compile_definitions(KEEL_SANITIZED)
  foreach(sanitizer address thread)
    if(KEEL_SANITIZE MATCHES ${sanitizer})
      string(TOUPPER ${sanitizer} sanitizer)
      add_compile_definitions(KEEL_SANITIZE_${sanitizer})
    endif()
  endforeach()
  add_link_options(-fsanitize=${keel_sanitizers})
endif()
if(KEEL_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
endif()

# These must agree with system_features in src/base/system.c. A set with a dot product is named after the one it extends.
set(keel_isas portable)
if(CMAKE_SIZEOF_VOID_P EQUAL 8 AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  list(APPEND keel_isas avx2 avx512 avx2_vnni avx512_vnni)
elseif(CMAKE_SIZEOF_VOID_P EQUAL 8 AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  list(APPEND keel_isas neon neon_dot)
endif()
set(keel_avx2_flags -mavx2 -mfma -mf16c)
set(keel_avx512_flags ${keel_avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(keel_avx2_vnni_flags ${keel_avx2_flags} -mavxvnni)
set(keel_avx512_vnni_flags ${keel_avx512_flags} -mavx512vnni)
if(NOT APPLE) # whose compilers assume the dot product
  set(keel_neon_dot_flags -march=armv8.2-a+dotprod)
endif()

# Lists the files that match any pattern in or below its folder, and has the build notice new ones.
function(keel_glob result)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Compiles the sources in ARGN, and gives their objects. Each *.isa.c is compiled once for each kind of vector, and each
# *.dot.c once for each instruction set.
function(keel_compile name result)
  set(common_sources ${ARGN})
  list(FILTER common_sources EXCLUDE REGEX "\\.(isa|dot)\\.c$")
  add_library(${name}_common OBJECT ${common_sources})
  set(targets ${name}_common)

  foreach(isa IN LISTS keel_isas)
    string(REGEX REPLACE "_.*" "" vectors ${isa})
    set(isa_sources ${ARGN})
    list(FILTER isa_sources INCLUDE REGEX "\\.(isa|dot)\\.c$")
    if(NOT vectors STREQUAL isa)
      list(FILTER isa_sources INCLUDE REGEX "\\.dot\\.c$")
    endif()
    if(isa_sources)
      string(TOUPPER ${vectors} vectors)
      add_library(${name}_${isa} OBJECT ${isa_sources})
      target_compile_definitions(${name}_${isa} PRIVATE KEEL_ISA=${isa} KEEL_ISA_${vectors})
      target_compile_options(${name}_${isa} PRIVATE ${keel_${isa}_flags})
      if(KEEL_FUZZ) # counting a kernel's branches would only slow the search down
        target_compile_options(${name}_${isa} PRIVATE -fno-sanitize=fuzzer-no-link)
      endif()
      list(APPEND targets ${name}_${isa})
    endif()
  endforeach()

  set(objects "")
  foreach(target IN LISTS targets)
    target_link_libraries(${target} PRIVATE keel_internals)
    list(APPEND objects $<TARGET_OBJECTS:${target}>)
  endforeach()
  set(${result} ${objects} PARENT_SCOPE)
  set(${result}_targets ${targets} PARENT_SCOPE)
endfunction()
