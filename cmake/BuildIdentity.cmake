# A script that writes the definition for src/base/build.h to OUTPUT. It digests TOOLCHAIN and the sources below ROOT.

file(GLOB_RECURSE files RELATIVE "${ROOT}" "${ROOT}/src/*.[ch]" "${ROOT}/src/*.inc" "${ROOT}/include/*.h")
list(SORT files)
set(digests "${TOOLCHAIN}")
foreach(name IN LISTS files)
  file(SHA256 "${ROOT}/${name}" digest)
  string(APPEND digests " ${name} ${digest}")
endforeach()
string(SHA256 identity "${digests}")
file(WRITE "${OUTPUT}" "#include \"base/build.h\"\n\nconst char build_identity[] = \"${identity}\";\n")
