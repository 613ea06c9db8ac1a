"""The benchmark's models: real architectures in float32, with seeded random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from other_fields import FIELDS

# Delete this folder after changing a model.
CACHE = Path.home() / ".cache" / "keel" / "bench"

Inputs = tuple[Tensor, ...]
Builder = Callable[[], tuple[nn.Module, Inputs]]


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """The path of a file in the cache, which `write` creates on first use."""
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_stem(f"{path.stem}-unfinished")
        write(unfinished)
        unfinished.replace(path)
    return path


@dataclass(frozen=True)
class Workload:
    """A module in eval mode that takes `inputs` and returns one tensor."""

    name: str
    module: nn.Module
    inputs: Inputs

    def cached(self, suffix: str, write: Callable[[Path], object]) -> Path:
        """The path of a file made from this model, which `write` creates on first use."""
        return cached(f"{self.name}{suffix}", write)

    def pt2(self) -> Path:
        """The model as plain torch.export saves it."""
        return self.cached(".pt2", lambda path: torch.export.save(torch.export.export(self.module, self.inputs), path))


def perceptron(*widths: int, last: nn.Module) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
    return nn.Sequential(*layers[:-1], last)


class Recommender(nn.Module):
    """DLRM: pooled embeddings and a dense tower, crossed by their pairwise dot products."""

    TABLES, ROWS, WIDTH, DENSE_FEATURES, BAG = 26, 100_000, 64, 13, 20
    below_diagonal: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList()
        for _ in range(self.TABLES):
            # Small rows keep the final sigmoid away from 0 and 1, where it would hide errors.
            rows = 0.1 * torch.randn(self.ROWS, self.WIDTH)
            self.tables.append(nn.EmbeddingBag(self.ROWS, self.WIDTH, mode="sum", _weight=rows))
        vectors = self.TABLES + 1
        row, column = torch.tril_indices(vectors, vectors, offset=-1)
        self.register_buffer("below_diagonal", row * vectors + column)
        self.tower = perceptron(self.DENSE_FEATURES, 512, 256, self.WIDTH, last=nn.ReLU())
        self.head = perceptron(self.WIDTH + len(row), 512, 256, 1, last=nn.Sigmoid())

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        summary = self.tower(dense)
        pooled = [table(ids[index]) for index, table in enumerate(self.tables)]
        vectors = torch.stack([summary, *pooled], dim=1)
        products = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1)
        crossed = products.index_select(1, self.below_diagonal)
        score: Tensor = self.head(torch.cat([summary, crossed], dim=1))
        return score


class TextModel(nn.Module):
    """Gives a transformers model two positional inputs and one output, which every peer can take."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        first: Tensor = self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False)[0]
        return first


