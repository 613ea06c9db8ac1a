"""Times transformers' generate() under torch.compile and on the lazy device, beside eager PyTorch."""

import argparse
import copy
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

import keel
import timing

WAYS = EAGER, COMPILED, FROZEN, DEVICE = "eager", "torch.compile", "frozen", "lazy device"
CACHES = ["dynamic", "static"]
PROMPT = "The keel of a ship runs from bow to stern, and"


def prepare(model: Any, way: str) -> Any:
    if way == DEVICE:
        return copy.deepcopy(model).to(keel.device())
    if way == EAGER:
        return model
    own = copy.deepcopy(model)
    own.forward = torch.compile(own.forward, backend="keel", options={"freeze": way == FROZEN})
    return own


def generator(model: Any, prompt: Tensor, cache: str, tokens: int) -> Callable[[], Tensor]:
    def generate() -> Tensor:
        ids = prompt.to(model.device)
        text: Tensor = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            do_sample=False,
            cache_implementation=cache,
            pad_token_id=model.config.eos_token_id,
        )
        return text.cpu()

    return generate


def warm_up(calls: dict[str, Callable[[], Tensor]]) -> dict[str, int]:
    """Checks the tokens, and counts the graphs that each way compiles in its first two calls."""
    expected, graphs = calls[EAGER](), {}
    for way in list(calls)[1:]:
        before = keel.metrics()["compiles"]
        if not all(calls[way]().equal(expected) for _ in range(2)):
            raise ValueError(f"{way} generates other tokens than eager")
        graphs[way] = keel.metrics()["compiles"] - before
    return graphs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a decoder's name on the hub, or its folder")
    parser.add_argument("--ways", nargs="+", choices=WAYS[1:], default=[COMPILED, DEVICE])
    parser.add_argument("--caches", nargs="+", choices=CACHES, default=CACHES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--tokens", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(arguments.model)(PROMPT, return_tensors="pt").input_ids
    models = {way: prepare(model, way) for way in (EAGER, *arguments.ways)}
    print("The fastest call's ms for each token, eager's time as a multiple of it, and the graphs that were compiled.")
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        for cache in arguments.caches:
            torch.compiler.reset()
            calls = {way: generator(own, prompt, cache, arguments.tokens) for way, own in models.items()}
            graphs = warm_up(calls)
            seconds = timing.least(calls, arguments.rounds, threads)
            each = {way: 1000 * fastest / arguments.tokens for way, (fastest,) in seconds.items()}
            cells = [f"{EAGER} {each[EAGER]:.1f} ms"]
            cells += [
                f"{way} {each[way]:.1f} ms ({each[EAGER] / each[way]:.2f}x, {n} graphs)" for way, n in graphs.items()
            ]
            print(f"{cache} cache, threads {threads}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
