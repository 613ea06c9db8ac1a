"""Converting a TorchScript file through PyTorch's own converter."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._export.converter import TS2EPConverter
from torch.export import ExportedProgram

from keel._errors import FileError, FormatError, InputError
from keel._exporting import eager
from keel._exporting.example import Example
from keel._exporting.save import CaptureError, fixed_sizes, save
from keel._exporting.settings import Settings
from keel._exporting.verify import warn
from keel._model import Model


def convert(source: Path, path: Path, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    script = _load(source)
    example = _all_positional(script, Example.of(args, kwargs))
    eager.find_written_parameters(script, example)

    def review(model: Model) -> None:
        if fixed := fixed_sizes(model, example.axes):
            warn(f"these sizes are fixed in {path.name}: {fixed}")
        if dropped := [name for name in script._c._method_names() if name != "forward" and not name.startswith("__")]:
            warn(f"{path.name} holds only forward(), and so lacks these methods: {', '.join(dropped)}")

    save(script, partial(_trace, script), example, example.axes, path, Settings(), review)


def _load(source: Path) -> Any:
    try:
        with source.open("rb") as file, warnings.catch_warnings(action="ignore"):
            script = torch.jit.load(file, map_location="cpu")
    except OSError as failure:
        raise FileError(f"cannot read {source}: {failure.strerror}") from failure
    except RuntimeError as failure:
        raise FormatError(f"{source} is not a TorchScript file that PyTorch can load: {failure}") from failure
    if "forward" not in script._c._method_names():
        raise FormatError(f"{source} has no forward()")
    return script


def _parameters(script: Any) -> list[Any]:
    return list(script.forward.schema.arguments[1:])


def _all_positional(script: Any, example: Example) -> Example:
    """The converter ignores keywords and defaults."""
    parameters = _parameters(script)
    args, unused = list(example.args), dict(example.kwargs)
    for parameter in parameters[len(args) :]:
        if parameter.name not in unused and not parameter.has_default_value():
            raise InputError(f"forward() needs an example of {parameter.name!r}")
        args.append(unused.pop(parameter.name, parameter.default_value))
    if unused or len(args) > len(parameters):
        came = ", ".join(map(repr, unused)) or f"{len(args)} arguments"
        raise InputError(f"forward() takes ({', '.join(p.name for p in parameters)}), but also got {came}")
    return Example(tuple(args), {})


class _Converter(TS2EPConverter):
    """Keeps the names of forward()'s parameters, which would otherwise become `x_3` and the like."""

    def retrace_as_exported_program(self, gm: torch.fx.GraphModule, name_to_constant: dict[str, Any]) -> Any:
        for node, parameter in zip(gm.graph.find_nodes(op="placeholder"), _parameters(self.ts_model), strict=True):
            node.target = parameter.name
        gm.recompile()
        return super().retrace_as_exported_program(gm, name_to_constant)


def _trace(script: Any, example: Example) -> ExportedProgram:
    try:
        with eager.borrowed(script), warnings.catch_warnings(action="ignore"):
            return _Converter(script, example.copy().args).convert()
    except Exception as failure:
        advice = "Scripted loops and files from optimize_for_inference are beyond it: try keel.export on the module"
        raise CaptureError(f"PyTorch's converter failed: {failure}\n{advice}") from failure
