"""Includes point down the layers only."""

import re

from programs import ROOT

# From the bottom up.
LAYERS = ["base", "plan", "ir", "passes", "backends", "aten", "formats", "exec", "lazy", "api"]


def includes(folder):
    """Each project header that a file in the folder includes, with that file."""
    for path in sorted([*folder.rglob("*.[ch]"), *folder.rglob("*.inc")]):
        for header in re.findall(r'^#include "(\w+/.*)"', path.read_text(), re.MULTILINE):
            yield header, path.relative_to(ROOT)


def test_every_folder_is_a_layer():
    assert {folder.name for folder in (ROOT / "src").iterdir()} == set(LAYERS)


def test_no_layer_includes_a_higher_one():
    upward = [
        f"{path} includes {header}"
        for height, layer in enumerate(LAYERS)
        for header, path in includes(ROOT / "src" / layer)
        if LAYERS.index(header.split("/")[0]) > height
    ]
    assert upward == []


def test_the_recorder_knows_no_back_end():
    assert {header.split("/")[0] for header, _ in includes(ROOT / "src/aten")} == {"aten", "base", "ir"}
