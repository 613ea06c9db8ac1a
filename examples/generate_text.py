"""Continues a prompt with a language model, whose KV cache is the state of a Keel runner.

The first use exports the model, which needs torch and transformers. Later uses need only its tokenizer.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import keel

CACHE_LENGTH = 128


def export_decoder(name: str, path: Path) -> None:
    """Saves a model from (input_ids, cache_position) to logits, which writes each token's keys and values to itself."""
    import torch
    from transformers import AutoModelForCausalLM, GenerationConfig
    from transformers.integrations.executorch import TorchExportableModuleForDecoderOnlyLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    model.generation_config = GenerationConfig(use_cache=True, cache_implementation="static")
    decoder = TorchExportableModuleForDecoderOnlyLM(model, batch_size=1, max_cache_len=CACHE_LENGTH)

    # One graph serves both the prompt and each later token, as the number of tokens is dynamic.
    tokens = torch.export.Dim("tokens", max=CACHE_LENGTH - 1)
    program = decoder.export(
        input_ids=torch.tensor([[1, 2, 3]]),
        cache_position=torch.arange(3),
        dynamic_shapes={"input_ids": {1: tokens}, "cache_position": {0: tokens}},
        strict=False,
    )
    torch.export.save(program, path)


def generate(runner: keel.Runner, prompt: Sequence[int], count: int) -> Iterator[int]:
    """Picks the likeliest token `count` times. Each step feeds only the tokens that the cache has not seen."""
    unseen, position = list(prompt), 0
    for _ in range(count):
        positions = np.arange(position, position + len(unseen), dtype=np.int64)
        logits = runner(input_ids=np.array([unseen], dtype=np.int64), cache_position=positions)
        position += len(unseen)
        unseen = [int(logits[0, -1].argmax())]
        yield unseen[0]


def main() -> None:
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a decoder's name on the hub, or its folder")
    parser.add_argument("--tokens", type=int, default=50)
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer.encode(arguments.prompt)
    if not 0 < len(tokens) <= CACHE_LENGTH - arguments.tokens:
        parser.error(f"the prompt must not be empty, and with the new tokens must fit {CACHE_LENGTH} places")

    path = Path(f"{Path(arguments.model).name}.pt2")
    if not path.exists():
        export_decoder(arguments.model, path)
    for token in generate(keel.load(path).runner(), tokens, arguments.tokens):
        if token == tokenizer.eos_token_id:
            break
        tokens.append(token)
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
