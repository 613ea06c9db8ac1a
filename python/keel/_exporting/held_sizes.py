"""Finds the sizes that an export fixed, or tied to others, though the module lets them vary."""

import re
from collections.abc import Iterator, Sequence

import torch

from keel._errors import Error, InputError
from keel._exporting import eager
from keel._exporting.example import Axis, Example, holds_flags
from keel._exporting.verify import other_sizes, tensor_ports, warn
from keel._model import Model

_SIZE = re.compile(r"([\w.]+)\.shape\[(\d+)\]")


def _variations(example: Example, axes: Sequence[Axis]) -> list[Example]:
    """Resizes the axes in a few ways. It skips size 1, at which any two sizes that broadcast would look tied."""
    return [example.resized(axes, size) for size in other_sizes(example.size(axes[0])) if size > 1]


def _refusal(model: Model, example: Example) -> str | None:
    given = example.copy_on_cpu()
    try:
        model.runner()(*given.args, **given.kwargs)
    except InputError as refusal:
        return str(refusal).partition(", but ")[0]
    except Error:  # The shape was accepted, and the values were not.
        pass
    return None


def _groups(example: Example, axis: Axis) -> Iterator[tuple[Axis, ...]]:
    """Yields the axis alone, and then together with axes that the module may need to stay equal to it."""
    alike = [other for other in example.axes if example.size(other) == example.size(axis)]
    yield (axis,)
    yield tuple(other for other in alike if other.dimension == axis.dimension)
    yield from ((axis, other) for other in alike if other > axis)
    yield tuple(alike)


def _needlessly_fixed(module: torch.nn.Module, example: Example, fixed: Sequence[Axis]) -> list[Axis]:
    free: set[Axis] = set()
    groups = dict.fromkeys(tuple(filter(fixed.__contains__, each)) for axis in fixed for each in _groups(example, axis))
    for group in sorted(groups, key=len):
        if free.isdisjoint(group) and any(eager.accepts(module, each) for each in _variations(example, group)):
            free.update(group)
    return sorted(free)


def _is_relation(condition: str) -> bool:
    return len(set(_SIZE.findall(condition))) > 1


def _needless_tie(module: torch.nn.Module, model: Model, example: Example, axis: Axis) -> str | None:
    """If the module lets this size change alone and the file does not, returns the file's reason.

    An upper bound or a required multiple does not count, unless it rules out every change.
    """
    is_related = any(_name(model, axis) in each and _is_relation(each) for each in model.conditions)
    variations, refused = _variations(example, [axis]), []
    for variation in variations:
        if reason := _refusal(model, variation):
            refused.append((variation, reason))
        elif not is_related:
            return None
    suspects = [(each, reason) for each, reason in refused if len(refused) == len(variations) or _is_relation(reason)]
    return next((reason for variation, reason in suspects if eager.accepts(module, variation)), None)


def _name(model: Model, axis: Axis) -> str:
    return f"{tensor_ports(model)[axis.tensor].name}.shape[{axis.dimension}]"


def _fixed_size(model: Model, axis: Axis) -> int | None:
    return tensor_ports(model)[axis.tensor].shape[axis.dimension]


def fixed_sizes(model: Model, axes: Sequence[Axis]) -> str:
    """Lists, as text, the axes whose size the file fixes."""
    return ", ".join(f"{_name(model, x)} = {size}" for x in axes if (size := _fixed_size(model, x)) is not None)


def warn_of_fixed(module: torch.nn.Module, model: Model, example: Example, axes: Sequence[Axis]) -> None:
    if free := _needlessly_fixed(module, example, [axis for axis in axes if _fixed_size(model, axis)]):
        warn(
            f"these sizes are fixed in the file, though the module takes others: {fixed_sizes(model, free)}. "
            "A loop over a size fixes it, and so does making an int of it, as len(x) does and x.shape[0] does not"
        )


def warn_of_tied(module: torch.nn.Module, model: Model, example: Example, axes: Sequence[Axis]) -> None:
    varying = [axis for axis in axes if _fixed_size(model, axis) is None and example.size(axis) > 0]
    # Some modules cut or pad a mask of the wrong size. Nobody relies on that, so ties to a mask get no warning.
    masks = {port.name for port, x in zip(tensor_ports(model), example.tensors, strict=True) if holds_flags(x)}
    reasons = {axis: _needless_tie(module, model, example, axis) for axis in varying}
    if ties := {axis: each for axis, each in reasons.items() if each and masks.isdisjoint(dict(_SIZE.findall(each)))}:
        names = ", ".join(_name(model, axis) for axis in ties)
        why = "; ".join(dict.fromkeys(ties.values()))
        warn(f"these sizes are tied to others in the file, though not in the module: {names}, because {why}")
