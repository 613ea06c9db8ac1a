"""Keeps code that knows nothing of the device from going wrong on it."""

import inspect
import warnings
from typing import Any

import torch

from keel._device.session import is_on_device

_PLACING_MODULES = ("transformers.trainer", "accelerate.accelerator")


def warn_if_moved_unasked() -> None:
    """Called when a parameter leaves the device. Warns if it is the Trainer or accelerate that is moving it."""
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__") not in _PLACING_MODULES:
        frame, depth = frame.f_back, depth + 1
    if frame:
        warnings.warn(
            "the model is being moved off Keel's device, and will train without it. To keep it there, set "
            'os.environ["ACCELERATE_TORCH_DEVICE"] = str(keel.device()) before you make the TrainingArguments or the '
            "Accelerator",
            stacklevel=depth,
        )


class _UnlessOnDevice:
    """A flag of a module that reads as False while the module is on the device."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: type | None = None) -> Any:
        if module is None or self._name not in module.__dict__:
            raise AttributeError(self._name)
        return module.__dict__[self._name] and not any(is_on_device(weight) for weight in module.parameters())

    def __set__(self, module: Any, value: bool) -> None:
        module.__dict__[self._name] = value


def install() -> None:
    # Given a padding mask in inference, the encoder would turn its input into a nested tensor.
    encoder: Any = torch.nn.TransformerEncoder
    encoder.use_nested_tensor = _UnlessOnDevice("use_nested_tensor")
