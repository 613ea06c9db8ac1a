# find_package(keel) gives keel::keel, the shared library, and keel::keel_static.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(ZLIB)
include("${CMAKE_CURRENT_LIST_DIR}/keel-targets.cmake")
