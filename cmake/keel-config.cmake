# find_package(keel) gives keel::keel, the shared library, and keel::keel_static.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/keel-deflate.cmake") # which only keel::keel_static needs
include("${CMAKE_CURRENT_LIST_DIR}/keel-targets.cmake")
