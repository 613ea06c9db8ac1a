"""Turns sentences into unit vectors with a pretrained model, and prints how like the first one each other is.

The first use exports the model with its pooling, which needs torch and transformers. The tokenizer travels in the same
file, so later uses need only Keel and the tokenizers package.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import keel

MAX_TOKENS = 256


def export_encoder(name: str, path: Path) -> None:
    import torch
    from transformers import AutoModel, AutoTokenizer

    class MeanPooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = AutoModel.from_pretrained(name)

        def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
            tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
            # The sum points the same way as the mean.
            return torch.nn.functional.normalize((tokens * attention_mask.unsqueeze(2)).sum(1))

    tokenizer = AutoTokenizer.from_pretrained(name)
    example = tokenizer(["Two sentences.", "One of them is padded."], padding=True, return_tensors="pt")
    sizes = {0: torch.export.Dim("sentences"), 1: torch.export.Dim("tokens", max=MAX_TOKENS)}
    arguments = (example["input_ids"], example["attention_mask"])
    program = torch.export.export(MeanPooled().eval(), arguments, dynamic_shapes=(sizes, sizes))
    torch.export.save(program, path, extra_files={"tokenizer.json": tokenizer.backend_tokenizer.to_str()})


def embed(model: keel.Model, sentences: list[str]) -> NDArray[np.float32]:
    tokenizer = Tokenizer.from_buffer(model.extra_files["tokenizer.json"])
    tokenizer.enable_truncation(MAX_TOKENS)
    encodings = tokenizer.encode_batch(sentences)
    return model(np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name on the hub, or a folder"
    )
    arguments = parser.parse_args()

    path = Path(f"{Path(arguments.model).name}.pt2")
    if not path.exists():
        export_encoder(arguments.model, path)
    vectors = embed(keel.load(path), arguments.sentences)
    for sentence, vector in zip(arguments.sentences, vectors, strict=True):
        print(f"{vector @ vectors[0]:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