class Tagger(nn.Module):
    FEATURES = 128

    def __init__(self) -> None:
        super().__init__()
        self.context = nn.LSTM(self.FEATURES, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(512, 17)

    def forward(self, features: Tensor) -> Tensor:
        scores: Tensor = self.tags(self.context(features)[0])
        return scores


class UNet(nn.Module):
    """One level, with those below it inside."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.before, self.after = self.block(width, width), self.block(2 * width, width)
        self.below = nn.Sequential(
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1),
            UNet(2 * width, depth - 1) if depth else nn.SiLU(),
            nn.ConvTranspose2d(2 * width, width, 2, stride=2),
        )

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU())

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        joined: Tensor = self.after(torch.cat([x, self.below(x)], dim=1))
        return joined


def linear_chain() -> tuple[nn.Module, Inputs]:
    return nn.Sequential(*(nn.Linear(120, 120) for _ in range(20))), (torch.ones(1, 120),)


def recommender(batch: int) -> tuple[nn.Module, Inputs]:
    model = Recommender()
    ids = torch.randint(model.ROWS, (model.TABLES, batch, model.BAG))
    return model, (torch.randn(batch, model.DENSE_FEATURES), ids)


def classifier(architecture: str, side: int = 224, batch: int = 1) -> tuple[nn.Module, Inputs]:
    import torchvision

    model = torchvision.models.get_model(architecture)
    image = torch.randn(batch, 3, side, side)
    if isinstance(model, torchvision.models.VisionTransformer):
        nn.init.normal_(model.heads.head.weight, std=0.02)  # It starts at zero, and so would every output.
        return model, (image,)

    # An untrained batch norm does nothing, so a wrong fold would go unseen. Give each this image's statistics.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(image)
    return model, (image,)


def language_model(architecture: str, tokens: int, batch: int = 1, **sizes: Any) -> tuple[nn.Module, Inputs]:
    from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

    factory: Any = AutoModelForCausalLM if architecture == "gpt2" else AutoModel
    model = factory.from_config(AutoConfig.for_model(architecture, **sizes))
    ids = torch.randint(5, 1000, (batch, tokens))
    return TextModel(model), (ids, torch.ones_like(ids))


def text_encoder(tokens: int) -> tuple[nn.Module, Inputs]:
    from transformers import T5Config, T5Model

    ids = torch.randint(5, 1000, (1, tokens))
    return TextModel(T5Model(T5Config()).encoder), (ids, torch.ones_like(ids))


def tagger(batch: int, steps: int) -> tuple[nn.Module, Inputs]:
    return Tagger(), (torch.randn(batch, steps, Tagger.FEATURES),)


def segmenter(side: int) -> tuple[nn.Module, Inputs]:
    return nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), UNet(32, depth=2), nn.Conv2d(32, 2, 1)), (
        torch.randn(1, 3, side, side),
    )


minilm = partial(
    language_model, "bert", hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
)

SUITE: dict[str, Builder] = {
    "mlp20": linear_chain,
    "dlrm_b1": partial(recommender, 1),
    "dlrm_b128": partial(recommender, 128),
    "resnet18": partial(classifier, "resnet18"),
    "resnet50": partial(classifier, "resnet50"),
    "mobilenet_v2": partial(classifier, "mobilenet_v2"),
    "vit_b16": partial(classifier, "vit_b_16"),
    "minilm_s16": partial(minilm, 16),
    "minilm_s128": partial(minilm, 128),
    "bert_s128": partial(language_model, "bert", 128),
    "gpt2_s64": partial(language_model, "gpt2", 64),
}

# These show whether the suite's gains are general.
OTHERS: dict[str, Builder] = {
    "resnet18_b8": partial(classifier, "resnet18", batch=8),
    "resnet18_b32_px97": partial(classifier, "resnet18", side=97, batch=32),
    "mobilenet_v3_b8": partial(classifier, "mobilenet_v3_large", batch=8),
    "resnext50": partial(classifier, "resnext50_32x4d"),
    "regnet_y_800mf": partial(classifier, "regnet_y_800mf"),
    "efficientnet_b0": partial(classifier, "efficientnet_b0"),
    "shufflenet_v2": partial(classifier, "shufflenet_v2_x1_0"),
    "squeezenet_px227": partial(classifier, "squeezenet1_1", side=227),
    "densenet121": partial(classifier, "densenet121"),
    "convnext_tiny": partial(classifier, "convnext_tiny"),
    "swin_t": partial(classifier, "swin_t"),
    "minilm_s512": partial(minilm, 512),
    "minilm_b32_s37": partial(minilm, 37, batch=32),
    "llama_s77": partial(
        language_model,
        "llama",
        77,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=6,
        num_attention_heads=9,
        num_key_value_heads=3,
    ),
    "t5_encoder_s200": partial(text_encoder, 200),
    "lstm_b8": partial(tagger, 8, 50),
    "unet_px128": partial(segmenter, 128),
}

BUILDERS = SUITE | OTHERS | FIELDS


def build(name: str) -> Workload:
    """Makes the same weights and inputs every time."""
    torch.manual_seed(0)
    module, inputs = BUILDERS[name]()
    return Workload(name, module.eval(), inputs)


def pt2_of(name: str) -> Path:
    """The workload's file, which is built only if it is not there yet."""
    path = CACHE / f"{name}.pt2"
    return path if path.exists() else build(name).pt2()
