"""keel.export and keel.convert get round the usual failures, and write only what they have verified."""

import json
import math
import re
import subprocess

import pytest
import torch
import transformers
from torch import nn
from torch.jit._async import fork, wait  # PyTorch 2.16 has dropped the public names of these four
from torch.jit._script import script
from torch.jit._trace import trace

import keel
from support import Function, assert_close, with_unknown_operators

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.pt2"


def tiny(factory, architecture, **sizes):
    sizes |= {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return factory.from_config(transformers.AutoConfig.for_model(architecture, max_position_embeddings=24, **sizes))


def small_cnn():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout())


class TestExport:
    def test_an_encoder_from_one_sentence_that_is_also_its_own_mask(self, path):
        module, ones = tiny(transformers.AutoModel, "bert", intermediate_size=32), torch.ones(1, 5, dtype=torch.long)
        keel.export(module, path, kwargs={"attention_mask": ones, "input_ids": ones})
        model = keel.load(path)
        assert model.inputs[0].max_shape == (None, 24)

        ids, mask = torch.randint(50, (3, 9)), (torch.arange(9) < torch.tensor([[9], [2], [5]])).long()
        assert_close(model(ids, mask), module.eval()(ids, mask), of_largest=2e-4)

    @pytest.mark.parametrize(("architecture", "sizes"), [("gpt2", {}), ("llama", {"intermediate_size": 32})])
    def test_a_decoder_loses_its_cache(self, path, architecture, sizes):
        module = tiny(transformers.AutoModelForCausalLM, architecture, **sizes).eval()
        keel.export(module, path, (torch.randint(50, (1, 4)),))
        ids = torch.randint(50, (3, 7))
        assert_close(keel.load(path)(ids).logits, module(ids).logits, of_largest=2e-4)

    def test_the_file_is_ordinary_and_keel_check_finds_pytorchs_outputs(self, path, keel_command):
        module, x = small_cnn(), torch.randn(1, 3, 8, 8)
        keel.export(module, path, (x,))
        assert module.training and module[1].num_batches_tracked == 0
        assert_close(torch.export.load(path).module()(x), module.eval()(x))
        report = subprocess.run([keel_command, "check", path, "--json"], capture_output=True, check=True).stdout
        assert [each["against"] for each in json.loads(report)["comparisons"]] == ["reference", "pytorch"]

    @pytest.mark.parametrize(
        ("dynamic", "shape"), [(True, (None, 3, None, None)), (False, (1, 3, 8, 8)), ({"input": [0]}, (None, 3, 8, 8))]
    )
    def test_choosing_dynamic_sizes(self, path, dynamic, shape):
        keel.export(small_cnn(), path, (torch.randn(1, 3, 8, 8),), dynamic=dynamic)
        assert keel.load(path).inputs[0].shape == shape

    def test_a_size_that_cannot_vary(self, path):
        with pytest.raises(keel.Error, match=r"fixes them: input.shape\[1\] = 4"):
            keel.export(nn.Linear(4, 2), path, (torch.ones(2, 4),), dynamic={"input": [0, -1]})
        with pytest.raises(keel.UsageError, match="names 'x', but the tensors are 'input'"):
            keel.export(nn.Linear(4, 2), path, (torch.ones(2, 4),), dynamic={"x": [0]})
        assert not path.exists()

    def test_a_batch_of_one_that_takes_its_own_path_stays_fixed(self, path):
        with pytest.warns(UserWarning, match="stay fixed"):
            keel.export(Function(lambda x: x + 1 if len(x) == 1 else x - 1), path, (torch.ones(1, 3),))
        assert keel.load(path).inputs[0].shape == (1, None)

    def test_sizes_that_pytorch_cannot_save_are_fixed(self, path):
        with pytest.warns(UserWarning, match="only first dimensions are dynamic"):
            keel.export(Function(lambda x: x[:, : round(x.shape[1] / 3)]), path, (torch.ones(2, 7),))
        assert keel.load(path).inputs[0].shape == (None, 7)

    @pytest.mark.filterwarnings("error:keel")
    def test_sizes_that_are_rounded_stay_dynamic(self, path):
        def function(x):
            rows, columns = x.shape
            return x[: math.floor(rows * 0.7), : math.ceil(columns / 3)], math.floor(-rows / 4), abs(rows - columns)

        keel.export(Function(function), path, (torch.ones(5, 8),))
        model = keel.load(path)
        for x in torch.randn(10, 9), torch.randn(8, 13):
            assert_close(model(x), function(x))
            assert_close(torch.export.load(path).module()(x), function(x))

    def test_nested_arguments_and_those_that_forward_does_not_name(self, path):
        class Scale(nn.Module):
            def forward(self, batch, *, factor=2, **others):
                return batch["x"] * factor + others["bias"]

        module, bias = Scale(), torch.randn(3)
        keel.export(module, path, ({"x": torch.ones(1, 3)},), {"bias": bias, "factor": 3}, dynamic={"batch.x": [0]})
        batch = {"x": torch.randn(5, 3)}
        assert_close(keel.load(path)(batch, bias=bias), module(batch, factor=3, bias=bias))
        assert "forward" not in vars(module)

    def test_named_results_of_torch(self, path):
        x = torch.randn(3, 4)
        keel.export(Function(lambda x: x.max(0)), path, (x,))
        assert_close(keel.load(path)(x), x.max(0))

    def test_state_and_arguments_are_left_as_they_were(self, path):
        class Accumulator(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("total", torch.zeros(()))

            def forward(self, x):
                return self.total.add_(x.mul_(2).sum())

        module, x = Accumulator(), torch.ones(3)
        keel.export(module, path, (x,))
        assert module.total == 0 and x.eq(1).all()
        runner = keel.load(path).runner()
        assert [runner(torch.ones(2)).item() for _ in range(2)] == [4, 8]

    def test_a_random_module(self, path):
        with pytest.warns(UserWarning, match="random"):
            keel.export(Function(torch.randn_like), path, (torch.ones(3),))
        assert not keel.load(path).extra_files

    @pytest.mark.parametrize(
        ("module", "words"),
        [
            (Function(lambda x: x + torch.compiler.is_exporting()), r"differs .* shape \[3\]"),
            (Function(lambda x: x * (3 if torch.compiler.is_exporting() else len(x))), r"differs .* shape \[4\]"),
            (Function(lambda x: x if x.sum() > 0 else -x), "torch.export failed"),
            (with_unknown_operators("first"), "elsewhere.first"),
        ],
    )
    def test_a_failure_leaves_the_old_file(self, path, module, words):
        path.write_text("precious")
        with pytest.raises(keel.Error, match=words):
            keel.export(module, path, (torch.ones(3),))
        assert path.read_text() == "precious" and list(path.parent.iterdir()) == [path]


class TestHeldSizes:
    @pytest.mark.parametrize(
        ("function", "words"),
        [
            (lambda x, y: sum(x.unbind(1)) + y.sum(), r"fixed.*: args_0.shape\[1\] = 4\. "),
            (lambda x, y: sum((x * y).unbind(1)), r"fixed.*: args_0.shape\[1\] = 4, args_1.shape\[1\] = 4\. "),
            (lambda x, y: x.view(len(x), -1) + y, r"fixed.*: args_0.shape\[0\] = 6, args_1.shape\[0\] = 6\. "),
            (lambda x, y: x + y if x.shape == y.shape else x, r"tied.*args_1.shape\[0\] == args_0.shape\[0\]"),
            (lambda x, y: x.t() if x.shape[0] > x.shape[1] else x, r"tied.*args_0.shape\[0\] > args_0.shape\[1\]"),
        ],
        ids=["loop", "together", "len", "equal", "ordered"],
    )
    def test_a_size_that_only_the_file_holds_is_named(self, path, function, words):
        with pytest.warns(UserWarning, match=words):
            keel.export(Function(function), path, (torch.ones(6, 4), torch.ones(6, 4)))

    @pytest.mark.filterwarnings("error:keel")
    def test_what_the_module_needs_or_the_caller_fixes_is_not(self, path):
        linear, x = nn.Linear(4, 2), torch.ones(6, 4)
        keel.export(Function(lambda x, y: linear(x + y)), path, (x, x))
        keel.export(Function(lambda x: sum(x.unbind(1))), path, (x,), dynamic={"args.0": [0]})


def refuses(condition):
    return pytest.raises(keel.InputError, match=re.escape(f"condition {condition}"))


class Stream(nn.Module):
    """Only its state shows that one sample is treated differently."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(()))

    def forward(self, x):
        result = x * self.total
        self.total.add_(x.sum() * (2 if x.shape[0] == 1 else 1))
        return result


def needs_two(x):
    assert x.shape[0] > 1
    return x * 2


class TestSmallSizes:
    @pytest.mark.parametrize(
        "module",
        [
            Function(lambda x: x * 3 if x.shape[0] == 1 else x * 2),
            Function(lambda x: x[0] if x.shape[0] == 1 else x),
            Function(lambda x: (x * 2, x.add_(1) if x.shape[0] == 1 else x)[0]),
            Function(lambda x: x.double() if x.shape[0] == 1 else x * 1),
            Function(lambda x: (x * (2 if x.shape[0] == 1 else 1)).index_fill(1, torch.tensor([0]), -1e9)),
            Function(needs_two),
            Stream(),
        ],
        ids=["values", "shape", "input", "dtype", "masked", "exception", "state"],
    )
    def test_a_batch_of_one_is_refused_where_it_differs(self, path, module):
        with pytest.warns(UserWarning, match=r"refuses \w+.shape\[0\] = 1"):
            keel.export(module, path, (torch.zeros(3, 2),))
        model, one = keel.load(path), torch.ones(1, 2)
        assert model.runner()(torch.ones(4, 1)).shape == (4, 1)
        with refuses(f"{model.inputs[0].name}.shape[0] != 1"):
            model.runner()(one)
        with pytest.raises(AssertionError, match="Guard failed"):
            torch.export.load(path).module()(one)

    @pytest.mark.parametrize("mask", [torch.ones(3, 2, dtype=torch.bool), torch.ones(3, 2, dtype=torch.int64)])
    def test_a_branch_that_a_mask_of_ones_hides(self, path, mask):
        def function(x, mask):
            return x + 1 if x.shape[0] == 1 else x * mask + 1

        with pytest.warns(UserWarning, match="refuses"):
            keel.export(Function(function), path, (torch.zeros(3, 2), mask))
        with refuses("args_0.shape[0] != 1"):
            keel.load(path)(torch.ones(1, 2), torch.zeros_like(mask[:1]))

    @pytest.mark.parametrize(
        "function",
        [lambda x: x.mean(0) if x.shape[0] else x.sum(0), lambda x: x * 2 if x.numel() else x.new_zeros(1, 2)],
        ids=["values", "shape"],
    )
    def test_an_empty_batch_is_refused_where_it_differs(self, path, function):
        keel.export(Function(function), path, (torch.ones(3, 2),))
        model = keel.load(path)
        assert_close(model(torch.ones(1, 2)), function(torch.ones(1, 2)))
        with refuses("args_0.shape[0] != 0"):
            model(torch.ones(0, 2))

    def test_an_empty_batch_runs_where_it_agrees(self, path):
        keel.export(Function(lambda x: (x.relu(), x.sum(0))), path, (torch.ones(3, 4, 2, 2),))
        positive, total = keel.load(path)(torch.ones(0, 4, 2, 2))
        assert positive.shape == (0, 4, 2, 2) and total.equal(torch.zeros(4, 2, 2))

    def test_tied_sizes_are_tried_together_and_equal_ones_apart(self, path):
        def function(scale, x, batch):
            return (x + batch["y"]) * (scale if x.shape[1] == 1 else 1)

        with pytest.warns(UserWarning, match="refuses"):
            keel.export(Function(function), path, (5, torch.ones(3, 3), {"y": torch.ones(3, 3)}))
        model = keel.load(path)
        assert model(5, torch.ones(1, 2), {"y": torch.ones(1, 2)}).tolist() == [[2, 2]]
        with refuses("args_1.shape[1] != 1"):
            model(5, torch.ones(2, 1), {"y": torch.ones(2, 1)})

    def test_only_the_combination_that_differs_is_refused(self, path):
        with pytest.warns(UserWarning, match="refuses"):
            keel.export(Function(lambda x: -x if x.shape[0] * x.shape[2] == 1 else x), path, (torch.ones(2, 3, 4),))
        model = keel.load(path)
        assert model(torch.ones(1, 1, 2)).sum() == model(torch.ones(2, 1, 1)).sum() == 2
        with refuses("args_0.shape[0] != 1 or args_0.shape[2] != 1"):
            model(torch.ones(1, 3, 1))

    @pytest.mark.filterwarnings("error:keel")
    @pytest.mark.parametrize("architecture", ["bert", "llama"])
    def test_a_transformer_takes_one_token(self, path, architecture):
        module = tiny(transformers.AutoModel, architecture, intermediate_size=32).eval()
        ids = torch.randint(50, (2, 4))
        keel.export(module, path, (ids, torch.ones_like(ids)))
        for x in (ids[:1], ids[:, :1], ids[:1, :1]):
            mask = torch.ones_like(x)
            assert_close(keel.load(path)(x, mask).last_hidden_state, module(x, mask)[0], of_largest=2e-4)


class Viewing(nn.Module):
    def __init__(self, view, *, writes, persistent=True):
        super().__init__()
        self.writes = writes
        self.register_buffer("whole", torch.tensor([1.0, 2, 3, 4]))
        self.register_buffer("part", view(self.whole), persistent)

    def forward(self, x):
        if self.writes:
            self.whole.add_(1)
        return x * self.part + self.whole[0]


class TestWhatSavingLoses:
    @pytest.fixture(params=["load", "export"])
    def load(self, request, path):
        def load(module, x):
            if request.param == "load":
                return keel.load(torch.export.export(module, (x,)))
            keel.export(module, path, (x,), dynamic=False)
            return keel.load(path)

        return load

    @pytest.mark.parametrize("persistent", [True, False])
    def test_a_negated_view_keeps_its_sign(self, load, persistent):
        module = Viewing(lambda x: x.view(torch.complex64).conj().imag, writes=False, persistent=persistent)
        assert load(module, torch.ones(2))(torch.ones(2)).tolist() == [-1, -3]
        assert module.part.is_neg()

    def test_zeros_without_a_storage(self, load):
        module = Viewing(lambda x: torch._efficientzerotensor(2), writes=False)
        assert load(module, torch.ones(2))(torch.ones(2)).tolist() == [1, 1]

    @pytest.mark.parametrize("writes", [False, True])
    def test_two_storages_over_one_array(self, load, writes):
        module, array = Viewing(lambda x: x, writes=writes), torch.tensor([1.0, 2, 3, 4]).numpy()
        module.whole, module.part = torch.from_numpy(array[:2]), torch.from_numpy(array)
        assert load(module, torch.ones(4)).runner()(torch.ones(4)).tolist() == (
            [4, 5, 5, 6] if writes else [2, 3, 4, 5]
        )

    def test_state_that_stays_shared(self, load):
        runner = load(Viewing(lambda x: x[2:], writes=True), torch.ones(2)).runner()
        assert [runner(torch.ones(2)).tolist() for _ in range(2)] == [[6, 7], [8, 9]]

    @pytest.mark.parametrize(
        ("view", "persistent"),
        [(lambda x: x[2:], False), (lambda x: x[2:].view(torch.int32), True), (lambda x: x[2:]._neg_view(), True)],
        ids=["constant", "dtype", "sign"],
    )
    def test_state_that_would_be_parted_is_refused(self, load, view, persistent):
        with pytest.raises(keel.UnsupportedError, match="'whole', which shares memory with 'part'"):
            load(Viewing(view, writes=True, persistent=persistent), torch.ones(2))


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 2)

    def forward(self, features: torch.Tensor, bias: torch.Tensor, scale: float = 2.0):
        return self.linear(features) * scale + bias

    @torch.jit.export
    def reset(self):
        return 0


class Looping(nn.Module):
    def forward(self, x: torch.Tensor):
        while bool(x.sum() < 10):
            x = x * 2
        return x


class Forking(nn.Module):
    def forward(self, x: torch.Tensor):
        return wait(fork(torch.neg, x)) if x.dim() == 1 else x


class Masking(nn.Module):
    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None):
        return x if mask is None else x * mask


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x: torch.Tensor):
        self.calls += 1
        return x * self.calls


class TestOptions:
    def test_extra_files(self, path):
        keel.export(Function(torch.neg), path, (torch.ones(2),), extra_files={"vocabulary": "αβγ"})
        assert keel.load(path).extra_files["vocabulary"] == "αβγ".encode()
        for files in ({"vocabulary": b"bytes"}, {"keel_methods_share_state": ""}):
            with pytest.raises(keel.UsageError, match=next(iter(files))):
                keel.export(Function(torch.neg), path, (torch.ones(2),), extra_files=files)

    def test_decompositions(self, path):
        module, x = with_unknown_operators("first"), torch.randn(3, 2)
        for operator in (torch.ops.elsewhere.first, torch.ops.elsewhere.first.default):
            keel.export(module, path, (x,), decompositions={operator: lambda x: x * 1})
            assert_close(keel.load(path)(x[:2]), x[:2].relu())
        with pytest.raises(keel.UsageError, match="operators"):
            keel.export(module, path, (x,), decompositions={"first": torch.clone})

    def test_tolerance(self, path):
        module, rough = with_unknown_operators("first"), {torch.ops.elsewhere.first: lambda x: x * 1.01}
        with pytest.raises(keel.Error, match="differs"):
            keel.export(module, path, (torch.ones(3),), decompositions=rough)
        keel.export(module, path, (torch.ones(3),), decompositions=rough, tolerance=0.02)
        assert_close(keel.load(path)(torch.ones(1)), torch.tensor([1.01]))


class TestConvert:
    @pytest.fixture
    def source(self, tmp_path):
        return tmp_path / "m.pt"

    def test_a_trace_with_a_batch_of_one(self, source, path):
        module, x = small_cnn().eval(), torch.randn(1, 3, 8, 8)
        trace(module, x).save(source)
        with pytest.warns(UserWarning, match=r"fixed in m.pt2: input.shape\[1\] = 3$"):
            keel.convert(source, path, (x,))
        other = torch.randn(5, 3, 11, 9)
        assert_close(keel.load(path)(other), module(other))

    def test_a_script_keeps_its_names_and_reports_its_methods(self, source, path):
        module, features, bias = Scripted(), torch.randn(3, 4), torch.randn(2)
        script(module).save(source)
        with pytest.warns(UserWarning, match="are fixed"), pytest.warns(UserWarning, match="these methods: reset"):
            keel.convert(source, path, (features,), {"bias": bias})
        assert_close(keel.load(path)(features=features, bias=bias), module(features, bias))
        with pytest.raises(keel.InputError, match="example of 'bias'"):
            keel.convert(source, path, (features,))

    def test_what_cannot_be_converted(self, source, path):
        with pytest.raises(keel.FileError):
            keel.convert(source, path)
        torch.save({}, source)
        with pytest.raises(keel.FormatError, match="not a TorchScript file"):
            keel.convert(source, path)

    @pytest.mark.parametrize(
        ("module", "words"),
        [
            (Looping, r"(?s)failed at a loop: .*dynamic value of condition.*while bool\(x.sum"),
            (Forking, r"(?s)failed at prim::fork: it has no rule .*fork\(torch.neg"),
            (Masking, "not a string or None, for 'mask'"),
            (Counting, "assigns to 'calls'"),
        ],
    )
    def test_a_failure_gives_its_cause(self, source, path, module, words):
        script(module()).save(source)
        with pytest.raises(keel.Error, match=words):
            keel.convert(source, path, (torch.ones(2),))
        assert not path.exists()
