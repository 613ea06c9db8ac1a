# The `keel` command, and one program for each C file in examples/ and bench/.

# Makes the target <prefix><name> for each <folder>/<name>.c, built as <folder>/<name>, and lists the targets.
function(keel_add_programs result folder prefix)
  file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.c")
  set(targets "")
  foreach(source IN LISTS sources)
    get_filename_component(name "${source}" NAME_WE)
    add_executable(${prefix}${name} "${source}")
    target_link_libraries(${prefix}${name} PRIVATE ${ARGN})
    set_target_properties(${prefix}${name} PROPERTIES
      OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
    list(APPEND targets ${prefix}${name})
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

keel_glob(keel_cli_sources cli/*.c)
add_executable(keel ${keel_cli_sources})
target_link_libraries(keel PRIVATE keel_core)

if(KEEL_EXAMPLES)
  keel_add_programs(keel_examples examples "" keel::keel Threads::Threads m)
endif()
if(keel_is_standalone)
  keel_add_programs(keel_benchmarks bench bench_ keel_core)
  keel_compile(keel_ceilings keel_ceilings_objects bench/ceilings/ceilings.c bench/ceilings/loops.isa.c)
  add_library(ceilings MODULE ${keel_ceilings_objects})
  target_link_libraries(ceilings PRIVATE keel_core)
  set_target_properties(ceilings PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bench")
endif()
