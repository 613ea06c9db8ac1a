"""Includes point down the layers only."""

import re

from programs import ROOT

# From the bottom up.
LAYERS = ["base", "plan", "ir", "passes", "backends", "aten", "script", "formats", "arrays", "exec", "lazy", "api"]

# The folders of src/backends, likewise. The files beside them are their interface, and the list that opens them.
BACK_ENDS = ["cpu", "offload", "stablehlo", "pjrt", "cuda"]


def includes(folder):
    """Each project header that a file in the folder includes, with that file."""
    for path in sorted([*folder.rglob("*.[ch]"), *folder.rglob("*.inc")]):
        for header in re.findall(r'^#include ["<]((?:[\w.]+/).*)[">]', path.read_text(), re.MULTILINE):
            if (ROOT / "src" / header).exists() or (path.parent / header).exists():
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


def test_no_back_end_includes_a_higher_one():
    assert {folder.name for folder in (ROOT / "src/backends").iterdir() if folder.is_dir()} == set(BACK_ENDS)
    upward = [
        f"{path} includes {header}"
        for height, name in enumerate(BACK_ENDS)
        for header, path in includes(ROOT / "src/backends" / name)
        if header.startswith(tuple(f"backends/{higher}/" for higher in BACK_ENDS[height + 1 :]))
    ]
    assert upward == []


def test_the_command_is_written_on_the_public_header():
    """It shares the readers of arrays, whose headers show nothing of the engine."""
    assert {header.split("/")[0] for header, _ in includes(ROOT / "cli")} == {"arrays", "serve", ".."}
    assert [header for header, _ in includes(ROOT / "cli") if "../.." in header] == []
    assert [header for header, path in includes(ROOT / "src/arrays") if path.suffix == ".h"] == []
