"""Keel's dtypes in NumPy. The extension imports this while it loads."""

from typing import Any

import numpy as np

# NumPy has no bfloat16. Its bits travel to and from the extension in this record, which callers never see.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])


def named(name: str) -> np.dtype[Any]:
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def by_number(rows: list[tuple[int, str, int]]) -> tuple[np.dtype[Any] | None, ...]:
    """Turns the rows of `_keel.dtypes()` into NumPy dtypes, indexed by keel_dtype."""
    return (None, *(named(name) for _, name, _ in rows))
