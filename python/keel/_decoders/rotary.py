"""Rotary embeddings whose frequencies change once a sequence passes a length, by a branch that cannot be traced."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from keel._errors import UnsupportedError
from keel._exporting.modules import overriding


def _steady_type(rotary: Any, rope_type: str, parameters: dict[str, Any], max_length: int) -> str:
    if rope_type == "longrope":
        limit = parameters["original_max_position_embeddings"]
    elif "dynamic" in rope_type:
        limit = rotary.original_max_seq_len
    else:
        return rope_type
    if max_length > limit:
        raise UnsupportedError(
            f"this model's {rope_type!r} rotary embedding changes its frequencies after {limit} tokens, which would "
            f"outdate the cache. Give a max_length of at most {limit}"
        )
    return "default"


@contextmanager
def steady_frequencies(model: torch.nn.Module, max_length: int) -> Iterator[None]:
    """Disables that branch. The model must have just run on a short sequence, which restores its frequencies."""
    rotary: Any
    with ExitStack() as stack:
        for rotary in model.modules():
            if not hasattr(rotary, "rope_type") or not hasattr(rotary, "original_max_seq_len"):
                continue
            types, parameters = rotary.rope_type, rotary.config.rope_parameters
            if isinstance(types, str):
                steady: object = _steady_type(rotary, types, parameters, max_length)
            else:
                steady = {layer: _steady_type(rotary, types[layer], parameters[layer], max_length) for layer in types}
            stack.enter_context(overriding(rotary, {"rope_type": steady}))
        yield
