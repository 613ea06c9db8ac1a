"""The CUDA back end with no GPU: on the stand-ins of tests/plugins/cuda, and on NVIDIA's real compilers."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from programs import BUILD, ROOT, TAGGER, assert_passes_silently, run, run_python

STAND_INS = BUILD / "stand-ins"
WHEELS = Path(sysconfig.get_path("platlib"))


def libraries_in(*folders):
    return {"LD_LIBRARY_PATH": str(STAND_INS), "KEEL_PACKAGE_PATH": os.pathsep.join(map(str, folders))}


def run_tests(file, *arguments, **environment):
    tests = Path(__file__).with_name(file)
    run(sys.executable, "-m", "pytest", "-q", "--tb=short", tests, *arguments, env=os.environ | environment)


def test_answers_and_launches_on_the_stand_ins():
    run_tests("cuda_on_stand_ins.py", Path(__file__).with_name("cuda_launches.py"), **libraries_in(STAND_INS))


# ---- The real NVRTC and cuDNN ----

# The figures are recalled from data sheets, and only steer cuDNN's choice.
DEVICES = {
    80: {"deviceName": "A100", "multiProcessorCount": 108, "maxSharedMemoryPerBlockOptin": 163 << 10},
    90: {"deviceName": "H100", "multiProcessorCount": 132, "maxSharedMemoryPerBlockOptin": 227 << 10},
}
EITHER_DEVICE = {
    "warpSize": 32,
    "maxSharedMemoryPerBlock": 48 << 10,
    "reservedSharedMemoryPerBlock": 1024,
    "maxRegistersPerSM": 65536,
    "regsPerBlock": 65536,
    "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "totalGlobalMem": 80 << 30,
    "l2CacheSize": 40 << 20,
    "smClockRateKHz": 1_400_000,
    "memClockRateKHz": 1_600_000,
    "supportCoopLaunch": 1,
    "pciDeviceId": 0,
    "isTccDriver": 0,
    "cudaDeviceId": 0,
    "driverVer": 13000,
}


def with_real_libraries(architecture, folder):
    """The environment for the real NVRTC, and the real cuDNN behind the stand-in's handle."""
    (folder / "nvidia/cu13/lib").mkdir(parents=True)
    for library in WHEELS.glob("nvidia/cu13/lib/libnvrtc*"):
        (folder / library.relative_to(WHEELS)).symlink_to(library)
    return libraries_in(folder, STAND_INS) | {
        "STAND_IN_REAL_CUDNN": str(WHEELS / "nvidia/cudnn/lib/libcudnn_graph.so.9"),
        "STAND_IN_DEVICE": json.dumps(EITHER_DEVICE | DEVICES[architecture] | {"deviceVer": architecture * 10}),
        "STAND_IN_ARCHITECTURE": str(architecture),
    }


@pytest.mark.parametrize("architecture", [pytest.param(80, marks=pytest.mark.slow), 90])
def test_the_real_libraries_compile_and_plan_everything(architecture, tmp_path):
    run_tests("cuda_launches.py", **with_real_libraries(architecture, tmp_path))


# With no fallback, any refusal is an error. It prints the heuristic that chose each of cuDNN's engines.
PLAN_THE_SUITE = """
    import keel, stand_ins, workloads, os
    stand_ins.controls.is_dry, stand_ins.controls.architecture = True, int(os.environ["STAND_IN_ARCHITECTURE"])
    for name in workloads.SUITE:
        model = keel.load(workloads.pt2_of(name), device="cuda", fallback=False)
        with stand_ins.logged() as log:
            try:
                model(*workloads.build(name).inputs)
            except keel.DataError:
                pass
        print(*(conv.heuristic for conv in log.of("conv")))
"""


@pytest.mark.slow
@pytest.mark.parametrize("architecture", DEVICES)
def test_the_suite_compiles(architecture, tmp_path):
    folders = os.pathsep.join(map(str, [BUILD / "python", ROOT / "tests/python", ROOT / "bench"]))
    result = run_python(PLAN_THE_SUITE, PYTHONPATH=folders, **with_real_libraries(architecture, tmp_path))
    assert result.returncode == 0, result.stderr
    assert result.stdout.split().count("A") > 100 and "fallback" not in result.stdout


# ---- What is missing ----

FAILS_ALIKE = f"""
    import keel
    from concurrent.futures import ThreadPoolExecutor
    def attempt(_):
        try:
            keel.load({str(TAGGER)!r}, device="cuda")
        except keel.DeviceError as error:
            return str(error)
    with ThreadPoolExecutor(8) as pool:
        (message,) = set(pool.map(attempt, range(104)))
    assert "cuda" not in keel.backends()
    print(message)
"""


def test_a_driver_that_does_not_load(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("hides the real one, where there is one")
    assert "needs NVIDIA's driver" in assert_passes_silently(FAILS_ALIKE, LD_LIBRARY_PATH=str(tmp_path))


def test_the_stub_driver(tmp_path):
    """As the toolkit's stub does, every function returns CUDA_ERROR_STUB_LIBRARY."""
    names = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", STAND_INS / "libcuda.so.1").split()
    source = "".join(f"int {name}() {{ return 34; }}\n" for name in names if name.startswith("cu"))
    run("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1", input=source)
    assert "the toolkit's stub" in assert_passes_silently(FAILS_ALIKE, LD_LIBRARY_PATH=str(tmp_path))


def test_a_missing_part_of_cudnn(tmp_path):
    shutil.copytree(STAND_INS / "nvidia", tmp_path / "nvidia", symlinks=True)
    (tmp_path / "nvidia/cudnn/lib/libcudnn_heuristic.so.9").unlink()
    message = assert_passes_silently(FAILS_ALIKE, **libraries_in(tmp_path))
    assert "cuDNN 9 is incomplete" in message and "libcudnn_heuristic" in message


def test_use_in_a_forked_child_is_an_error():
    code = f"""
        import keel, numpy, os, pytest
        model = keel.load({str(TAGGER)!r}, device="cuda")
        model(numpy.arange(2))
        if os.fork() == 0:
            pytest.raises(keel.DeviceError, model, numpy.arange(2)).match("forked")
        else:
            assert os.wait()[1] == 0
    """
    assert_passes_silently(code, **libraries_in(STAND_INS))


def test_real_devices_names_the_gpu_whatever_its_options():
    code = 'import keel.xla; assert keel.xla.real_devices() == ["CUDA:1"]'
    # A CUDA build of PyTorch also finds the stand-in driver, and warns that it cannot use it.
    environment = {"KEEL_DEVICE": "cuda:1:tf32", "PYTHONWARNINGS": "ignore:CUDA initialization"}
    assert_passes_silently(code, **environment, **libraries_in(STAND_INS))
