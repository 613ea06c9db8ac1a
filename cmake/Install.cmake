# The headers, both libraries and the command, with a CMake package and a pkg-config file. All can be moved afterwards.

include(CMakePackageConfigHelpers)
set(keel_package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/keel")

install(FILES include/keel.h include/keel.hpp TYPE INCLUDE)
install(TARGETS keel_shared keel_static EXPORT keel-targets)
if(SKBUILD)
  install(TARGETS keel RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}")
else()
  install(TARGETS keel)
endif()
if(KEEL_LICENSES)
  install(DIRECTORY "${KEEL_LICENSES}/" DESTINATION licenses)
endif()

install(EXPORT keel-targets NAMESPACE keel:: DESTINATION "${keel_package_dir}")
write_basic_package_version_file(keel-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/keel-config.cmake cmake/keel-deflate.cmake "${PROJECT_BINARY_DIR}/keel-config-version.cmake"
  DESTINATION "${keel_package_dir}")

file(RELATIVE_PATH keel_lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/keel.pc.in keel.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/keel.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
