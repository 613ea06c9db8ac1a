"""The CUDA back end with no GPU: on the stand-ins of tests/plugins/cuda, and on NVIDIA's real compilers."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

import workloads
from device_cases import cases
from programs import BUILD, ROOT, TAGGER, assert_passes_silently, run, run_python
from support import export

STAND_INS = BUILD / "stand-ins"
WHEELS = Path(sysconfig.get_path("platlib"))


def libraries_in(*folders):
    return {"LD_LIBRARY_PATH": str(STAND_INS), "KEEL_PACKAGE_PATH": os.pathsep.join(map(str, folders))}


def test_answers_on_the_stand_ins():
    tests = Path(__file__).with_name("cuda_on_stand_ins.py")
    run(sys.executable, "-m", "pytest", "-q", "--tb=short", tests, env=os.environ | libraries_in(STAND_INS))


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

# It prints how many plans cuDNN made. Planning launches nothing, and with no fallback any refusal is an error.
PLAN_FOR_REAL = """
    import ctypes, sys
    library, options = ctypes.CDLL(sys.argv[1]), (ctypes.c_int64 * 3)(24, 16 << 32)
    controls = (ctypes.c_int64 * 10).in_dll(ctypes.CDLL("libcuda.so.1"), "stand_in")
    controls[9], options[2] = int(sys.argv[2]), ctypes.addressof(device := ctypes.create_string_buffer(b"cuda"))
    library.keel_model_input_count.restype = ctypes.c_size_t
    for path in sys.argv[3:]:
        model, error, inputs = ctypes.c_void_p(), ctypes.create_string_buffer(2048), ctypes.create_string_buffer(4096)
        failed = library.keel_model_load(path.encode(), options, ctypes.byref(model), error)
        count = ctypes.c_size_t(library.keel_model_input_count(model))
        failed = failed or library.keel_model_example_inputs(model, inputs, count, error)
        failed = failed or library.keel_model_prepare(model, inputs, count, None, ctypes.c_size_t(0), error)
        assert not failed, (path, error.raw[4:].partition(bytes(1))[0])
        library.keel_model_free(model)
    print(controls[8])
"""


def plan_for_real(paths, architecture, folder):
    """With the real NVRTC, and the real cuDNN behind the stand-in's handle. Returns the number of convolution plans."""
    (folder / "nvidia/cu13/lib").mkdir(parents=True)
    for library in WHEELS.glob("nvidia/cu13/lib/libnvrtc*"):
        (folder / library.relative_to(WHEELS)).symlink_to(library)
    device = EITHER_DEVICE | DEVICES[architecture] | {"deviceVer": architecture * 10}
    real = {
        "STAND_IN_REAL_CUDNN": str(WHEELS / "nvidia/cudnn/lib/libcudnn_graph.so.9"),
        "STAND_IN_DEVICE": json.dumps(device),
    }
    environment = real | libraries_in(folder, STAND_INS)
    result = run_python(PLAN_FOR_REAL, BUILD / "libkeel.so", architecture, *paths, **environment)
    # cuDNN remarks on each function of the driver that the stand-in lacks.
    complaints = [line for line in result.stderr.splitlines() if not line.startswith("Could not load symbol")]
    assert (result.returncode, complaints) == (0, [])
    return int(result.stdout)


@pytest.mark.parametrize("architecture", DEVICES)
def test_every_kind_of_kernel_compiles(architecture, tmp_path):
    for name, (function, inputs) in cases().items():
        (tmp_path / f"{name}.pt2").write_bytes(export(function, *inputs))
    assert plan_for_real([TAGGER, *tmp_path.glob("*.pt2")], architecture, tmp_path) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("architecture", DEVICES)
def test_the_suite_compiles(architecture, tmp_path):
    paths = [workloads.pt2_of(name) for name in workloads.SUITE]
    assert plan_for_real(paths, architecture, tmp_path) > 50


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
    assert_passes_silently(code, KEEL_DEVICE="cuda:1:tf32", **libraries_in(STAND_INS))


def test_the_script_for_real_gpus_reports_a_skip_without_one():
    assert "SKIPPED" in run(
        ROOT / "tests/gpu/run", env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHON": sys.executable}
    )
