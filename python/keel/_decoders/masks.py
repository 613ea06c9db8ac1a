"""Masks that hide a slot of the cache whatever it holds."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def _attend(*args: Any, attn_mask: torch.Tensor | None = None, **options: Any) -> torch.Tensor:
    given: tuple[Any, ...] = args if len(args) > 3 else (*args, attn_mask)
    query, key, value, mask, *rest = given
    if mask is not None and mask.is_floating_point():
        mask = mask.masked_fill(mask <= torch.finfo(mask.dtype).min / 2, -torch.inf)
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, *rest, **options)


class InfiniteMasks(TorchFunctionMode):
    """Replaces the lowest finite number in an attention mask with -inf.

    Models with a position bias mask keys with that number, so a stale NaN in the cache would reach the sum. Keel's
    attention does not read trailing keys whose bias is -inf.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_attention = func is torch.nn.functional.scaled_dot_product_attention and len(args) >= 3
        return (_attend if is_attention else func)(*args, **(kwargs or {}))
