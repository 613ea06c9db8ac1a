"""Exporting several of a module's methods into one archive, in which they share its weights and its state.

Each is exported and verified by itself, as forward() is. Their files are then joined, and verified once more together.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import wraps
from pathlib import Path
from typing import Any

import torch

from keel._errors import DataError, Error, InputError, UsageError
from keel._exporting import eager, joining, modules, serialize
from keel._exporting.example import Example
from keel._exporting.save import Saved, drafting
from keel._exporting.settings import Settings
from keel._exporting.verify import effects_of, relative_error
from keel._model import Model

_Call = tuple[str, Example]


def export(
    module: torch.nn.Module,
    path: Path,
    forward: Example,
    methods: Mapping[str, Sequence[Any] | Mapping[str, Any]],
    dynamic: modules.Dynamic,
    settings: Settings,
) -> None:
    examples = _examples(module, forward, methods)
    shares = _share_out(module, examples, dynamic)
    with drafting(path) as draft:
        part = draft.parent / "part" / draft.name
        part.parent.mkdir()
        saved: dict[str, Saved] = {}
        with joining.JoinedArchive(draft, settings.files_to_store()) as archive:
            for name, example in examples.items():
                with _naming(name), _keeping_attributes(module), _as_forward(module, name):
                    saved[name] = modules.export(module, part, example, shares[name], settings)
                archive.add(name, part, saved[name].program)
        model = settings.load(draft)
        serialize.require_shared_state([each.program for each in saved.values()], model.state_ports)
        _verify_together(model, module, saved)


def _examples(
    module: torch.nn.Module, forward: Example, methods: Mapping[str, Sequence[Any] | Mapping[str, Any]]
) -> dict[str, Example]:
    examples = {"forward": forward} if forward.args or forward.kwargs else {}
    for name, given in methods.items():
        if name in examples:
            raise UsageError("forward() has an example both in `args` and in `methods`")
        if name == "model":
            raise UsageError("a method cannot be named 'model', which is what a .pt2 file calls forward()")
        if not callable(getattr(module, name, None)):
            raise UsageError(f"`methods` names {name!r}, but {type(module).__name__} has no such method")
        examples[name] = Example.of((), given) if isinstance(given, Mapping) else Example.of(given, {})
    return examples


def _share_out(
    module: torch.nn.Module, examples: Mapping[str, Example], dynamic: modules.Dynamic
) -> dict[str, modules.Dynamic]:
    """Each method gets the part of `dynamic` that names its own inputs."""
    if not isinstance(dynamic, Mapping):
        return dict.fromkeys(examples, dynamic)
    dimensions = {name: list(each) for name, each in dynamic.items()}
    inputs = {}
    for method, example in examples.items():
        with _as_forward(module, method):
            inputs[method] = modules.tensor_names(module, example)
    modules.require_known_names(dimensions, list({name: None for names in inputs.values() for name in names}))
    return {
        method: {name: dimensions[name] for name in names if name in dimensions} for method, names in inputs.items()
    }


@contextmanager
def _naming(method: str) -> Iterator[None]:
    try:
        yield
    except Error as failure:
        failure.args = (f"method {method!r}: {failure}",)
        raise


@contextmanager
def _keeping_attributes(root: torch.nn.Module) -> Iterator[None]:
    """Restores plain attributes. A value that one method leaves there would be traced as a constant of the next."""
    before = [(vars(module), dict(vars(module))) for module in root.modules()]
    try:
        yield
    finally:
        for attributes, saved in before:
            for name in attributes.keys() - saved.keys():
                del attributes[name]
            attributes.update(saved)


def _as_forward(module: torch.nn.Module, name: str) -> AbstractContextManager[None]:
    """Makes a call of the module a call of its method, since torch.export traces nothing else.

    The module's own hooks belong to forward(), so they are set aside. The method itself sees the module as it was, and
    so may call forward().
    """
    if name == "forward":
        return nullcontext()
    method: Callable[..., Any] = getattr(module, name)
    hooks = ("_forward_pre_hooks", "_forward_hooks")
    own = {key: getattr(module, key) for key in ("forward", *hooks)}

    @wraps(method.forward if isinstance(method, torch.nn.Module) else method)
    def forward(*args: Any, **kwargs: Any) -> Any:
        with modules.overriding(module, own):
            return method(*args, **kwargs)

    return modules.overriding(module, {"forward": forward} | {key: OrderedDict() for key in hooks})


def _eager_effects(module: torch.nn.Module, calls: Sequence[_Call], seed: int) -> list[list[torch.Tensor]]:
    """Returns the effects of the calls, up to the first that the module refuses, as when its cache is full."""
    effects = []
    with _keeping_attributes(module), eager.borrowed(module), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        with suppress(Exception):
            for name, example in calls:
                effects += effects_of(module if name == "forward" else getattr(module, name), [example.copy()])
    return effects


def _verify_together(model: Model, module: torch.nn.Module, saved: Mapping[str, Saved]) -> None:
    """Calls each method both before and after every other, on one runner and on the module."""
    given = [(name, each.verifier.example) for name, each in saved.items()]
    calls = [*given, *((name, example.perturbed()) for name, example in reversed(given)), *given]
    tolerance = max(each.verifier.tolerance(each.program) for each in saved.values())
    runner = model.runner()
    oracles = zip(_eager_effects(module, calls, 0), _eager_effects(module, calls, 1), strict=False)
    for position, (expected, with_other_draws) in enumerate(oracles):
        name, example = calls[position]
        try:
            (actual,) = effects_of(runner.methods[name], [example.copy_on_cpu()])
        except (InputError, DataError):  # A clear refusal is no wrong answer.
            return
        is_random = any(map(relative_error, with_other_draws, expected))
        is_same = len(actual) == len(expected) and max(map(relative_error, actual, expected), default=0) <= tolerance
        if not is_random and not is_same:
            earlier = ", ".join(repr(other) for other, _ in calls[:position]) or "nothing"
            raise Error(
                f"the exported method {name!r} differs from the module's after calls of {earlier}. Whatever one call "
                "leaves for another must be in a registered buffer: Python attributes are constants in a .pt2 file"
            )
