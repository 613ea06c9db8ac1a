"""Taking .pt2 files apart and putting them together again, changed."""

import io
import json
import zipfile

from support import export


def entries_of(saved):
    with zipfile.ZipFile(io.BytesIO(saved)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries, compression=zipfile.ZIP_STORED):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", compression) as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents)
    return saved.getvalue()


def with_entry(saved, suffix, change):
    """The file with `change` applied to the bytes of the entry whose name ends in `suffix`. None removes it."""
    entries = entries_of(saved)
    [name] = [name for name in entries if name.endswith(suffix)]
    entries[name] = change(entries[name])
    return zipped({name: contents for name, contents in entries.items() if contents is not None})


def with_json(saved, edit, suffix="models/model.json"):
    """The file after `edit` has changed one of its JSON documents in place."""

    def change(contents):
        document = json.loads(contents)
        edit(document)
        return json.dumps(document)

    return with_entry(saved, suffix, change)


def graph_of(document):
    return document["graph_module"]["graph"]


def chain_of(function, x, count):
    """A file that applies a function of one operator `count` times. Exporting that would take minutes."""

    def lengthen(document):
        graph = graph_of(document)
        [node] = graph["nodes"]
        first, *others = node["inputs"]
        names = [first["arg"], *({"as_tensor": {"name": f"v{i}"}} for i in range(count - 1)), *node["outputs"]]
        graph["nodes"] = [
            {"target": node["target"], "inputs": [first | {"arg": names[i]}, *others], "outputs": [names[i + 1]]}
            for i in range(count)
        ]

    return with_json(export(function, x), lengthen)
