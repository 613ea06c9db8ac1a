# The kernels are unrolled and vectorised by hand, so -O3 would add only size.
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE_INIT "${CMAKE_C_FLAGS_RELEASE_INIT}")
