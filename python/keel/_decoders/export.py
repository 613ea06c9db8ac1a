"""Tracing a transformers model with its cache, and checking the file against the model as it runs without one."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from transformers import PreTrainedModel

from keel._decoders.cache import CacheOptions
from keel._decoders.rotary import steady_frequencies
from keel._decoders.wrappers import Decoder, Decoding, EncoderDecoder
from keel._errors import Error, UnsupportedError, UsageError
from keel._exporting import eager, serialize
from keel._exporting.example import Example
from keel._exporting.joining import JoinedArchive
from keel._exporting.modules import overriding
from keel._exporting.save import drafting
from keel._exporting.settings import Settings
from keel._exporting.verify import HALF_TOLERANCES, QUANTIZED_TOLERANCE, TOLERANCE, Verifier, first_line, relative_error
from keel._model import load

# The tokens that each call is given when the file is checked: a prompt, one step, and more of a prompt.
_CHECKED_CALLS = (3, 1, 2)

_SEE_REFUSED = "The manual's page on decoders lists the models that do not work with a cache of fixed size, and why"


def require_length(name: str, length: object) -> None:
    if not isinstance(length, int) or length < 2:
        raise UsageError(f"{name} must be an integer of at least 2, but is {length!r}")


def require_cache_dtype(dtype: object) -> None:
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise UsageError(f"cache_dtype must be torch.float32, torch.float16 or torch.bfloat16, but is {dtype!r}")


def require_generator(model: object) -> None:
    if not isinstance(model, PreTrainedModel):
        raise TypeError(f"keel.export_decoder takes a transformers model, but got a {type(model).__name__}")
    if not model.can_generate():
        raise UsageError(
            f"{type(model).__name__} cannot generate. Load the model with its head, as AutoModelForCausalLM and "
            "AutoModelForSeq2SeqLM do"
        )
    if model.device.type != "cpu":
        raise UsageError(f"the model must be on the CPU, but is on {model.device}")


def _some_tokens(model: Any, count: int) -> torch.Tensor:
    """Picks tokens away from the ends of the vocabulary, where padding and other special tokens lie."""
    size = model.config.get_text_config(decoder=True).vocab_size
    return torch.randint(size // 4, size // 2 + 1, (1, count), generator=torch.Generator().manual_seed(0))


def _trace(module: Decoding, method: str, inputs: dict[str, torch.Tensor], sizes: list[Any]) -> ExportedProgram:
    """Traces the module. The file's inputs get the names in `inputs`."""
    function = getattr(module, method)

    def forward(*args: torch.Tensor) -> Any:
        return function(*args)

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in inputs]
    vars(forward)["__signature__"] = inspect.Signature(parameters)
    example = tuple(tensor.clone() for tensor in inputs.values())
    try:
        with overriding(module, {"forward": forward}):
            # A condition on the sizes that always holds, but that PyTorch cannot prove, is then checked by each plan.
            return torch.export.export(
                module,
                example,
                dynamic_shapes=tuple(sizes),
                strict=False,
                prefer_deferred_runtime_asserts_over_guards=True,
            )
    except Exception as failure:
        name = type(module.model).__name__
        raise UnsupportedError(
            f"{name} cannot be traced with a cache of fixed size: {first_line(failure)}. {_SEE_REFUSED}"
        ) from failure


def _trace_step(module: Decoding, method: str, tokens: torch.Tensor) -> ExportedProgram:
    count = Dim("tokens", min=1, max=module.max_length)
    inputs = {"input_ids": tokens[:, :2], "cache_position": torch.arange(2)}
    with steady_frequencies(module.model, module.max_length):
        program = _trace(module, method, inputs, [{1: count}, {0: count}])
    # Keel lays weights out for the stored example, and most calls bring one token.
    program.example_inputs = ((tokens[:, :1].clone(), torch.arange(1)), {})
    return program


def _save_with_outputs(module: Decoding, method: str, program: ExportedProgram, path: Path) -> None:
    with overriding(module, {"forward": getattr(module, method)}):
        stored = Verifier(module, Example.of(*program.example_inputs), Settings()).extra_files()
    serialize.save(program, path, stored)


