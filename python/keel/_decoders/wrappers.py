"""The modules that are exported: a transformers model together with its cache."""

import inspect
from typing import Any

import torch
from transformers.cache_utils import Cache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from keel._decoders.cache import CacheOptions, buffers_like, cache_over
from keel._decoders.masks import InfiniteMasks
from keel._decoders.positions import first_position


def _accepted(model: torch.nn.Module, **arguments: object) -> dict[str, object]:
    parameters = inspect.signature(model.forward).parameters
    return {name: value for name, value in arguments.items() if name in parameters}


class Decoding(torch.nn.Module):
    """A model with its cache. `length` counts the positions that the cache holds."""

    length: torch.Tensor

    def __init__(self, model: Any, example_cache: object, options: CacheOptions) -> None:
        super().__init__()
        self.model, self.max_length = model, options.max_length
        self.cache = buffers_like(example_cache, options.max_length, options.dtype, type(model).__name__)
        self.register_buffer("length", torch.zeros((), dtype=torch.int64), persistent=False)

    def _advance(self, positions: torch.Tensor) -> Cache:
        """A call may go back to any earlier position, which forgets the later ones, but it may leave no gap."""
        start, count = positions[0], positions.shape[0]
        torch._assert_async(
            positions[-1] < self.max_length,
            f"cache_position must be below {self.max_length}, the max_length of this export",
        )
        torch._assert_async(
            ((positions == start + torch.arange(count)) & (start >= 0) & (start <= self.length)).all(),
            "cache_position must count up by one, from 0 or from a position that earlier calls have reached",
        )
        self.length.copy_(start + count)
        if self.model.config.get_text_config(decoder=True)._attn_implementation == "sdpa":
            return cache_over(self.cache, positions)
        # Attention that is written out in steps multiplies the masked slots too, and they may hold a stale NaN.
        return cache_over(self.cache, positions, live=torch.arange(self.max_length) < start + count)

    def _last_logits(self, **arguments: object) -> torch.Tensor:
        with InfiniteMasks():
            logits: torch.Tensor = self.model(use_cache=True, **arguments).logits
        return logits[:, -1:]

    def _whole_cache(self) -> torch.Tensor:
        """A padding mask that hides nothing. Otherwise some models make one whose size depends on data."""
        return torch.ones(1, self.max_length, dtype=torch.int64)


class Decoder(Decoding):
    def __init__(self, model: Any, tokens: torch.Tensor, options: CacheOptions) -> None:
        super().__init__(model, getattr(model(input_ids=tokens, use_cache=True), "past_key_values", None), options)

    def forward(self, input_ids: torch.Tensor, cache_position: torch.Tensor) -> torch.Tensor:
        cache = self._advance(cache_position)
        optional = _accepted(self.model, attention_mask=self._whole_cache(), logits_to_keep=1)
        if first_position(self.model) == 0:  # Any other model numbers its tokens itself, from the cache's length.
            optional |= _accepted(self.model, position_ids=cache_position[None])
        return self._last_logits(input_ids=input_ids, past_key_values=cache, **optional)


class EncoderDecoder(Decoding):
    """encode() projects the keys and values of every layer's cross-attention, and decode() only reads them."""

    source_length: torch.Tensor

    def __init__(
        self,
        model: Any,
        tokens: torch.Tensor,
        options: CacheOptions,
        source: torch.Tensor,
        max_source_length: int | None,
        preprocess: torch.nn.Module,
    ) -> None:
        """Without `max_source_length`, the encoder's output always has the length that `source` gives it."""
        encoded = model.get_encoder()(preprocess(source))
        result = model(encoder_outputs=encoded, decoder_input_ids=tokens, use_cache=True)
        example = getattr(result, "past_key_values", None)
        super().__init__(model, getattr(example, "self_attention_cache", None), options)
        self.preprocess, self._is_padded = preprocess, max_source_length is not None
        self._encoded_shape = (1, max_source_length or encoded[0].shape[1], encoded[0].shape[2])
        self._encoded_dtype = encoded[0].dtype
        self.cross_cache = buffers_like(
            getattr(example, "cross_attention_cache", None), self._encoded_shape[1], None, type(model).__name__
        )
        self.register_buffer("source_length", torch.zeros((), dtype=torch.int64), persistent=False)

    def encode(self, source: torch.Tensor) -> torch.Tensor:
        encoded = self.model.get_encoder()(self.preprocess(source))
        # Only the decoder's layers know how they project. All else that this step computes is dead code.
        token = torch.zeros(1, 1, dtype=torch.int64)
        projected = self.model(encoder_outputs=encoded, decoder_input_ids=token, use_cache=True).past_key_values
        hidden: torch.Tensor = encoded[0]
        positions = torch.arange(hidden.shape[1])
        buffers: Any
        for buffers, layer in zip(self.cross_cache, projected.cross_attention_cache.layers, strict=False):
            if self._is_padded:
                buffers.clear()  # A longer source may have left a NaN in the padding.
            buffers.write(positions, layer.keys, layer.values)
        self.source_length.fill_(hidden.shape[1])
        self.length.zero_()
        return hidden

    def decode(self, input_ids: torch.Tensor, cache_position: torch.Tensor) -> torch.Tensor:
        torch._assert_async(self.source_length > 0, "encode must be called before decode, on the same runner")
        cache = EncoderDecoderCache(self._advance(cache_position), Cache(layers=[]))
        cache.cross_attention_cache = cache_over(self.cross_cache, cache_position)
        cache.is_updated = dict.fromkeys(range(len(self.cross_cache)), True)
        optional = _accepted(self.model, decoder_attention_mask=self._whole_cache())
        if self._is_padded:
            optional["attention_mask"] = (torch.arange(self._encoded_shape[1]) < self.source_length)[None]
        # The layers take only the shape of this, since they find their keys and values in the cache.
        encoded: Any = torch.zeros(self._encoded_shape, dtype=self._encoded_dtype)
        return self._last_logits(
            encoder_outputs=BaseModelOutput(last_hidden_state=encoded),
            decoder_input_ids=input_ids,
            past_key_values=cache,
            **optional,
        )
