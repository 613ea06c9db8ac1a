"""Keel as a user installs it: with CMake, and with pip."""

import os
import re
import shutil
import sys

import numpy as np
import pytest
import torch

import serving
import support
from pjrt_wrapper import REAL_PLUGIN
from programs import BUILD, DIGITS, ROOT, run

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


# ---- pip ----

RESNET = ROOT / "tests/fixtures/script/resnet.pt"

RUN_MODEL = """
import sys, numpy, keel
model = keel.load(sys.argv[1], quantize=sys.argv[2] or None)
numpy.save("y.npy", model(numpy.load("x.npy")))
"""


def built_wheel():
    (wheel,) = ROOT.glob("dist/*-cp311-abi3-manylinux_2_28_x86_64.whl")
    return wheel


def requirement_for(source, folder):
    if source == "sdist":
        run(sys.executable, "-c", f"import scikit_build_core.build as b; b.build_sdist({str(folder)!r})", cwd=ROOT)
        (archive,) = folder.glob("*.tar.gz")
        return archive
    return built_wheel() if source == "wheel" else f"git+{ROOT.as_uri()}" if source == "git" else ROOT


def assert_runs_each_kind_of_model(scripts, clean):
    folder = clean["cwd"]

    def answer(path, x, quantize=""):
        np.save(folder / "x.npy", x.numpy())
        run(scripts / "python", "-c", RUN_MODEL, path, quantize, **clean)
        return torch.from_numpy(np.load(folder / "y.npy"))

    digits, image, rows = torch.rand(3, 1, 8, 8), torch.randn(1, 3, 32, 32), torch.randn(4, 128)
    scores = torch.export.load(DIGITS).module()(digits).detach()
    torch.testing.assert_close(answer(DIGITS, digits), scores, rtol=0, atol=1e-4)
    torch.testing.assert_close(answer(RESNET, image), torch.jit.load(RESNET)(image))

    # Rounding to 8 bits must show, and must stay small.
    layer = torch.nn.Linear(128, 128)
    (folder / "linear.pt2").write_bytes(support.export(layer, rows))
    assert 1e-4 < (answer("linear.pt2", rows, "int8") - layer(rows)).norm() / layer(rows).norm() < 2e-2

    with serving.serve(scripts / "keel", DIGITS, **clean) as server:
        (served,) = serving.outputs_of(server.infer("digits", images=digits.numpy())).values()
    np.testing.assert_allclose(served, scores, atol=1e-4)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("checkout", marks=pytest.mark.slow),
        pytest.param("sdist", marks=pytest.mark.slow),
        pytest.param("git", marks=pytest.mark.packaged),
        pytest.param("wheel", marks=pytest.mark.packaged),
    ],
)
def test_pip_installs_into_a_new_environment(source, host):
    inherited = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "KEEL_PACKAGE_PATH")}
    clean = {"cwd": host, "env": inherited}
    run(sys.executable, "-m", "venv", "environment", **clean)
    scripts = host / "environment/bin"
    run(scripts / "pip", "install", requirement_for(source, host), **clean)
    installed = {line.split("==")[0] for line in run(scripts / "pip", "list", "--format=freeze", **clean).split()}
    assert installed - {"pip", "setuptools"} == {"keel-runtime", "numpy"}
    assert "float32" in run(scripts / "keel", "run", DIGITS, **clean)
    assert_runs_each_kind_of_model(scripts, clean)

    device = f"pjrt:{REAL_PLUGIN}"
    assert "float32" in run(scripts / "keel", "run", DIGITS, "--device", device, **clean)
    run(scripts / "python", "-c", f"import keel; keel.load({str(DIGITS)!r}, device={device!r})", **clean)

    (package,) = host.glob("environment/lib/*/site-packages/keel")
    assert (package / "include/keel.hpp").exists()
    assert_cmake_builds(host, package)
    assert_pkg_config_builds(host, package)


@pytest.mark.packaged
def test_the_wheel_needs_only_glibc_2_28(tmp_path):
    shutil.unpack_archive(built_wheel(), tmp_path, "zip")
    (command,) = tmp_path.glob("*.data/scripts/keel")
    for path in [
        command,
        *(tmp_path / "keel" / name for name in ("_keel.abi3.so", "lib/libkeel.so", "libexec/keel-pjrt")),
    ]:
        dynamic = run("readelf", "--dynamic", path)
        assert set(re.findall(r"\(NEEDED\).*\[(\w+)", dynamic)) <= {"libc", "libdl", "libm", "libpthread", "ld"}
        assert not re.search(r"RPATH|RUNPATH", dynamic)

    glibc = BUILD.with_name(f"{BUILD.name}-wheel") / "toolchain/x86_64-conda-linux-gnu/sysroot/lib64"
    assert "float32" in run(glibc / "ld-2.28.so", "--library-path", glibc, command, "run", DIGITS)
