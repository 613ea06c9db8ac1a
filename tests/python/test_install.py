"""Keel as a user installs it: with CMake, and with pip."""

import os
import shutil
import sys
import zipfile

import pytest

from pjrt_wrapper import REAL_PLUGIN
from programs import DIGITS, ROOT, run

# The host has a function with the name of one of Keel's own.
CLASHING = "int error_set(void) { return 0; }\n"

PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(host C CXX)
find_package(keel 0.1 REQUIRED)
foreach(library keel keel_static)
  foreach(language c cpp)
    add_executable(${library}_${language} classify.${language} clashing.c)
    target_link_libraries(${library}_${language} keel::${library} m)
  endforeach()
endforeach()
"""


@pytest.fixture
def host(tmp_path):
    """A folder with the example as C and as C++."""
    for language in ("c", "cpp"):
        shutil.copy(ROOT / "examples/classify.c", tmp_path / f"classify.{language}")
    (tmp_path / "clashing.c").write_text(CLASHING)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    return tmp_path


def assert_classifies(program):
    shown = run(program, DIGITS)
    assert "right" in shown
    assert "wrong" not in shown


def assert_cmake_builds(host, prefix):
    run("cmake", "-S", host, "-B", host / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", host / "build")
    for name in ("keel_c", "keel_cpp", "keel_static_c", "keel_static_cpp"):
        assert_classifies(host / "build" / name)


def assert_pkg_config_builds(host, prefix):
    (package,) = prefix.glob("**/pkgconfig/keel.pc")
    flags = [*run("pkg-config", "--cflags", "--libs", package).split(), "-lm", f"-Wl,-rpath,{package.parents[1]}"]
    for compiler, source in [("cc", "classify.c"), ("c++", "classify.cpp")]:
        run(compiler, "-Wall", "-pedantic", "-Werror", source, *flags, "-o", "classify", cwd=host)
        assert_classifies(host / "classify")


def test_cmake_finds_the_installed_libraries(host, prefix):
    assert_cmake_builds(host, prefix)


def test_pkg_config_finds_the_installed_library(host, prefix):
    assert_pkg_config_builds(host, prefix)


def test_the_shared_library_is_versioned(prefix):
    (library,) = prefix.glob("**/libkeel.so")
    assert "[libkeel.so.0]" in run("readelf", "--dynamic", library)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["checkout", "git", "sdist", "wheel"])
def test_pip_installs_into_a_new_environment(source, host):
    clean = {"cwd": host, "env": {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}}
    run(sys.executable, "-m", "venv", "environment", **clean)
    scripts = host / "environment/bin"
    requirement = f"git+{ROOT.as_uri()}" if source == "git" else ROOT
    if source == "sdist":
        run(sys.executable, "-c", f"import scikit_build_core.build as b; b.build_sdist({str(host)!r})", cwd=ROOT)
        (requirement,) = host.glob("*.tar.gz")
    if source == "wheel":
        run(scripts / "pip", "wheel", "--no-deps", ROOT, **clean)
        (requirement,) = host.glob("*-abi3-*.whl")
        assert {"keel/include/keel.h", "keel/lib/libkeel.so"} <= set(zipfile.ZipFile(requirement).namelist())

    run(scripts / "pip", "install", requirement, **clean)
    installed = {line.split("==")[0] for line in run(scripts / "pip", "list", "--format=freeze", **clean).split()}
    assert installed - {"pip", "setuptools"} == {"keel-runtime", "numpy"}
    assert "float32" in run(scripts / "keel", "run", DIGITS, **clean)
    script = f"import keel, numpy; print(keel.load({str(DIGITS)!r})(numpy.ones((3, 1, 8, 8), 'f')).shape)"
    assert run(scripts / "python", "-c", script, **clean) == "(3, 10)\n"

    device = f"pjrt:{REAL_PLUGIN}"
    assert "float32" in run(scripts / "keel", "run", DIGITS, "--device", device, **clean)
    run(scripts / "python", "-c", f"import keel; keel.load({str(DIGITS)!r}, device={device!r})", **clean)

    (package,) = host.glob("environment/lib/*/site-packages/keel")
    assert_cmake_builds(host, package)
    assert_pkg_config_builds(host, package)
