"""Times one-token decoding against the memory's read bandwidth, and against the length of the KV cache."""

import argparse
import io
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig
from transformers.integrations.executorch import TorchExportableModuleForDecoderOnlyLM

import keel
import machine
import timing

POSITION = 32
SHORT_CACHE, LONG_CACHE = 64, 4096

# The sizes of SmolLM2-135M. Its embedding is also its last layer, so a step reads every weight.
SIZES = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "max_position_embeddings": LONG_CACHE,
    "tie_word_embeddings": True,
}


def exported(module: torch.nn.Module, slots: int) -> bytes:
    decoder = TorchExportableModuleForDecoderOnlyLM(module, batch_size=1, max_cache_len=slots)
    program = decoder.export(input_ids=torch.tensor([[1]]), cache_position=torch.tensor([0]), strict=False)
    saved = io.BytesIO()
    torch.export.save(program, saved)
    return saved.getvalue()


def step_at_position(saved: bytes, threads: int, expected: torch.Tensor) -> Callable[[], object]:
    """Decodes the tokens 0 to POSITION, checks the last logits, and returns a call that repeats the last step."""
    runner = keel.load(saved, threads=threads).runner()
    for position in range(POSITION + 1):
        step = partial(runner, input_ids=np.array([[position]]), cache_position=np.array([position]))
        logits = torch.as_tensor(step())[0, 0]
    tolerance = 2e-4 if expected.dtype == torch.float32 else 5e-2
    torch.testing.assert_close(logits.float(), expected.float(), rtol=0, atol=tolerance * expected.abs().max().item())
    return step


def measure(dtype: torch.dtype, thread_counts: list[int], rounds: int) -> None:
    torch.manual_seed(0)
    module = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **SIZES), dtype=dtype).eval()
    module.generation_config = GenerationConfig(use_cache=True, cache_implementation="static")
    expected = module(torch.arange(POSITION + 1)[None]).logits[0, -1]
    weight_bytes = sum(weight.nbytes for weight in module.parameters())
    files = {"short": exported(module, SHORT_CACHE), "long": exported(module, LONG_CACHE)}
    for threads in thread_counts:
        calls = {name: step_at_position(saved, threads, expected) for name, saved in files.items()}
        seconds = timing.interleave(calls | {"read": machine.read_at_peak(weight_bytes, threads)}, rounds)
        cells = [
            str(dtype).removeprefix("torch."),
            str(threads),
            f"{1000 * np.median(seconds['short']):.1f}",
            f"{weight_bytes / np.median(seconds['read']) / 1e9:.1f}",
            f"{timing.ratio(seconds['read'], seconds['short']):.0%}",
            f"{timing.ratio(seconds['long'], seconds['short']):.2f}x",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print(f"| Weights | Threads | ms a token | Read GB/s | Share of it | {LONG_CACHE} slots against {SHORT_CACHE} |")
    print("| --- |" + " ---: |" * 5)
    with torch.no_grad():
        for dtype in (torch.float32, torch.bfloat16):
            measure(dtype, arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
