# Defines keel::deflate if libdeflate is there. Its own CMake package is newer than many systems' copies.

find_library(DEFLATE_LIBRARY deflate)
if(DEFLATE_LIBRARY AND NOT TARGET keel::deflate)
  add_library(keel::deflate UNKNOWN IMPORTED GLOBAL)
  set_target_properties(keel::deflate PROPERTIES IMPORTED_LOCATION "${DEFLATE_LIBRARY}")
endif()
