"""PyTorch/XLA's `core` package."""

from keel.xla.core import xla_model

__all__ = ["xla_model"]
