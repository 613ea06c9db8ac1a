"""Exporting small models, and comparing Keel with eager PyTorch."""

import copy
import functools
import io
import itertools
from collections import Counter
from pathlib import Path

import torch
from torch.export.pt2_archive._package import package_pt2
from torch.utils import _pytree as pytree

import keel


def instruction_sets():
    """The values of KEEL_ISA that this machine can run."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "neon": "asimd",
        "neon_dot": "asimddp",
        "avx2": "avx2",
        "avx2_vnni": "avx_vnni",
        "avx512": "avx512bw",
        "avx512_vnni": "avx512_vnni",
        "avx512_bf16": "avx512_bf16 AuthenticAMD",
    }
    return ["portable", *(name for name, words in needs.items() if flags.issuperset(words.split()))]


class Function(torch.nn.Module):
    """A function as a module. Its inputs are named `args.0`, `args.1` and so on."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def as_module(model):
    return model if isinstance(model, torch.nn.Module) else Function(model)


def export(model, *args, kwargs=None, dynamic_shapes=None, decompose=False, strict=False, extra_files=None):
    """The bytes of a .pt2 file for a module or a function. Neither the module nor the arguments change.

    For a function, `dynamic_shapes` is a tuple with an entry for each positional argument.
    """
    if dynamic_shapes is not None and not isinstance(model, torch.nn.Module):
        dynamic_shapes = (tuple(dynamic_shapes),)
    args, kwargs = copy.deepcopy((args, kwargs))
    program = torch.export.export(as_module(model), args, kwargs, dynamic_shapes=dynamic_shapes, strict=strict)
    if decompose:
        program = program.run_decompositions()
    saved = io.BytesIO()
    torch.export.save(program, saved, extra_files=extra_files)
    return saved.getvalue()


def package(programs):
    """The bytes of an archive of several programs. Each name has a module or a function, and then its arguments."""
    exported = {name: torch.export.export(as_module(model), tuple(args)) for name, (model, *args) in programs.items()}
    saved = io.BytesIO()
    package_pt2(saved, exported_programs=exported)
    return saved.getvalue()


def leaves(tree):
    """The tensors and numbers in a nested value, in order."""
    if isinstance(tree, dict):
        return leaves(list(tree.values()))
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    return [] if tree is None else [tree]


def relative_error(actual, expected):
    """The largest difference, as a fraction of the largest expected value."""
    actual, expected = torch.as_tensor(actual).double(), torch.as_tensor(expected).double()
    assert actual.shape == expected.shape
    return ((actual - expected).abs().max() / expected.abs().max()).item()


def assert_close(actual, expected, *, rtol=None, atol=None, of_largest=None):
    """Compares shapes, dtypes and values, NaN included, at PyTorch's tolerances for each dtype.

    `of_largest` allows instead, in floating results, an error of that fraction of the largest finite value.
    """
    actual, expected = leaves(actual), leaves(expected)
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        if isinstance(wanted, str):
            assert got == wanted
            continue
        tolerances = {"rtol": rtol, "atol": atol}
        if isinstance(wanted, torch.Tensor):
            got = torch.as_tensor(got)
            if not wanted.is_floating_point() and not wanted.is_complex():
                tolerances = {}
            elif of_largest is not None and wanted.numel() > 0:
                tolerances = {"rtol": 0, "atol": of_largest * wanted.nan_to_num(0, 0, 0).abs().max().item()}
        torch.testing.assert_close(got, wanted, equal_nan=True, **tolerances)


def _byte_ranges(tree):
    storages = [leaf.untyped_storage() for leaf in leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.numel()]
    return [range(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages]


def assert_share_no_bytes(results, arguments):
    outputs = _byte_ranges(results)
    pairs = itertools.chain(itertools.combinations(outputs, 2), itertools.product(outputs, _byte_ranges(arguments)))
    for a, b in pairs:
        assert a.stop <= b.start or b.stop <= a.start, "an output shares bytes with an input or another output"


def _rearranged(arguments):
    """Other inputs from the same domain: floats move by one place. Integers stay, as offsets must keep their order."""
    return pytree.tree_map_only(
        torch.Tensor, lambda x: x.roll(1) if x.is_floating_point() or x.is_complex() else x.clone(), arguments
    )


def assert_model_matches(model, eager, *args, kwargs=None, runner=None, runs=3, **tolerances):
    """As `assert_matches_eager`, for a model that is already loaded. Returns Keel's last result."""
    runner = runner or model.runner()
    eager = copy.deepcopy(eager) if model.has_state else eager
    writes_inputs = any(port.is_written for port in model.inputs)

    def call(function, arguments):
        given = copy.deepcopy(arguments)
        with torch.no_grad():
            return function(*given[0], **given[1]), given

    arguments, history = (args, kwargs or {}), []
    for run in range(runs):
        if run > 0:
            others = _rearranged(arguments)
            call(runner, others)
            if model.has_state:
                call(eager, others)
        if run == 0 or model.has_state:
            expected, expected_inputs = copy.deepcopy(call(eager, arguments))
        result, inputs = call(runner, arguments)
        assert_close(inputs, expected_inputs, **(tolerances if writes_inputs else {"rtol": 0, "atol": 0}))
        assert_share_no_bytes(result, inputs)
        history.append((result, expected))

    # Comparing only now also shows that no call changed an earlier result.
    for result, expected in history:
        assert_close(result, expected, **tolerances)
    return history[-1][0]


def assert_matches_eager(
    model,
    *args,
    kwargs=None,
    dynamic_shapes=None,
    decompose=False,
    also=(),
    runs=3,
    rtol=None,
    atol=None,
    of_largest=None,
    **load_options,
):
    """Exports a module or a function on `args`, and checks Keel against eager. Returns the loaded model.

    Stale memory often shows only on a third run. So the inputs run `runs` times on one runner whose arena is filled
    with NaN, with other inputs in between. Inputs must end up as eager leaves them, and outputs must share no bytes.
    `also` lists more tuples of arguments to check in the same way, such as other shapes.
    """
    saved = export(model, *args, kwargs=kwargs, dynamic_shapes=dynamic_shapes, decompose=decompose)
    loaded = keel.load(saved, **{"threads": 2, "poison": True} | load_options)
    runner = loaded.runner()
    tolerances = {"rtol": rtol, "atol": atol, "of_largest": of_largest}
    for arguments in (args, *also):
        runner.reset()
        assert_model_matches(loaded, model, *arguments, kwargs=kwargs, runner=runner, runs=runs, **tolerances)
    return loaded


@functools.cache
def _unknown_operator(name):
    """An identity in a namespace that no runtime knows."""
    operator = torch.library.custom_op(
        f"elsewhere::{name}", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    operator.register_fake(torch.empty_like)
    return operator


def with_unknown_operators(*names):
    """A module that passes its input through a custom operator for each name."""
    operators = list(map(_unknown_operator, names))
    return Function(lambda x: functools.reduce(lambda value, operator: operator(value), operators, x.relu()))


class Counts:
    """What keel.metrics() has counted since this was made."""

    def __init__(self):
        self._before = keel.metrics()

    def __getattr__(self, name):
        now, before = keel.metrics()[name], self._before[name]
        return dict(Counter(now) - Counter(before)) if name == "fallbacks" else now - before
