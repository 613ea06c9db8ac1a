"""Whole models from outside text and image classification, with seeded random weights."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

Built = tuple[nn.Module, tuple[Tensor, ...]]


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        first: Tensor = self.model(x)[0]
        return first


class VolumeLevel(nn.Module):
    """One level of a 3-d U-Net, with those below it inside."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.before = self.block(inputs, width)
        self.below, self.after = None, None
        if depth:
            self.below = nn.Sequential(
                nn.MaxPool3d(2), VolumeLevel(width, 2 * width, depth - 1), nn.ConvTranspose3d(2 * width, width, 2, 2)
            )
            self.after = self.block(2 * width, width)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (inputs, outputs):
            layers += [
                nn.Conv3d(channels, outputs, 3, padding=1),
                nn.InstanceNorm3d(outputs, affine=True),
                nn.LeakyReLU(),
            ]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        if self.below is not None and self.after is not None:
            x = self.after(torch.cat([x, self.below(x)], dim=1))
        return x


class MessagePassing(nn.Module):
    """Each node sums a function of its neighbours and their edges, as in GINE."""

    WIDTH, LAYERS = 64, 3

    def __init__(self) -> None:
        super().__init__()
        width = self.WIDTH
        self.edges = nn.ModuleList(nn.Linear(8, width) for _ in range(self.LAYERS))
        self.updates = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.LayerNorm(width))
            for _ in range(self.LAYERS)
        )

    def forward(self, nodes: Tensor, edges: Tensor, ends: Tensor) -> Tensor:
        source, target = ends[0], ends[1]
        for edge, update in zip(self.edges, self.updates, strict=True):
            messages = (nodes.index_select(0, source) + edge(edges)).relu()
            nodes = update(nodes.scatter_add(0, target[:, None].expand_as(messages), messages))
        return nodes


class Preprocessing(nn.Module):
    """From a decoded video frame to a classifier's input, as torchvision's transforms go."""

    mean: Tensor
    spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("spread", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, frame: Tensor) -> Tensor:
        small = functional.interpolate(frame.permute(0, 3, 1, 2), (256, 455), mode="bilinear", antialias=True)
        return (small[..., 16:240, 115:339].float() / 255 - self.mean) / self.spread


def speech_encoder() -> Built:
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    return FirstOutput(Wav2Vec2Model(Wav2Vec2Config())), (torch.randn(1, 32_000),)


def vocoder() -> Built:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    return SpeechT5HifiGan(SpeechT5HifiGanConfig(initializer_range=0.03)), (torch.randn(1, 32, 80),)


def volume_segmenter() -> Built:
    return nn.Sequential(VolumeLevel(1, 16, depth=2), nn.Conv3d(16, 3, 1)), (torch.randn(1, 1, 48, 48, 48),)


def deformable_detector() -> Built:
    from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(out_features=["stage2", "stage3", "stage4"])
    model = DeformableDetrForObjectDetection(DeformableDetrConfig(backbone_config=backbone))
    return FirstOutput(model), (torch.randn(1, 3, 256, 256),)


def graph_network() -> Built:
    nodes, edges = 10_000, 100_000
    features = torch.randn(nodes, MessagePassing.WIDTH), torch.randn(edges, 8)
    return MessagePassing(), (*features, torch.randint(nodes, (2, edges)))


def surrogate() -> Built:
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise([6, 128, 128, 128, 128, 4]):
        layers += [nn.Linear(fan_in, fan_out), nn.Tanh()]
    return nn.Sequential(*layers[:-1]).double(), (torch.randn(2048, 6).double(),)


def frame_classifier() -> Built:
    import torchvision

    frame = torch.randint(256, (1, 1080, 1920, 3), dtype=torch.uint8)
    return nn.Sequential(Preprocessing(), torchvision.models.resnet18()), (frame,)


FIELDS: dict[str, Callable[[], Built]] = {
    "wav2vec2": speech_encoder,
    "hifigan": vocoder,
    "unet3d": volume_segmenter,
    "deformable_detr": deformable_detector,
    "graph_network": graph_network,
    "surrogate_float64": surrogate,
    "resnet18_from_uint8": frame_classifier,
}
