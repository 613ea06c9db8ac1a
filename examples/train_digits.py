"""Trains the small network that `make demo` runs, and saves it as digits.pt2 beside this script.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), from the UCI Machine
Learning Repository, as scikit-learn bundles it: 1,797 images of 8 by 8 pixels.
"""

from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

HELD_OUT = 300
SHOWN = 8
EPOCHS = 15


class Classifier(nn.Module):
    """From images of [batch, 1, 8, 8], with ink from 0 to 1, to a score for each digit."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(*self.block(1, 16), *self.block(16, 32), nn.MaxPool2d(2), *self.block(32, 32))
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.3), nn.Linear(32 * 4 * 4, 10))

    @staticmethod
    def block(channels_in: int, channels_out: int) -> list[nn.Module]:
        return [nn.Conv2d(channels_in, channels_out, 3, padding=1), nn.BatchNorm2d(channels_out), nn.ReLU()]

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.head(self.features(images))
        return scores


def train(model: Classifier, images: Tensor, labels: Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    model.eval()


def save(model: Classifier, images: Tensor, labels: Tensor, path: Path) -> None:
    # A slice would drag the whole data set into the file.
    examples = (images.clone(),)
    program = torch.export.export(model, examples, dynamic_shapes={"images": {0: torch.export.Dim("batch")}})
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It names folders on the machine that trained the model.
    torch.export.save(program, path, extra_files={"labels.txt": "".join(map(str, labels.tolist()))})


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(digits.target)

    model = Classifier()
    train(model, images[:-HELD_OUT], labels[:-HELD_OUT])
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    right = int((model(images).argmax(1) == labels).sum())
    print(f"{right} of {HELD_OUT} held-out digits are right")
    save(model, images[:SHOWN], labels[:SHOWN], Path(__file__).with_name("digits.pt2"))


if __name__ == "__main__":
    main()
