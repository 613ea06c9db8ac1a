"""Keel runs models saved by torch.export or TorchScript, without PyTorch.

>>> model = keel.load("model.pt2")
>>> y = model(x)
"""

from keel._errors import (
    CancelledError,
    DataError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    InputError,
    OperatorError,
    OutOfMemoryError,
    UnsupportedError,
    UsageError,
)
from keel._export import convert, export
from keel._export_decoder import export_decoder
from keel._keel import version as __version__
from keel._launch import launch
from keel._lazy import device, is_available, sync
from keel._method import Method
from keel._metrics import metrics, report
from keel._model import Model, backends, load
from keel._runner import Runner
from keel._signature import Port

__all__ = [
    "CancelledError",
    "DataError",
    "DeviceError",
    "Error",
    "FileError",
    "FormatError",
    "InputError",
    "Method",
    "Model",
    "OperatorError",
    "OutOfMemoryError",
    "Port",
    "Runner",
    "UnsupportedError",
    "UsageError",
    "__version__",
    "backends",
    "convert",
    "device",
    "export",
    "export_decoder",
    "is_available",
    "launch",
    "load",
    "metrics",
    "report",
    "sync",
]

# Tracebacks and pickles then show the public name, and not the private module's.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
