# keel-pjrt, the program that holds a PJRT plugin for the library. The library looks for it in a folder named libexec,
# beside its own file or up to two levels above, so an installation can be moved. A static library ends up in other
# people's programs, wherever those go, so it carries a copy.

add_executable(keel_child ${keel_child_sources})
target_link_libraries(keel_child PRIVATE keel_core)
target_link_options(keel_child PRIVATE LINKER:--as-needed)
set_target_properties(keel_child PROPERTIES
  OUTPUT_NAME keel-pjrt RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")
add_dependencies(keel_shared keel_child)
install(TARGETS keel_child RUNTIME DESTINATION libexec)

set(keel_image_source "${PROJECT_BINARY_DIR}/child_image.c")
set(keel_image "${PROJECT_BINARY_DIR}/child_image")
configure_file(cmake/child_image.c.in "${keel_image_source}" @ONLY)
add_custom_command(OUTPUT "${keel_image}"
  COMMAND "${CMAKE_OBJCOPY}" --strip-all $<TARGET_FILE:keel_child> "${keel_image}"
  DEPENDS keel_child
  COMMENT "Copying keel-pjrt for the static library"
  VERBATIM)
add_library(keel_child_image OBJECT "${keel_image_source}" "${keel_image}")
set_source_files_properties("${keel_image_source}" PROPERTIES OBJECT_DEPENDS "${keel_image}")
