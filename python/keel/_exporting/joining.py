"""Joins the files of one module's methods into an archive of several programs, as package_pt2 lays one out.

package_pt2 itself would write every weight again for each program. Here each storage is written once, and every
program's index points to it.
"""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from torch.export import ExportedProgram

from keel._errors import UnsupportedError
from keel._exporting.serialize import storage_identity
from keel._exporting.settings import SHARED_STATE_MARKER, stored_outputs_name


class _Part:
    """The file of one method, whose program is named "model"."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self.entries = {entry.filename.partition("/")[2]: entry for entry in file.infolist()}

    def read(self, name: str) -> bytes:
        return self._file.read(self.entries[name])


class JoinedArchive:
    """Writes the archive. Keep the added programs alive until it closes: it knows storages by their addresses."""

    def __init__(self, path: Path, extra_files: Mapping[str, str]) -> None:
        self._path, self._extra_files = path, {**extra_files, SHARED_STATE_MARKER: "1"}
        self._written: dict[object, str] = {}

    def __enter__(self) -> Self:
        from torch.export.pt2_archive import PT2ArchiveWriter

        self._writer = PT2ArchiveWriter(str(self._path))
        for name, contents in self._extra_files.items():
            self._writer.write_string(f"extra/{name}", contents)
        return self

    def __exit__(self, *failure: object) -> None:
        self._writer.__exit__(*failure)

    def add(self, method: str, path: Path, program: ExportedProgram) -> None:
        name = "model" if method == "forward" else method
        renamed = {
            "models/model.json": f"models/{name}.json",
            "data/sample_inputs/model.pt": f"data/sample_inputs/{name}.pt",
            f"extra/{stored_outputs_name('forward')}": f"extra/{stored_outputs_name(method)}",
        }
        with zipfile.ZipFile(path) as file:
            part = _Part(file)
            for old in filter(part.entries.__contains__, renamed):
                self._writer.write_bytes(renamed[old], part.read(old))
            self._add_tensors(part, name, "weights", program.state_dict)
            self._add_tensors(part, name, "constants", program.constants)

    def _add_tensors(self, part: _Part, name: str, kind: str, tensors: Mapping[str, Any]) -> None:
        folder = f"data/{kind}"
        if f"{folder}/model_{kind}_config.json" not in part.entries:
            raise UnsupportedError("exporting methods needs PyTorch 2.9 or later")
        index = json.loads(part.read(f"{folder}/model_{kind}_config.json"))
        copied: dict[str, str] = {}
        for tensor_name, payload in index["config"].items():
            old = payload["path_name"]
            entry = part.entries[f"{folder}/{old}"]
            key = kind, storage_identity(tensor_name, tensors[tensor_name]), entry.file_size, entry.CRC
            if old not in copied and key not in self._written:
                # PyTorch tells what an entry holds by the start of its name.
                self._written[key] = f"{old.rstrip('0123456789')}{len(self._written)}"
                self._writer.write_bytes(f"{folder}/{self._written[key]}", part.read(f"{folder}/{old}"))
            if old not in copied:
                copied[old] = self._written[key]
            payload["path_name"] = copied[old]
        self._writer.write_string(f"{folder}/{name}_{kind}_config.json", json.dumps(index))
