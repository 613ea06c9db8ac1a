"""Times single operators beside eager PyTorch, at the sizes that real models give them, after checking each answer."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median

import torch
from torch import Tensor, nn, rand, randint, randn
from torch.nn import functional as F

import machine
import timing
from one_operator import Case, Operator, require_close, require_same_moments, require_within_one


def video_frame() -> Tensor:
    return randint(256, (1, 1080, 1920, 3), dtype=torch.uint8)


def thumbnail(mode: str) -> Callable[[Tensor], Tensor]:
    return partial(F.interpolate, size=(224, 224), mode=mode, antialias=True)


def feature_map() -> Tensor:
    return randn(1, 64, 256, 256)


def logits() -> Tensor:
    return randn(8, 50257)


def million() -> Tensor:
    return randn(2**20)


NODES, EDGES = 10_000, 100_000


def aggregation(combine: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Case:
    """Combines a message from each edge of a graph into the node that it leads to."""
    targets = randint(NODES, (EDGES, 1)).repeat(1, 64)
    return lambda sent, to: combine(sent.new_zeros(NODES, 64), to, sent), randn(EDGES, 64), targets


def propagate(nodes: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    return torch.zeros_like(nodes).index_add(0, targets, nodes[sources])


def in_float64(function: Callable[..., Tensor], *inputs: Tensor) -> Case:
    return function.double() if isinstance(function, nn.Module) else function, *(x.double() for x in inputs)


def surrogate() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 256), nn.SiLU(), nn.Linear(256, 8))


CASES: dict[str, Callable[[], Case]] = {
    "resize_uint8": lambda: (thumbnail("bilinear"), video_frame().permute(0, 3, 1, 2)),
    "resize_bicubic": lambda: (thumbnail("bicubic"), randn(1, 3, 1080, 1920)),
    "upsample_bilinear": lambda: (nn.Upsample(scale_factor=2, mode="bilinear"), randn(1, 64, 128, 128)),
    "upsample_nearest": lambda: (nn.Upsample(scale_factor=2), randn(1, 128, 80, 80)),
    "normalize_uint8": lambda: (lambda image: (image.permute(0, 3, 1, 2).float() / 255 - 0.5) / 0.25, video_frame()),
    "add_uint8": lambda: (lambda image: image + 1, video_frame()),
    "grid_sample_points": lambda: (
        partial(F.grid_sample, align_corners=False),
        randn(8, 32, 80, 80),
        2 * rand(8, 300, 12, 2) - 1,
    ),
    "reflection_pad": lambda: (nn.ReflectionPad2d(3), feature_map()),
    "flip": lambda: (partial(torch.flip, dims=[-1]), feature_map()),
    "fold": lambda: (nn.Fold((56, 56), 3, padding=1), randn(1, 64 * 9, 56 * 56)),
    "argmax_channels": lambda: (partial(torch.argmax, dim=1), randn(1, 21, 512, 512)),
    "conv_waveform": lambda: (nn.Conv1d(1, 512, 10, stride=5), randn(1, 1, 80_000)),
    "conv_to_rgb": lambda: (nn.Conv2d(64, 3, 7, padding=3), feature_map()),
    "conv_transposed": lambda: (nn.ConvTranspose2d(256, 128, 4, stride=2, padding=1), randn(1, 256, 32, 32)),
    "topk": lambda: (lambda x: x.topk(50).values, logits()),
    "sort": lambda: (lambda x: x.sort().values, logits()),
    "median": lambda: (lambda x: x.median(-1).values, randn(256, 4096)),
    "cumsum": lambda: (partial(torch.cumsum, dim=-1), randn(64, 32768)),
    "randn": lambda: (lambda x: x + torch.randn_like(x), million()),
    "nonzero": lambda: (torch.nonzero, randn(1024, 1024) > 1),
    "boolean_index": lambda: (lambda x: x[x > 0], million()),
    "unique": lambda: (torch.unique, randint(5000, (100_000,))),
    "bucketize": lambda: (torch.bucketize, randn(512, 512), torch.linspace(-3, 3, 255)),
    "one_hot": lambda: (lambda labels: F.one_hot(labels, 1000).float(), randint(1000, (2048,))),
    "gather": lambda: (lambda x, index: x.gather(-1, index), randn(12, 512, 512), randint(512, (12, 512, 512))),
    "scatter_add": lambda: aggregation(lambda nodes, to, sent: nodes.scatter_add(0, to, sent)),
    "scatter_max": lambda: aggregation(lambda nodes, to, sent: nodes.scatter_reduce(0, to, sent, "amax")),
    "index_add": lambda: (propagate, randn(NODES, 128), randint(NODES, (EDGES,)), randint(NODES, (EDGES,))),
    "cdist": lambda: (torch.cdist, randn(1, 1024, 64), randn(1, 2048, 64)),
    "mlp_float64": lambda: in_float64(surrogate(), randn(1024, 64)),
    "conv_float64": lambda: in_float64(nn.Conv2d(32, 32, 3, padding=1), randn(1, 32, 64, 64)),
    "attention_float64": lambda: in_float64(F.scaled_dot_product_attention, *randn(3, 1, 4, 512, 64)),
    "matmul_float64": lambda: in_float64(torch.mm, *randn(2, 512, 512)),
    "matmul_int64": lambda: (torch.mm, randint(100, (256, 256)), randint(100, (256, 256))),
    "hash_int64": lambda: (lambda ids: (ids * 31 + 7) % 100_003, randint(2**30, (2**20,))),
    "pow": lambda: (lambda base, exponent: base.abs() ** exponent, million(), million()),
    "atan2": lambda: (torch.atan2, million(), million()),
}
CHECKS = {"randn": require_same_moments, "resize_uint8": require_within_one}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="time only the operators whose names contain one of these")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, help="5 by default, or 12 with --quick")
    parser.add_argument("--quick", action="store_true", help="take the fastest of single calls, with no pauses")
    arguments = parser.parse_args()
    names = [name for name in CASES if any(part in name for part in arguments.names or [""])]
    if not names:
        parser.error(f"the operators are {', '.join(CASES)}")
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    timing.keep_freed_memory()

    print(", ".join(f"{key}: {value}" for key, value in machine.describe().items()))
    print("\n| Operator | Threads | Keel, ms | Eager, ms | Eager over Keel |\n| --- | ---: | ---: | ---: | ---: |")
    ratios: dict[int, list[float]] = {threads: [] for threads in arguments.threads}
    for name in names:
        torch.manual_seed(0)
        operator = Operator(CASES[name](), CHECKS.get(name, require_close))
        file = operator.export()
        for threads in arguments.threads:
            measure = partial(timing.least, threads=threads) if arguments.quick else timing.interleave
            seconds = measure(operator.calls(file, threads), arguments.rounds or (12 if arguments.quick else 5))
            ratios[threads].append(timing.ratio(seconds["eager"], seconds["keel"]))
            times = " | ".join(f"{1000 * median(each):.3g}" for each in seconds.values())
            print(f"| {name} | {threads} | {times} | {ratios[threads][-1]:.2f} |", flush=True)
    for threads, each in ratios.items():
        print(f"| Geometric mean | {threads} | | | {geometric_mean(each):.2f} |")


if __name__ == "__main__":
    main()
