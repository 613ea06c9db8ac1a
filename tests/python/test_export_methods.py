"""keel.export(methods=...) writes one archive, whose methods share the module's weights and state."""

import copy
import json

import pytest
import torch
import transformers
from torch import nn
from torch.export.pt2_archive._package import load_pt2

import keel
from programs import run
from support import assert_close, with_unknown_operators

X = torch.linspace(-1, 1, 12).view(3, 4)
EXAMPLES = {"remember": (X,), "recall": {"query": X}, "forget": (), "project": (X,)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.pt2"


class Memory(nn.Module):
    """`recall` only reads the buffer, as the weight of a product, where a constant would be packed."""

    def __init__(self, how="in_place", width=4):
        super().__init__()
        self.how, self.project = how, nn.Linear(4, width)
        self.register_buffer("notes", torch.zeros(width, 4), persistent=how != "not_persistent")

    def remember(self, x):
        news = self.project(x).T @ x
        if self.how == "assignment":
            self.notes = self.notes + news
        elif self.how == "slice":
            self.notes[1:] += news[1:]
        else:
            self.notes += news

    def recall(self, query):
        return nn.functional.linear(query, self.notes) + self.notes.sum(1).cos()

    def forget(self):
        self.notes.zero_()

    def forward(self, x):
        self.remember(x)
        return self.recall(x)


def assert_converses_alike(model, module, names):
    runner, module = model.runner(), copy.deepcopy(module)
    for rows, name in enumerate(names, 1):
        arguments = () if name == "forget" else (torch.randn(rows, 4),)
        with torch.no_grad():
            assert_close(runner.methods[name](*arguments), getattr(module, name)(*arguments), of_largest=1e-5)
    assert_close(runner.state(), module.notes, of_largest=1e-5)


@pytest.mark.parametrize("how", ["in_place", "assignment", "slice", "not_persistent"])
def test_a_method_that_only_reads_sees_what_another_wrote(path, how):
    module = Memory(how)
    keel.export(module, path, methods={"recall": (X,), "remember": (X,)})
    assert not module.notes.any() and module.training and "forward" not in vars(module)
    assert_converses_alike(keel.load(path), module, ["recall", "remember", "recall", "remember", "recall"])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    module, path = Memory(width=4096), tmp_path_factory.mktemp("methods") / "m.pt2"
    keel.export(module, path, (X,), methods=EXAMPLES, extra_files={"note": "kept"})
    return module, path


def test_forward_a_submodule_and_methods_without_arguments_or_results(exported):
    module, path = exported
    model = keel.load(path)
    assert list(model.methods) == ["forward", *EXAMPLES] and model.extra_files["note"] == b"kept"
    assert [port.name for port in model.state_ports] == ["notes"]
    assert_converses_alike(model, module, ["forward", "recall", "forget", "recall", "remember", "project", "forward"])
    assert_close(model.methods["project"](X), module.project(X))
    with pytest.raises(keel.UsageError, match="runner"):
        model.methods["recall"](query=X)


def test_each_weight_is_held_once_and_each_method_is_checked(exported, keel_command):
    module, path = exported
    weight_bytes = sum(tensor.nbytes for tensor in module.state_dict().values())
    described = json.loads(run(keel_command, "info", path, "--json"))
    assert described["weights"] == {"tensors": 3, "bytes": weight_bytes}
    for method in described["methods"]:
        report = json.loads(run(keel_command, "check", path, "--method", method["name"], "--json"))
        assert [each["against"] for each in report["comparisons"]].count("pytorch") == len(method["outputs"])


def test_pytorch_loads_the_archive(exported):
    module, path = exported
    programs = load_pt2(path).exported_programs
    assert set(programs) == {"model", *EXAMPLES}
    assert_close(programs["project"].module()(X), module.project(X))
    assert_close(torch.export.load(path).module()(X), copy.deepcopy(module)(X))


def test_a_decomposed_method_shares_state_too(path):
    module = Memory()
    module.project = nn.Sequential(module.project, with_unknown_operators("first"))
    table = {torch.ops.elsewhere.first.default: lambda x: x * 1}
    keel.export(module, path, methods={"remember": (X,), "recall": (X,)}, decompositions=table)
    assert_converses_alike(keel.load(path), module, ["remember", "recall", "remember", "recall"])


def test_equal_buffers_stay_apart(path):
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("left", torch.zeros(4))
            self.register_buffer("right", torch.zeros(4))

        def push(self, x):
            self.left += x

        def peek(self, x):
            return self.right + x

    keel.export(Two(), path, methods={"push": (X[0],), "peek": (X[0],)})
    runner = keel.load(path).runner()
    runner.methods["push"](X[1])
    assert runner.methods["peek"](X[2]).equal(X[2]) and list(runner.state()) == ["left"]


@pytest.mark.parametrize("make", [torch.clone, nn.Parameter])
def test_state_in_a_plain_tensor_or_a_parameter(path, make):
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = make(torch.ones(4))

        def forward(self, x):
            with torch.no_grad():
                self.total.add_(x.sum(0))

        def read(self):
            return self.total * 2

    module = Sum()
    keel.export(module, path, (X,), methods={"read": ()})
    assert module.total.equal(torch.ones(4))
    runner = keel.load(path).runner()
    runner(X)
    assert_close(runner.methods["read"](), (1 + X.sum(0)) * 2)


def test_a_size_that_would_change_a_buffers_shape_is_refused(path):
    class Replaced(Memory):
        def replace(self, x):
            self.notes = x * 2

    with pytest.warns(UserWarning, match="refuses x.shape"):
        keel.export(Replaced(width=3), path, methods={"replace": (X,), "recall": (X,)})
    runner = keel.load(path).runner()
    for rows in (1, 2):
        with pytest.raises(keel.InputError):
            runner.methods["replace"](X[:rows])
    runner.methods["replace"](X)
    assert_close(runner.state(), X * 2)


def test_hooks_belong_to_forward_which_a_method_may_call(path):
    class Hooked(nn.Linear):
        def twice(self, x):
            return self(self(x))

        def plain(self, x):
            return x @ self.weight

    module = Hooked(4, 4)
    module.register_forward_hook(lambda _, __, y: y + 1)
    keel.export(module, path, (X,), methods={"twice": (X,), "plain": (X,)})
    methods = keel.load(path).methods
    assert_close([method(X) for method in methods.values()], [module(X), module.twice(X), module.plain(X)])


@pytest.mark.parametrize("initial", [0, torch.zeros(4)])
def test_state_in_a_python_attribute_is_refused(path, initial):
    class Forgetful(nn.Module):
        def __init__(self):
            super().__init__()
            self.offset = initial

        def shift(self, ids):
            self.offset = 3 if isinstance(initial, int) else ids.float()
            return ids + 1

        def apply_offset(self, ids):
            return ids + self.offset

    module, ids = Forgetful(), torch.arange(4)
    path.write_bytes(b"before")
    with pytest.raises(keel.Error, match="buffer"):
        keel.export(module, path, methods={"shift": (ids,), "apply_offset": (ids,)}, dynamic=False)
    assert module.offset is initial and path.read_bytes() == b"before" and list(path.parent.iterdir()) == [path]


def test_state_that_is_drawn_at_random(path):
    class Shuffled(Memory):
        def draw(self):
            self.notes.copy_(torch.rand_like(self.notes))

    keel.export(Shuffled(), path, methods={"draw": (), "recall": (X,)})
    runner = keel.load(path).runner()
    runner.methods["draw"]()
    module = Memory()
    module.notes = torch.from_numpy(runner.state()["notes"])
    assert module.notes.any()
    assert_close(runner.methods["recall"](X), module.recall(X))


def test_dynamic_names_the_inputs_of_any_method(path):
    keel.export(Memory(), path, methods={"remember": (X,), "recall": (X,)}, dynamic={"query": [0]})
    assert [method.inputs[0].shape for method in keel.load(path).methods.values()] == [(3, 4), (None, 4)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"methods": {"absent": (X,)}}, "Memory has no such method"),
        ({"methods": {"model": (X,)}}, "cannot be named 'model'"),
        ({"methods": {"forward": (X,)}, "args": (X,)}, "both"),
        ({"methods": {"recall": (X,)}, "dynamic": {"x": [0]}}, "the tensors are 'query'"),
        ({"methods": {"recall": (X,)}, "dynamic": {"query": [2]}}, "method 'recall'.*rank is 2"),
    ],
)
def test_mistakes(path, options, words):
    with pytest.raises(keel.UsageError, match=words):
        keel.export(Memory(), path, **options)


