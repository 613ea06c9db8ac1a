"""The stand-ins of tests/plugins/cuda, for a process that has them as NVIDIA's libraries."""

import contextlib
import ctypes
import json
import os
import tempfile
from types import SimpleNamespace

import torch

NUMBERS = """calls_until_failure live_objects handles_made kernel_launches graph_launches bytes_copied
    default_stream_waits tf32_choices captures architecture driver_version"""
FLAGS = """is_refused_by_cudnn refuses_fusion relu_loses_nan blind_rows_are_nan another_is_capturing is_dry
    refuses_halves"""


class Controls(ctypes.Structure):
    """As in tests/c/support/cuda_controls.h."""

    _fields_ = [(name, ctypes.c_int64) for name in NUMBERS.split()] + [(name, ctypes.c_bool) for name in FLAGS.split()]


controls = Controls.in_dll(ctypes.CDLL("libcuda.so.1"), "stand_in")


@contextlib.contextmanager
def set_to(**values):
    before = {name: getattr(controls, name) for name in values}
    for name, value in values.items():
        setattr(controls, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(controls, name, value)


class Log(list):
    def of(self, *calls):
        return [entry for entry in self if entry.call in calls]

    @property
    def launches(self):
        return self.of("kernel", "graph", "matmul", "conv", "attention")


@contextlib.contextmanager
def logged():
    """Gives a list that afterwards has what reached the driver and the libraries."""
    log = Log()
    with tempfile.NamedTemporaryFile("r") as file:
        os.environ["STAND_IN_LOG"] = file.name
        try:
            yield log
        finally:
            del os.environ["STAND_IN_LOG"]
        log.extend(SimpleNamespace(**json.loads(line)) for line in file)


# ---- Memory. The stand-ins mark that of GPU 0 with a bit of its address. ----

GPU_BIT = 1 << 48
CPU, CUDA = 1, 2
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _moved(capsule, device_type, is_versioned=False):
    start = _pointer_of(capsule, b"dltensor_versioned") + 32 if is_versioned else _pointer_of(capsule, b"dltensor")
    fields = (ctypes.c_uint64 * 2).from_address(start)
    fields[0] ^= GPU_BIT
    fields[1] = device_type
    return capsule


class OnGpu:
    """A tensor's memory as an array of some other library, which has only DLPack to offer."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return _moved(self.tensor.__dlpack__(max_version=max_version), CUDA, max_version is not None)


def on_host(array):
    """The memory of any array on the stand-ins' GPU, as a tensor."""
    assert array.__dlpack_device__() == (CUDA, 0)
    return torch.from_dlpack(_moved(array.__dlpack__(), CPU))
