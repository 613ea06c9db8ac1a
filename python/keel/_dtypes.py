"""Keel's dtypes in NumPy."""

import sys
from typing import Any

import numpy as np

# NumPy has no bfloat16. Its bits travel to and from the extension in this record, which callers never see.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
BY_NAME: dict[str, np.dtype[Any]] = {name: BFLOAT16 if name == "bfloat16" else np.dtype(name) for name in _NAMES}

# Indexed by keel_dtype.
BY_NUMBER = (None, *BY_NAME.values())


def torch_default() -> int:
    """torch.get_default_dtype() as a keel_dtype, or 0 in a process that has not imported torch."""
    torch = sys.modules.get("torch")
    return _NAMES.index(str(torch.get_default_dtype()).removeprefix("torch.")) + 1 if torch else 0
