"""Trains the model that recommend.c runs, on made-up listeners who each keep to one genre, and saves it."""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn

# Songs 0 to 99 are one genre, 100 to 199 the next, and so on.
GENRES, SONGS_PER_GENRE = 10, 100
SONGS = GENRES * SONGS_PER_GENRE
SUGGESTIONS = 5


class Recommender(nn.Module):
    """Scores every song against the mean embedding of those that a listener has heard."""

    def __init__(self) -> None:
        super().__init__()
        self.taste = nn.EmbeddingBag(SONGS, 32, mode="mean")
        self.scores = nn.Linear(32, SONGS)

    def forward(self, heard: Tensor) -> dict[str, Tensor]:
        scores = self.scores(self.taste(heard)).scatter(1, heard, -torch.inf)
        chances, songs = scores.softmax(1).topk(SUGGESTIONS)
        return {"songs": songs, "chances": chances}


def histories(count: int, length: int) -> Tensor:
    return SONGS_PER_GENRE * torch.randint(GENRES, (count, 1)) + torch.randint(SONGS_PER_GENRE, (count, length))


def save(path: Path) -> None:
    torch.manual_seed(0)
    model = Recommender()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(150):
        songs = histories(256, 4)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model.scores(model.taste(songs[:, :-1])), songs[:, -1]).backward()
        optimizer.step()

    sizes = {0: torch.export.Dim("listeners"), 1: torch.export.Dim("length")}
    torch.export.save(torch.export.export(model.eval(), (histories(2, 3),), dynamic_shapes=(sizes,)), path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, nargs="?", default="recommender.pt2")
    save(parser.parse_args().path)