class Translator(nn.Module):
    def __init__(self, t5):
        super().__init__()
        self.t5 = t5

    def encode(self, input_ids):
        return self.t5.encoder(input_ids).last_hidden_state

    def decode(self, input_ids, encoded):
        return self.t5(decoder_input_ids=input_ids, encoder_outputs=(encoded,), use_cache=False).logits


@pytest.mark.slow
def test_t5_takes_little_more_than_its_weights(path, keel_command, record_property):
    module = Translator(transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")).eval()
    limit = int(1.05 * sum(weight.nbytes for weight in module.parameters()))
    source, target = torch.randint(32000, (1, 12)), torch.randint(32000, (1, 5))
    with torch.no_grad():
        keel.export(module, path, methods={"encode": (source,), "decode": (target, module.encode(source))})
        runner = keel.load(path, memory_limit=limit).runner()
        source, target = torch.randint(32000, (1, 32)), torch.randint(32000, (1, 8))
        logits = runner.methods["decode"](target, runner.methods["encode"](source))
        assert_close(logits, module.decode(target, module.encode(source)), of_largest=2e-4)
    memory = json.loads(run(keel_command, "bench", path, "--method", "decode", "--runs", 1, "--json"))["memory_bytes"]
    record_property("peak_over_weights", 1.05 * memory["peak"] / limit)
    assert path.stat().st_size <= limit and memory["peak"] <= limit
