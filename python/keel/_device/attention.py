"""scaled_dot_product_attention, above autograd."""

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend

_aten = torch.ops.aten


def _may_fuse(attn_mask: Any) -> bool:
    """The fused kernel has no forward mode and no gradient for the mask, and `sdpa_kernel(MATH)` forbids it."""
    settings: Any = torch.backends.cuda
    is_allowed = settings.flash_sdp_enabled() or not settings.math_sdp_enabled()
    return is_allowed and forward_ad._current_level < 0 and not (attn_mask is not None and attn_mask.requires_grad)


def attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    """Records attention as the CPU's fused operator if the operator table accepts it, and otherwise decomposes it."""
    arguments = query, key, value, attn_mask, dropout_p, is_causal
    if _may_fuse(attn_mask) and _aten._fused_sdp_choice.default(*arguments, **options) != SDPBackend.MATH.value:
        fused = _aten._scaled_dot_product_flash_attention_for_cpu.default
        return fused(query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=options.get("scale"))[0]
    composed = torch._C.DispatchKey.CompositeImplicitAutograd
    return _aten.scaled_dot_product_attention.default._op_dk(composed, *arguments, **options)
