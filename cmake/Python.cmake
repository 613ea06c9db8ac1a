# The Python package. It is assembled in <build>/python for the tests, and installed into the wheel under
# scikit-build-core. The extension uses the stable ABI, so one build serves Python 3.11 and all later versions.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(keel_package "${PROJECT_BINARY_DIR}/python/keel")
add_custom_target(keel_python ALL)

keel_glob(keel_extension_sources python/extension/*.c)
add_library(keel_extension MODULE ${keel_extension_sources})
target_compile_definitions(keel_extension PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(keel_extension PRIVATE keel_core Python::Module)
set_target_properties(keel_extension PROPERTIES
  PREFIX "" OUTPUT_NAME _keel SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY "${keel_package}")
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  # Otherwise a libkeel.so in the same process could stand in for the extension's own copy.
  target_link_options(keel_extension PRIVATE LINKER:--exclude-libs,ALL)
endif()
add_dependencies(keel_python keel_extension)

if(SKBUILD)
  install(TARGETS keel_extension LIBRARY DESTINATION .)
  return()
endif()

# Links, so that an edit to a Python file needs no build.
keel_glob(keel_python_files python/keel/*.py python/keel/*.pyi python/keel/py.typed)
foreach(file IN LISTS keel_python_files)
  file(RELATIVE_PATH name "${PROJECT_SOURCE_DIR}/python/keel" "${file}")
  get_filename_component(folder "${keel_package}/${name}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  file(CREATE_LINK "${file}" "${keel_package}/${name}" SYMBOLIC COPY_ON_ERROR)
endforeach()

# What pip would install for pyproject.toml's entry point.
file(WRITE "${keel_package}_runtime.dist-info/METADATA" "Name: keel-runtime\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${keel_package}_runtime.dist-info/entry_points.txt" "[torch_dynamo_backends]\nkeel = keel._compile:backend\n")

# The command, where the tests look for it.
add_custom_command(TARGET keel POST_BUILD
  COMMAND "${CMAKE_COMMAND}" -E copy $<TARGET_FILE:keel> "${keel_package}/" VERBATIM)
add_dependencies(keel_python keel)