def _verify(step: Callable[..., Any], tokens: torch.Tensor, logits: torch.Tensor, tolerance: float) -> None:
    """Checks the file against `logits`, which the model itself gave for all the tokens."""
    start = 0
    for count in _CHECKED_CALLS:
        end = min(start + count, tokens.shape[1])
        if end == start:
            return
        error = relative_error(step(tokens[:, start:end], torch.arange(start, end)), logits[:, end - 1 : end])
        if error > tolerance:
            raise Error(
                f"the exported decoder's logits at position {end - 1} differ from the model's by {error:.2g} of their "
                f"largest value, where {tolerance:.2g} is allowed. {_SEE_REFUSED}"
            )
        start = end


def _tolerance(model: Any, cache: CacheOptions, given: float | None) -> float:
    usual = max(HALF_TOLERANCES.get(dtype, TOLERANCE) for dtype in (model.dtype, cache.dtype or model.dtype))
    if any(type(weight).__module__.startswith("torchao") for weight in model.parameters()):
        usual = QUANTIZED_TOLERANCE
    return usual if given is None else given


def export_decoder(model: Any, path: Path, cache: CacheOptions, tolerance: float | None) -> None:
    tokens = _some_tokens(model, min(sum(_CHECKED_CALLS), cache.max_length))
    with eager.borrowed(model), torch.no_grad(), drafting(path) as draft:
        module = Decoder(model, tokens, cache)
        _save_with_outputs(module, "forward", _trace_step(module, "forward", tokens), draft)
        logits = model(input_ids=tokens, use_cache=False).logits
        _verify(load(draft).runner(), tokens, logits, _tolerance(model, cache, tolerance))


def _usual_source(model: Any, length: int) -> torch.Tensor:
    config, name = model.get_encoder().config, model.main_input_name
    if name == "input_ids":
        return _some_tokens(model, length).remainder(config.vocab_size)
    generator = torch.Generator().manual_seed(0)
    if config.model_type == "whisper":
        return torch.rand(1, config.num_mel_bins, 2 * config.max_source_positions, generator=generator).to(model.dtype)
    raise UsageError(f"give `source`: an example of the {name} that {type(model).__name__} encodes")


def export_encoder_decoder(
    model: Any,
    path: Path,
    cache: CacheOptions,
    tolerance: float | None,
    *,
    source: torch.Tensor | None,
    max_source_length: int | None,
    preprocess: torch.nn.Module | None,
) -> None:
    name = next(iter(inspect.signature(preprocess.forward).parameters)) if preprocess else model.main_input_name
    is_text = model.main_input_name == "input_ids" and not preprocess
    if max_source_length is not None and not is_text:
        raise UsageError(f"max_source_length counts input_ids, but this encoder takes {name}")
    capacity = (max_source_length or cache.max_length) if is_text else None
    if source is None:
        if preprocess:
            raise UsageError("with `preprocess`, give `source`: an example of its input")
        source = _usual_source(model, min(capacity or 0, 5))
    if source.dim() < 2 or source.shape[0] != 1:
        raise UsageError(f"`source` must be a batch of one, but has shape {list(source.shape)}")
    free = range(1, source.dim()) if preprocess else ()
    sizes = {1: Dim("source", min=1, max=capacity)} if is_text else dict.fromkeys(free, Dim.AUTO)

    preprocess = preprocess or torch.nn.Identity()
    tokens = _some_tokens(model, min(sum(_CHECKED_CALLS), cache.max_length))
    with eager.borrowed(model), eager.borrowed(preprocess), torch.no_grad(), drafting(path) as draft:
        module = EncoderDecoder(model, tokens, cache, source, capacity, preprocess)
        encode, decode = _trace(module, "encode", {name: source}, [sizes]), _trace_step(module, "decode", tokens)
        part = draft.with_name(f"part-{draft.name}")
        with JoinedArchive(draft, {}) as archive:
            _save_with_outputs(module, "encode", encode, part)
            archive.add("encode", part, encode)
            serialize.save(decode, part)
            archive.add("decode", part, decode)

        runner = load(draft).runner()
        runner.methods["encode"](source)
        logits = model(**{model.main_input_name: preprocess(source)}, decoder_input_ids=tokens, use_cache=False).logits
        _verify(runner.methods["decode"], tokens, logits, _tolerance(model, cache, tolerance))
