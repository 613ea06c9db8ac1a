"""Subgraphs, mutation outputs and the names of ports, as the reader turns them into a program."""

import dataclasses

import pytest
import torch
from torch._higher_order_ops import map as map_rows, scan, while_loop

import keel
from archives import graph_of, with_json
from support import assert_matches_eager, export

both_forms = pytest.mark.parametrize("decompose", [False, True])


@both_forms
def test_nested_cond(decompose):
    def function(x):
        def positive(x):
            return torch.cond(x.max() > 5, lambda x: (x * 2, x + 1), lambda x: (x * 3, x + 2), (x,))

        return torch.cond(x.sum() > 0, positive, lambda x: (-x, x - 1), (x,))

    ones = torch.ones(3)
    assert_matches_eager(function, ones, also=[(ones * 9,), (-ones,)], decompose=decompose)


@both_forms
def test_while_loop(decompose):
    def function(count, a, b):
        return while_loop(lambda n, a, b: n > 0, lambda n, a, b: (n - 1, b.clone(), a + b), (count, a, b))

    a, b = torch.randn(2), torch.randn(2)
    assert_matches_eager(function, torch.tensor(5), a, b, also=[(torch.tensor(0), a, b)], decompose=decompose)


@both_forms
def test_map_and_scan(decompose):
    def function(xs, w):
        mapped = map_rows(lambda x, w: ((x * w).sum(), x + w), xs, w)
        return mapped, scan(lambda carry, x: (carry * w + x, carry - x), torch.zeros(3), xs)

    w, shapes = torch.randn(3), [{0: torch.export.Dim.AUTO}, None]
    also = [(torch.randn(1, 3), w), (torch.randn(6, 3), w)]
    assert_matches_eager(function, torch.randn(4, 3), w, dynamic_shapes=shapes, also=also, decompose=decompose)


def test_regions_without_gradients():
    def function(x):
        y = x + 1
        with torch.no_grad():
            y.mul_(2)
        y = y.sin()
        with torch.no_grad():
            a, b = y.cos(), y * 3
        return a + b

    assert_matches_eager(function, torch.randn(3))


def test_autocast_regions():
    def function(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            low = x @ w
            with torch.autocast("cpu", enabled=False):
                full = x @ w
        return low, full

    assert_matches_eager(function, torch.randn(3, 4), torch.randn(4, 2))


def test_autocast_for_another_device_is_refused():
    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ x

    def move_to_cuda(document):
        graph_of(document)["nodes"][0]["inputs"][0]["arg"] = {"as_string": "cuda"}

    with pytest.raises(keel.UnsupportedError, match="autocast for the device type 'cuda'"):
        keel.load(with_json(export(function, torch.ones(2, 2)), move_to_cuda))


class Swap(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("a", torch.tensor([1.0, 2.0]))
        self.register_buffer("b", torch.tensor([3.0, 4.0]))

    def forward(self, x):
        old = self.a.clone()
        self.a.copy_(self.b)
        self.b.copy_(x)
        x.copy_(old)
        return old, self.a * 1


@both_forms
def test_mutations_act_at_once(decompose):
    assert_matches_eager(Swap(), torch.tensor([5.0, 6.0]), decompose=decompose)


def test_mutations_whose_values_are_each_others_targets():
    """Newer exporters put a copy between the two. The schema does not promise one."""

    def read_directly(document):
        graph = graph_of(document)
        a, b, x = graph["inputs"]
        graph.update(nodes=[], outputs=[b, x, a, a, b])

    x = torch.tensor([5.0, 6.0])
    runner = keel.load(with_json(export(Swap(), x, decompose=True), read_directly)).runner()
    assert [result.tolist() for result in (*runner(x), x)] == [[1, 2], [3, 4], [1, 2]]
    assert [result.tolist() for result in (*runner(x), x)] == [[3, 4], [5, 6], [3, 4]]


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    loss: torch.Tensor | None
    hidden: tuple


torch.export.register_dataclass(Result, serialized_type_name="test_graphs.Result")


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: x + 1, ["output"]),
        (lambda x: (x + 1, None, [x + 2, 3]), ["output_0", "output_2.0", "output_2.1"]),
        (lambda x: Result(x + 1, None, (x + 2,)), ["logits", "hidden.0"]),
        (lambda x: {"a.b": x + 1, "a": {"b": x + 2}}, ["a.b", "a.b_1"]),
    ],
)
def test_output_names(function, names):
    assert [port.name for port in keel.load(export(function, torch.ones(2))).outputs] == names
