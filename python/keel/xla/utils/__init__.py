"""PyTorch/XLA's `utils` package."""

from keel.xla.utils import utils

__all__ = ["utils"]
