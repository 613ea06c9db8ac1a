"""Converting a TorchScript file through PyTorch's own converter."""

import textwrap
import traceback
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._export.converter import TS2EPConverter
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.jit._serialization import load as load_script  # PyTorch 2.16 has dropped the public name

from keel._errors import Error, FileError, FormatError, InputError
from keel._exporting import eager, gradients
from keel._exporting.example import Example
from keel._exporting.held_sizes import fixed_sizes, warn_of_tied
from keel._exporting.save import CaptureError, save
from keel._exporting.settings import Settings
from keel._exporting.verify import warn
from keel._model import Model

_CONSTRUCTS = {"prim::Loop": "a loop", "prim::If": "an `if`"}
_CAUSE_WIDTH = 400
_ADVICE = "keel.load takes a TorchScript file as it is, with no conversion"


def convert(source: Path, path: Path, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    script = _load(source)
    example = gradients.first_run(script, _all_positional(script, Example.of(args, kwargs)))

    def review(model: Model) -> None:
        if fixed := fixed_sizes(model, example.axes):
            warn(f"these sizes are fixed in {path.name}: {fixed}")
        warn_of_tied(script, model, example, example.axes)
        if dropped := [name for name in script._c._method_names() if name != "forward" and not name.startswith("__")]:
            warn(f"{path.name} holds only forward(), and so lacks these methods: {', '.join(dropped)}")

    try:
        save(script, partial(_trace, script), example, example.axes, path, Settings(), review)
    except Error as failure:
        # Only a mismatch with the script raises the base class Error.
        if type(failure) is Error and (names := ", ".join(map(repr, _assigned_attributes(script)))):
            raise Error(f"{failure}. forward() assigns to {names}, which a .pt2 holds constant\n{_ADVICE}") from None
        raise


def _load(source: Path) -> Any:
    try:
        with source.open("rb") as file, warnings.catch_warnings(action="ignore"):
            script = load_script(file, map_location="cpu")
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
    """Makes every argument positional, because the converter ignores keywords and defaults."""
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


def _chain(failure: BaseException) -> list[BaseException]:
    """Lists an exception and its causes, from the outermost to the root."""
    return [failure, *_chain(failure.__cause__)] if failure.__cause__ else [failure]


def _failed_node(failure: Exception) -> Any:
    """Finds the node at fault in the traceback. The converter's message names only the outermost, such as an `if`."""
    frames = [frame for each in _chain(failure) for frame, _ in traceback.walk_tb(each.__traceback__)]
    nodes = [frame.f_locals["node"] for frame in frames if frame.f_code.co_name == "convert_node"]
    return nodes[-1] if nodes else None


def _explanation(failure: Exception, script: Any, example: Example) -> str:
    root, node = _chain(failure)[-1], _failed_node(failure)
    cause = textwrap.shorten(f"{type(root).__name__}: {root}", _CAUSE_WIDTH)
    arguments = zip(_parameters(script), example.args, strict=True)
    others = [repr(parameter.name) for parameter, value in arguments if value is None or isinstance(value, str)]
    if isinstance(root, GuardOnDataDependentSymNode):
        cause = "a branch, a loop or a size depends on a tensor's values"
    elif "got empty schema" in cause:
        cause = "it has no rule for that"
    elif "Expected Tensor but got" in cause and others:
        cause = f"it expects a tensor, and not a string or None, for {', '.join(others)}"
    if node is None:
        return f"PyTorch's converter failed: {cause}"
    construct = _CONSTRUCTS.get(node.kind(), node.kind())
    return f"PyTorch's converter failed at {construct}: {cause}\n{node.sourceRange()}".rstrip()


def _assigned_attributes(script: Any) -> list[str]:
    """Lists the attributes that forward() assigns to, other than tensors."""
    graph = script.inlined_graph  # Its nodes live no longer than it does.
    nodes = graph.findAllNodes("prim::SetAttr")
    return sorted({node.s("name") for node in nodes if node.inputsAt(1).type().kind() != "TensorType"})


def _trace(script: Any, example: Example) -> ExportedProgram:
    try:
        with eager.borrowed(script), warnings.catch_warnings(action="ignore"):
            return _Converter(script, example.copy().args).convert()
    except Exception as failure:
        raise CaptureError(f"{_explanation(failure, script, example)}\n{_ADVICE}") from failure
