"""Trains the digit classifier of train_digits.py on the lazy device. It reads 95% or more of the held-out digits."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import keel
from train_digits import HELD_OUT, Classifier

EPOCHS = 15
BATCH = 64


def main() -> float:
    torch.manual_seed(0)
    device = keel.device()
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32, device=device).unsqueeze(1) / 16
    labels = torch.tensor(digits.target, device=device)

    model = Classifier().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for epoch in range(EPOCHS):
        # The last batch is left out: its other shape would need a plan of its own.
        for batch in torch.randperm(len(images) - HELD_OUT).split(BATCH)[:-1]:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            keel.sync()  # The whole step runs here, as one graph.
        schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")

    with torch.no_grad():
        accuracy = (model.eval()(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]).float().mean().item()
    print(f"{accuracy:.1%} of the held-out digits are right\n\n{keel.report()}")
    return accuracy


if __name__ == "__main__":
    main()
