"""The built libraries: what they export and import, and using them once installed."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import keel

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("KEEL_BUILD_DIR") or Path(keel.__file__).parents[2])

ENDS_THE_PROCESS = r"abort|_?exit|_Exit|quick_exit|assert_fail|raise|kill|pthread_kill|atexit|cxa_atexit"
TAKES_SIGNALS = r"signal|sigaction|sysv_signal|bsd_signal"
PRINTS = r"v?[fd]?printf|f?puts|f?putc|putchar|fwrite|perror|stdout|stderr"
SHARES_STATE = r"setlocale|uselocale|setenv|putenv|s?rand|strtok|tls_get_addr|pthread_key_create"
FORBIDDEN_IMPORT = re.compile(rf"(__)?({ENDS_THE_PROCESS}|{TAKES_SIGNALS}|{PRINTS}|{SHARES_STATE})(_chk)?")

# The host has a function with the name of one of Keel's own.
HOST = """
#include <keel.h>

int error_set(void) { return 0; }

int main(void) {
    keel_model *model;
    keel_error error;
    return keel_model_load_memory("not a model", 11, NULL, &model, &error) == KEEL_ERROR_FORMAT ? error_set() : 1;
}
"""

HOST_PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(host C)
find_package(keel REQUIRED)
foreach(library keel keel_static)
  add_executable(with_${library} host.c)
  target_link_libraries(with_${library} keel::${library})
endforeach()
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def symbols(path, *options):
    lines = run("nm", "--format=posix", *options, path).splitlines()
    return {line.split()[0].split("@")[0] for line in lines if not line.endswith(":")}


@pytest.mark.parametrize(("library", "scope"), [("libkeel.so", "--dynamic"), ("libkeel.a", "--extern-only")])
def test_the_exports_are_the_functions_of_the_header(library, scope):
    declared = set(re.findall(r"^KEEL_API [^(]*?(\w+)\(", (ROOT / "include/keel.h").read_text(), re.MULTILINE))
    assert all(name.startswith("keel_") for name in declared)
    assert symbols(BUILD / library, scope, "--defined-only") == declared


def test_the_python_extension_exports_only_its_entry_point():
    assert symbols(BUILD / "python/keel/_keel.abi3.so", "--dynamic", "--defined-only") == {"PyInit__keel"}


def test_nothing_is_imported_that_could_disturb_the_host():
    imports = symbols(BUILD / "libkeel.so", "--dynamic", "--undefined-only")
    assert "pthread_create" in imports
    assert not set(filter(FORBIDDEN_IMPORT.fullmatch, imports))


def test_there_is_no_thread_local_storage_and_no_code_runs_at_load_or_exit():
    sections = set(re.findall(r"\] (\.\w+)", run("readelf", "--sections", "--wide", BUILD / "libkeel.a")))
    assert ".text" in sections
    assert not sections & {".tdata", ".tbss", ".init_array", ".fini_array", ".ctors", ".dtors"}


def test_only_the_c_library_and_zlib_are_needed():
    needed = set(re.findall(r"\(NEEDED\).*\[(\w+)", run("readelf", "--dynamic", BUILD / "libkeel.so")))
    assert {"libc", "libz"} <= needed <= {"libc", "libdl", "libm", "libpthread", "libz", "ld"}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "before")
    return (folder / "before").rename(folder / "after")


def test_cmake_finds_the_installed_libraries(prefix, tmp_path):
    (tmp_path / "host.c").write_text(HOST)
    (tmp_path / "CMakeLists.txt").write_text(HOST_PROJECT)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    run(tmp_path / "build/with_keel")
    run(tmp_path / "build/with_keel_static")


def test_pkg_config_finds_the_installed_library(prefix, tmp_path):
    (tmp_path / "host.c").write_text(HOST)
    (package,) = prefix.glob("**/pkgconfig/keel.pc")
    flags = run("pkg-config", "--cflags", "--libs", package).split()
    run("cc", "host.c", *flags, f"-Wl,-rpath,{package.parents[1]}", "-o", "host", cwd=tmp_path)
    run(tmp_path / "host")
