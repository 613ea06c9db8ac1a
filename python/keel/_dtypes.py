"""Keel's dtypes, from the library's table."""

import sys

from keel import _keel, _numpy_dtypes

NUMBERS = {name: number for number, name, _ in _keel.dtypes()}
BY_NAME = {name: _numpy_dtypes.named(name) for name in NUMBERS}


def torch_default() -> int:
    """torch.get_default_dtype() as a keel_dtype, or 0 in a process that has not imported torch."""
    torch = sys.modules.get("torch")
    return NUMBERS[str(torch.get_default_dtype()).removeprefix("torch.")] if torch else 0
