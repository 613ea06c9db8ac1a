"""keel.hpp, as it is installed."""

from programs import ROOT, run

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wold-style-cast", "-pedantic", "-Werror"]


def test_the_header_works_and_leaks_nothing(prefix, tmp_path):
    """The sanitizer replaces malloc, so it sees the library's memory too."""
    (library,) = prefix.glob("**/libkeel.so")
    flags = ["-std=c++17", *WARNINGS, "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    keel = [f"-I{prefix}/include", library, f"-Wl,-rpath,{library.parent}"]
    run("c++", *flags, ROOT / "tests/cpp/test_header.cpp", *keel, "-o", tmp_path / "test")
    run(tmp_path / "test", cwd=ROOT / "tests/fixtures")
