"""From a module to a verified file: what keel.export and keel.convert share."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, combinations, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch.export import ExportedProgram

from keel._errors import Error, FileError, UnsupportedError
from keel._exporting import eager, recurrent, rounding, serialize
from keel._exporting.example import Axis, Example
from keel._exporting.settings import Settings
from keel._exporting.verify import Verifier, first_line, tensor_ports, warn
from keel._model import Model

# The advice that may follow the library's list of unsupported operators.
_ADVICE_TO_DECOMPOSE = ". Calling run_decompositions()"

_MAX_TRIES_TO_WIDEN = 32


class CaptureError(Error):
    """PyTorch could not trace or save the module."""


# Captures a module on an example, or raises CaptureError.
Tracer = Callable[[Example], ExportedProgram]


class Saved(NamedTuple):
    """What a file was made from, and verified with."""

    program: ExportedProgram
    verifier: Verifier


def _examples_to_trace(module: torch.nn.Module, example: Example, dynamic: Sequence[Axis]) -> list[Example]:
    """torch.export fixes every size of 1, so this makes as many of them 2 as the module allows. The widest is first."""
    examples = [example]
    ones = [axis for axis in dynamic if example.size(axis) == 1]
    by_dimension = [[axis for axis in ones if axis.dimension == d] for d in sorted({axis.dimension for axis in ones})]
    # A batch is not always the same dimension of every input, as with a recurrent layer's state.
    few = islice(chain(combinations(ones, 1), combinations(ones, 2)), _MAX_TRIES_TO_WIDEN)
    for axes in [*by_dimension, ones, *few]:
        if all(examples[0].size(axis) == 2 for axis in axes):
            continue
        wider = examples[0].resized(axes, 2)
        if eager.accepts(module, wider):
            examples.insert(0, wider)
    return examples


def _save_and_load(program: ExportedProgram, example: Example, verifier: Verifier, path: Path) -> Model:
    # The default dtype decides what `ids > 0.5` compares, and the graph may show it nowhere.
    meta, default_dtype = program.graph_module.meta, str(torch.get_default_dtype()).removeprefix("torch.")
    meta["custom"] = meta.get("custom", {}) | {"keel_default_dtype": default_dtype}
    try:
        rounding.make_savable(program)
        stored = example.without_autograd()
        program.example_inputs = (stored.args, stored.kwargs)
        serialize.save(program, path, verifier.extra_files())
    except Exception as failure:
        raise CaptureError(f"PyTorch could not save the exported model: {failure}") from failure
    return verifier.settings.load(path)


def _save_supported(
    program: ExportedProgram, example: Example, verifier: Verifier, path: Path
) -> tuple[ExportedProgram, Model]:
    """Decomposes the program if Keel lacks some of it."""
    try:
        return program, _save_and_load(program, example, verifier, path)
    except UnsupportedError as unsupported:
        lacking = str(unsupported).removeprefix(f"{path}: ").partition(_ADVICE_TO_DECOMPOSE)[0]
    try:
        program = recurrent.decompose_around_layers(program)
        return program, _save_and_load(program, example, verifier, path)
    except Exception as failure:
        raise UnsupportedError(lacking) from failure


def _write_verified(
    program: ExportedProgram, traced: Example, example: Example, verifier: Verifier, path: Path
) -> tuple[ExportedProgram, Model]:
    program, model = _save_supported(program, example, verifier, path)
    serialize.require_shared_state([program], model.state_ports)
    if refusals := verifier.find_refusals(model, program, traced):
        program._guards_code = [*program._guards_code, *(refusal.guard for refusal in refusals)]
        model = _save_and_load(program, example, verifier, path)
    verifier.verify(model, program)
    ports = tensor_ports(model)
    # Many modules raise an error for an empty input, so a refusal of 0 is not worth a warning.
    for axes in (refusal.axes for refusal in refusals if refusal.size == 1):
        sizes = " and ".join(f"{ports[tensor].name}.shape[{dimension}] = 1" for tensor, dimension in axes)
        warn(f"the file refuses {sizes}, where the module does not do what was traced")
    return program, model


def _first_that_verifies(
    module: torch.nn.Module, trace: Tracer, examples: list[Example], path: Path, settings: Settings
) -> tuple[Saved, Model]:
    """Traces the examples in turn, until one gives a file that verifies.

    A widened example can take another path through the module, and so give a model that is wrong for the user's own
    example.
    """
    example = examples[-1]
    verifier = Verifier(module, example, settings)
    failures: list[Error] = []
    for candidate in examples:
        try:
            program, model = _write_verified(trace(candidate), candidate, example, verifier, path)
        except UnsupportedError:
            raise
        except Error as failure:
            failures.append(failure)
            continue
        if failures:
            warn(f"some sizes of 1 stay fixed, because with inputs of {examples[0]}, {first_line(failures[0])}")
        return Saved(program, verifier), model
    raise failures[-1]


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to. That file replaces `path` if the block succeeds."""
    path = path.resolve()
    try:
        folder = tempfile.TemporaryDirectory(dir=path.parent, prefix=".keel-")
    except OSError as failure:
        raise FileError(f"cannot write {path}: {failure.strerror}") from failure
    with folder:
        draft = Path(folder.name, f"{path.stem}.pt2")
        yield draft
        try:
            os.replace(draft, path)
        except OSError as failure:
            raise FileError(f"cannot write {path}: {failure.strerror}") from failure


def save(
    module: torch.nn.Module,
    trace: Tracer,
    example: Example,
    dynamic: Sequence[Axis],
    path: Path,
    settings: Settings,
    review: Callable[[Model], None] = lambda _: None,
) -> Saved:
    """`review` sees the verified model before it takes its place at `path`, and may still refuse it."""
    with drafting(path) as draft:
        saved, model = _first_that_verifies(
            module, trace, _examples_to_trace(module, example, dynamic), draft, settings
        )
        review(model)
    return saved
