"""Makes the edits that the guides in docs/ show, in a copy of the source.

A `diff` block has hunks that each start with `--- path`. A `c` or `python` block is a new file, whose path is in a
comment on its first line.
"""

import re

GUIDES = ["adding-a-primitive.md", "adding-a-kernel.md", "adding-a-dtype.md"]  # each may build on those before it


def apply_hunk(path, hunk):
    lines = hunk.splitlines(keepends=True)
    before, after = ("\n" + "".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    source = path.read_text()
    assert source.count(before) == 1, f"{path.name} should have these lines once:{before}"
    path.write_text(source.replace(before, after))


def follow(guide, root):
    """Takes the text of a guide, and gives the paths that it changed or made."""
    paths = set()
    for kind, block in re.findall(r"^```(c|python|diff)\n(.*?)^```", guide, re.DOTALL | re.MULTILINE):
        if kind == "diff":
            for name, hunk in re.findall(r"^--- (\S+)\n(.*?)(?=^--- |\Z)", block, re.DOTALL | re.MULTILINE):
                apply_hunk(root / name, hunk)
                paths.add(root / name)
        else:
            comment, contents = block.split("\n", 1)
            path = root / comment.split()[1]
            path.write_text(contents)
            paths.add(path)
    return paths
