"""A KV cache of fixed capacity, held in registered buffers so that it becomes the state of a runner."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer, StaticLayer

from keel._errors import UnsupportedError


class CacheOptions(NamedTuple):
    max_length: int
    dtype: torch.dtype | None  # None is that of the keys themselves


class LayerBuffers(torch.nn.Module):
    """The keys and values of one layer, each [1, heads, capacity, features]."""

    key: torch.Tensor
    value: torch.Tensor

    def __init__(self, example: DynamicLayer, capacity: int, dtype: torch.dtype | None) -> None:
        super().__init__()
        for name, like in (("key", example.keys), ("value", example.values)):
            assert like is not None
            empty = like.new_zeros(*like.shape[:2], capacity, like.shape[3], dtype=dtype)
            self.register_buffer(name, empty, persistent=False)

    def clear(self) -> None:
        self.key.zero_()
        self.value.zero_()

    def write(self, positions: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        self.key.index_copy_(2, positions, key.to(self.key.dtype))
        self.value.index_copy_(2, positions, value.to(self.value.dtype))


def buffers_like(example: object, capacity: int, dtype: torch.dtype | None, model_name: str) -> torch.nn.ModuleList:
    """`example` is the cache that the model made for itself in an ordinary call."""
    layers = getattr(example, "layers", None)
    if not layers:
        raise UnsupportedError(f"{model_name} returns no cache of keys and values, so it cannot decode step by step")
    for layer in layers:
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer):
            raise UnsupportedError(
                f"{model_name} keeps a {type(layer).__name__} in its cache, and keel.export_decoder handles only the "
                "keys and values of attention"
            )
    # A configuration may give the decoder the encoder's number of layers, which leaves some unused.
    return torch.nn.ModuleList(LayerBuffers(layer, capacity, dtype) for layer in layers if layer.is_initialized)


class _Layer(StaticLayer):  # type: ignore[misc]
    """Slot i holds position i, even under a sliding window: the model's own mask then hides what has slid out."""

    def __init__(
        self, buffers: LayerBuffers, positions: torch.Tensor, start: torch.Tensor, live: torch.Tensor | None
    ) -> None:
        super().__init__(buffers.key.shape[2])
        self._buffers, self._positions, self._live = buffers, positions, live
        self.keys, self.values, self.cumulative_length, self.is_initialized = buffers.key, buffers.value, start, True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self._buffers.write(self._positions, key_states, value_states)
        return self._read(self._buffers.key, key_states.dtype), self._read(self._buffers.value, value_states.dtype)

    def _read(self, slots: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return (slots if self._live is None else torch.where(self._live[:, None], slots, 0)).to(dtype)


def cache_over(buffers: Iterable[Any], positions: torch.Tensor, live: torch.Tensor | None = None) -> Cache:
    """Makes the cache for one call, whose tokens go to `positions`. Slots that are not `live` read as zero."""
    start = positions[0]
    return Cache(layers=[_Layer(each, positions, start, live) for each in buffers])
