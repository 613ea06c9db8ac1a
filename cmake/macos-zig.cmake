# A toolchain file for tools/build-macos. KEEL_MACOS_FOLDER, in the environment, is the folder that this script fills
# with tools and libraries. It is named after the processor.

set(folder "$ENV{KEEL_MACOS_FOLDER}")
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 22.1.0) # macOS 13
get_filename_component(CMAKE_SYSTEM_PROCESSOR "${folder}" NAME)
set(CMAKE_C_COMPILER "${folder}/bin/cc")
set(CMAKE_AR "${folder}/bin/ar" CACHE FILEPATH "")
set(CMAKE_RANLIB "${folder}/bin/ranlib" CACHE FILEPATH "")
# CMake chooses this name only on a Mac. Otherwise the library would be named by its path in the build folder.
set(CMAKE_INSTALL_NAME_DIR @rpath)
set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR ON)
set(CMAKE_INSTALL_NAME_TOOL false) # CMake insists on one, but no installed file needs it
set(CMAKE_PREFIX_PATH "${folder}/libraries")
set(CMAKE_FIND_ROOT_PATH "${folder}/libraries")
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
