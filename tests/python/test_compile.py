"""The torch.compile backend."""

import copy
import gc
import pickle
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close

import keel
from keel._compile import cuts, direct, roles
from keel._compile.graph import CompiledGraph
from keel._compile.segment import RefusalError, Segment, Settings
from programs import assert_passes_silently
from support import Counts, with_unknown_operators


@pytest.fixture(autouse=True)
def _no_earlier_graphs():
    torch.compiler.reset()


def compiled(model, **options):
    return torch.compile(model, backend="keel", **options)


def test_it_needs_no_import_and_no_compiler_and_registers_no_device():
    code = """
        import torch
        x = torch.randn(3)
        torch.testing.assert_close(torch.compile(lambda x: x.sin() + 1, backend="keel")(x), x.sin() + 1)
        import keel
        assert keel.metrics()["executions"] == 1 and not hasattr(torch, "keel")
    """
    assert_passes_silently(code, PATH="", CXX="missing")


def test_dynamic_sizes_share_a_graph():
    layer = nn.Linear(4, 6)

    def model(x):
        return layer(x).view(x.shape[0] * 2, -1).softmax(0) / x.shape[0], x.shape[0] + 1

    fast, counts = compiled(model, dynamic=True), Counts()
    for batch in (3, 5, 7):
        x = torch.randn(batch, 4, requires_grad=True)
        results = fast(x), model(x)
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.square().sum(), x) for y, _ in results))
    assert (counts.compiles, counts.fallbacks) == (2, {})


def test_graph_breaks():
    def model(x):
        y = x.cos()
        return y + 1 if y.sum() > 0 else y - 1

    for x in (torch.zeros(3), torch.full((3,), 3.0)):
        assert_close(compiled(model)(x), model(x))


def test_sizes_that_depend_on_data():
    def model(x):
        kept = x[x > 0]
        return kept * kept.shape[0], x + x.max().item()

    x = torch.randn(20)
    assert_close(compiled(model, fullgraph=True)(x), model(x))


def test_only_the_operators_that_keel_lacks_fall_back():
    unknown = with_unknown_operators("opaque")

    def model(x):
        return torch.poisson(-unknown(x @ x).t().abs().clamp(max=0)).exp()

    x, counts = torch.randn(4, 4) / 4, Counts()
    assert_close(compiled(model)(x), model(x))
    assert counts.fallbacks == {"elsewhere.opaque.default": 1, "aten.poisson.default": 1}
    assert counts.executions == 3
    with pytest.raises(RuntimeError, match="fallback is off"):
        compiled(model, options={"fallback": False})(x)


@pytest.mark.parametrize(
    ("refused", "name"),
    [
        (lambda x: torch.ops.aten.threshold(x, 0j, 1 + 0j), "aten.threshold.default"),
        (lambda x: torch.special.chebyshev_polynomial_t(x.sin(), 9999), "aten.special_chebyshev_polynomial_t.n_scalar"),
    ],
    ids=["at load", "when planned"],
)
def test_a_call_that_keel_refuses_falls_back(refused, name):
    def model(x):
        return refused(x + 1).cos()

    x, counts = torch.randn(3, dtype=torch.float64), Counts()
    assert_close(compiled(model)(x), model(x))
    assert list(counts.fallbacks) == [name]


def test_a_refusal_costs_only_its_own_operator_and_repeats_no_work():
    def model(x, z, total):
        total += 1
        y = torch.special.chebyshev_polynomial_t((x + total).sin(), 9999).cos()
        return torch.special.chebyshev_polynomial_t(y, 9998) * 2, torch.linalg.det(z * 2).abs(), z.cumprod(0).exp()

    x, z = torch.randn(3, dtype=torch.float64), torch.randn(2, 2, dtype=torch.complex128)
    fast, total, expected_total = compiled(model), torch.zeros(()), torch.zeros(())
    for _ in range(2):
        counts = Counts()
        assert_close(fast(x, z, total), model(x, z, expected_total))
        assert_close(total, expected_total)
        assert counts.fallbacks["aten.special_chebyshev_polynomial_t.n_scalar"] == 2
        assert not [name for name in counts.fallbacks if not re.search("chebyshev|det|cumprod", name)]


def test_a_refusal_that_names_no_call_is_narrowed_down(monkeypatch):
    def refuse_tanh(segment, arguments):
        if any(node.target is torch.ops.aten.tanh.default for node in segment._body):
            raise RefusalError(keel.UnsupportedError("no kernel"))
        return build(segment, arguments)

    def model(x):
        return ((x + 1).t().sort().values.tanh() * 2).exp().sum(0)

    build, x, counts = Segment._build, torch.randn(3, 4), Counts()
    monkeypatch.setattr(Segment, "_build", refuse_tanh)
    assert_close(compiled(model)(x), model(x))
    assert counts.fallbacks == {"aten.tanh.default": 1}


@torch.library.custom_op("elsewhere::count_rows", mutates_args=())
def count_rows(x: torch.Tensor) -> int:
    return len(x)


count_rows.register_fake(lambda x: torch.library.get_ctx().new_dynamic_size())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.special.chebyshev_polynomial_t(x, 9999), "chebyshev"),
        (lambda x: torch.ops.aten.threshold(x, 0j, 1 + 0j), "complex"),
        (lambda x: x * count_rows(x), "count_rows"),
        (lambda x: x.to(torch.float8_e5m2), "_to_copy"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "cond"),
    ],
)
def test_nothing_is_left_to_pytorch_with_fallback_off(function, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(lambda x: function(x), options={"fallback": False}, fullgraph=True)(torch.randn(3))


def test_a_varying_float_and_the_checks_of_linear_algebra_need_no_fallback():
    def model(x, scale):
        return torch.linalg.inv(x) * scale

    fast, x = compiled(model, options={"fallback": False}, dynamic=True), torch.eye(3) + 0.1
    for scale in (0.5, 0.7):
        assert_close(fast(x, scale), model(x, scale))
    with pytest.raises(keel.DataError):
        fast(x * 0, 0.5)
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(model)(x * 0, 0.5)


def test_cuda_tensors_are_refused_with_fallback_off():
    graph = make_fx(lambda x: [x * 2])(torch.ones(3))
    with FakeTensorMode():
        for node in graph.graph.nodes:
            node.meta["val"] = torch.empty(3, device="cuda")
    with pytest.raises(keel.UnsupportedError, match=r"mul\.Tensor on cuda tensors"):
        CompiledGraph(graph, Settings("cpu", False, 0))


def test_inputs_of_any_strides():
    def model(x, y):
        return (x * y).sum(1), x.reshape(-1)[1:] + 1

    base = torch.randn(2, 3, 4, 5)
    unaligned = torch.frombuffer(bytearray(b"0" + base.numpy().tobytes()), dtype=torch.float32, offset=1)
    pairs = [
        (base.contiguous(memory_format=torch.channels_last), base[:1, :, :1].expand_as(base)),
        (base[:, ::2].mT, torch.tensor(2.0).expand(2, 2, 5, 4)),
        (unaligned.view(2, 3, 5, 4).mT, torch._neg_view(base)),
        (base[:0].mT, base[:0].mT),
    ]
    fast = compiled(model, options={"fallback": False}, dynamic=False)
    for x, y in pairs:
        assert_close(fast(x, y), model(x, y))


def test_inputs_are_written_in_place():
    def model(cache, columns, a, b, position):
        cache.index_copy_(1, position, a[:2, None])
        columns.mul_(3)
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)
        return cache.sum()

    def make():
        torch.manual_seed(0)
        return torch.randn(4, 2).t(), torch.randn(3, 4)[:, ::2], torch.randn(3), torch.randn(3), torch.tensor([2])

    given, expected, fast = make(), make(), compiled(model, options={"fallback": False})
    assert_close(fast(*given), model(*expected))
    assert_close(given, expected)
    assert given[0]._version > 0
    with pytest.raises(keel.DataError):
        fast(*given[:-1], torch.tensor([4]))
    assert_close(given, expected)


def write_then_read(x, y):
    x.mul_(2)
    return x + y


PAIRS = {
    "apart": lambda data: (data[:4], data[4:]),
    "overlapping": lambda data: (data[:4], data[2:6]),
    "overlapping otherwise": lambda data: (data[3:7], data[:4]),
    "in two storages": lambda data: (torch.from_numpy(data.numpy()[:4]), torch.from_numpy(data.numpy()[1:5])),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("first", PAIRS)
def test_a_write_shows_in_an_input_that_overlaps_it_whatever_was_traced(first, dynamic):
    fast = compiled(write_then_read, dynamic=dynamic)
    for name in (first, *PAIRS):
        data, expected, counts = torch.arange(8.0), torch.arange(8.0), Counts()
        assert_close(fast(*PAIRS[name](data)), write_then_read(*PAIRS[name](expected)))
        assert_close(data, expected)
        if first == "apart":
            assert counts.executions == (name == "apart") == (not counts.fallbacks)


def test_overlapping_inputs_train_as_in_eager():
    fast, results = compiled(write_then_read), []
    for function in (fast, write_then_read):
        leaf = torch.arange(8.0, requires_grad=True)
        outputs = [function(*PAIRS[name](leaf * 1)) for name in ("apart", "overlapping")]
        results.append((outputs, torch.autograd.grad(sum(y.square().sum() for y in outputs), leaf)))
    assert_close(*results)


def test_an_input_that_overlaps_a_written_buffer():
    model = nn.BatchNorm1d(4)
    results = []
    for own in (copy.deepcopy(model), model):

        def step(x, scale, own=own):
            return own(x) * scale

        function, x = step if own is model else compiled(step), torch.arange(8.0).view(2, 4)
        results.append([function(x, scale).detach() for scale in (torch.ones(4), own.running_mean[:])])
    assert_close(*results)


def test_inputs_that_are_only_read_may_overlap():
    fast, data = compiled(lambda total, x, y: total.add_(x * y), options={"fallback": False}), torch.arange(8.0)
    assert_close(fast(torch.zeros(4), data[:4], data[2:6]), data[:4] * data[2:6])
    with pytest.raises(keel.UnsupportedError, match="overlapping inputs"):
        fast(data[3:7], data[:4], data[2:6])
    assert data.equal(torch.arange(8.0))


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_forward_mode_tangents_pass_through(needs_gradient):
    def model(x):
        return x.sin() * 2

    fast, x = compiled(model), torch.randn(3, requires_grad=needs_gradient)
    fast(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones(3))
        assert_close(*(tuple(forward_ad.unpack_dual(function(dual))) for function in (fast, model)))
        counts = Counts()
        assert_close(fast(x), model(x))
        assert (counts.executions, counts.fallbacks) == (1, {})
        strict = compiled(lambda x: x.cos(), options={"fallback": False})
        strict(x)
        with pytest.raises(keel.UnsupportedError, match="forward-mode"):
            strict(dual)


def test_a_tangent_that_a_compiled_function_makes_leaves_it():
    fast, x = compiled(lambda x: forward_ad.make_dual(x, x * 3).sin()), torch.randn(3)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(fast(x)).tangent, x * 3 * x.cos())


def test_reading_an_arguments_tangent_is_an_error_and_never_none():
    fast = compiled(lambda x: forward_ad.unpack_dual(x.sin()))
    with forward_ad.dual_level():
        assert fast(torch.ones(3)).tangent is None
        with pytest.raises(keel.UnsupportedError, match="unpack_dual"):
            fast(forward_ad.make_dual(torch.ones(3), torch.ones(3)))


def test_a_compiled_backward_refuses_a_tangent():
    x = torch.randn(3, requires_grad=True)
    y = compiled(lambda x: x.sin())(x)
    with forward_ad.dual_level(), pytest.raises(keel.UnsupportedError, match="forward-mode"):
        y.backward(forward_ad.make_dual(torch.ones(3), torch.ones(3)))


@pytest.mark.parametrize("part", [(slice(1, None), slice(1, 4)), slice(1, None)])
def test_as_strided_sees_the_storage_around_a_written_input(part):
    def model(x):
        x[0].add_(1)
        x[:, 1].mul_(2)
        return x.as_strided((3, 4), (6, 1)) * 2

    whole = torch.randn(4, 6)
    other = whole.clone()
    assert_close(compiled(model)(whole[part]), model(other[part]))
    assert_close(whole, other)


def test_a_number_is_read_before_its_tensor_is_written():
    def model(x):
        before = x.item()
        x.add_(1)
        return before, x * before

    assert_close(compiled(model, fullgraph=True)(torch.tensor(3)), (3, torch.tensor(12)))


def test_a_compiled_optimizer():
    models = [nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))]
    models.append(copy.deepcopy(models[0]))
    optimizers = [torch.optim.AdamW(model.parameters(), 0.1) for model in models]
    steps = [compiled(optimizers[0].step, options={"fallback": False}), optimizers[1].step]
    for _ in range(3):
        for model, step in zip(models, steps, strict=True):
            model.zero_grad()
            model(torch.ones(3)).square().sum().backward()
            step()
    assert_close(models[0].state_dict(), models[1].state_dict())


def test_a_backward_frees_what_was_saved_as_it_goes(monkeypatch):
    monkeypatch.setattr(cuts, "LEAST_FREED_BYTES", 1)
    alive, saved = [], []
    run = Segment.__call__

    def count_and_run(segment, arguments):
        alive.append(sum(reference() is not None for reference in saved))
        return run(segment, arguments)

    def note(tensor):
        if tensor.dim() == 4 and tensor.shape[0] == 2 and tensor.shape[1] == 8:
            saved.append(weakref.ref(tensor))
        return tensor

    model, x = nn.Sequential(*(nn.Conv2d(8 if i else 3, 8, 3, padding=1) for i in range(5))), torch.randn(2, 3, 6, 6)
    expected = torch.autograd.grad(model(x).square().sum(), model.parameters())
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        y = compiled(model)(x)
    assert y.is_contiguous()
    assert [reference().is_contiguous(memory_format=torch.channels_last) for reference in saved] == [True] * 4
    monkeypatch.setattr(Segment, "__call__", count_and_run)
    assert_close(torch.autograd.grad(y.square().sum(), model.parameters()), expected, check_stride=True)
    assert alive[0] == 4 and alive[-1] <= 1


@torch.library.custom_op("elsewhere::scale_by_flat", mutates_args=())
def scale_by_flat(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return x * scale.view(-1).view(x.shape)


scale_by_flat.register_fake(lambda x, scale: torch.empty_like(x))


def test_pytorch_gets_a_saved_tensor_with_the_strides_that_were_traced():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, gradient):
            return 2 * scale_by_flat(gradient, *context.saved_tensors)

    def model(x):
        return Square.apply(layer(x)).sum(1)

    layer, x = nn.Conv2d(8, 8, 3), torch.randn(2, 8, 5, 5)
    assert_close(
        *(torch.autograd.grad(f(x).square().sum(), layer.weight) for f in (compiled(model), model)),
        rtol=1e-4,
        atol=1e-4,
    )


def test_a_plain_graph_takes_the_short_way_into_autograd(monkeypatch):
    def model(x, w, unused):
        y = (x @ w).tanh()
        return y.argmax(1), y.sum(0), (x * 2)[:, 1:], unused + 1

    connect, connected = direct.connect, []
    monkeypatch.setattr(direct, "connect", lambda *given: connected.append(given) or connect(*given))
    inputs = torch.randn(2, 3, requires_grad=True), nn.Parameter(torch.randn(3, 4)), torch.ones(2)
    fast, outcomes = compiled(model), []
    for function in (fast, model):
        results = function(*inputs)
        results[2].mul_(3)
        assert [y.requires_grad for y in results] == [False, True, True, False]
        first = torch.autograd.grad(results[1].square().sum(), inputs[:2], retain_graph=True)
        outcomes.append((results, first, torch.autograd.grad(results[1].sum() + results[2].sum(), inputs[:2])))
    assert_close(*outcomes)
    assert len(connected) == 1

    total = fast(*inputs)[1].sum()
    total.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        total.backward()
    total = fast(*inputs)[1].sum()
    inputs[1].detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        total.backward()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("model", [lambda x: x.sin().sum(), lambda x: (x @ x).sum()], ids=["sine", "product"])
def test_a_second_derivative_is_an_error_and_never_zero(model, dynamic):
    fast, x = compiled(model, dynamic=dynamic), torch.randn(3, 3, requires_grad=True)
    with pytest.raises(keel.UnsupportedError, match="double backward"):
        torch.autograd.functional.hessian(fast, x)
    totals = fast(x), model(x)
    with torch.inference_mode():
        assert_close(*(torch.autograd.grad(total, x) for total in totals))


def test_a_later_backward_may_retain_its_graph():
    fast, x = compiled(lambda x: (x @ x).sin() @ x, dynamic=True), torch.randn(3, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(fast(x).sum(), x)
    total = fast(x).sum()
    for _ in range(2):
        assert_close(torch.autograd.grad(total, x, retain_graph=True)[0], expected)


@pytest.mark.parametrize("dynamic", [False, True])
def test_interpolation_picks_the_pixels_that_eager_does(dynamic):
    def model(x):
        resized = [functional.interpolate(x, scale_factor=s, mode=m) for m, s in (("nearest", 1.2), ("bilinear", 1.2))]
        resized.append(functional.interpolate(x[0], scale_factor=2.2, mode="nearest-exact"))
        if dynamic:
            return resized
        resized.append(functional.interpolate(x, scale_factor=1.2, mode="bicubic"))
        resized.append(functional.interpolate(x, size=(2, 3), mode="bilinear", antialias=True))
        resized.append(functional.interpolate(x[None], scale_factor=1.2, mode="trilinear"))
        return [*resized, functional.interpolate(x[0], scale_factor=1.2, mode="linear")]

    x = torch.randn(2, 2, 3, 4, requires_grad=True)
    results = compiled(model, dynamic=dynamic, options={"fallback": False})(x), model(x)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(sum(y.square().sum() for y in each), x) for each in results))


def test_results_are_torchs_own_tensors():
    fast = compiled(lambda x: x * 2)
    expected = torch.full((3,), 2.0)
    uses = [
        lambda y: y.resize_(600)[:3],
        lambda y: torch.add(torch.ones(6), 1, out=y.resize_(0))[:3],
        lambda y: y.share_memory_(),
        lambda y: pickle.loads(pickle.dumps(y)),
        lambda y: y.set_(y.untyped_storage().resize_(64), 0, (3,)),
        lambda y: y.set_(y.untyped_storage().new().resize_(12).copy_(y.untyped_storage()), 0, (3,)),
    ]
    for use in uses:
        assert_close(use(fast(torch.ones(3))), expected)


def test_threads_call_one_graph_at_once():
    fast, inputs = compiled(lambda x: (x @ x).relu().sum(0)), list(torch.randn(64, 32, 32))
    expected = [fast(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fast, inputs)), expected, rtol=0, atol=0)


def test_results_have_eagers_strides_and_aliasing():
    def model(x, total):
        y = x * 2
        total[0] += y.sum()
        return y, y[:, 0], x.transpose(1, 2), torch.as_strided(y, (2, 2), (1, 3), 1) + 1

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    totals = torch.zeros(2), torch.zeros(2)
    results = compiled(model)(x, totals[0])
    assert_close(results, model(x, totals[1]), check_stride=True)
    assert_close(*totals)
    results[0].zero_()
    assert not results[1].any()
    assert results[2].data_ptr() == x.data_ptr()


@pytest.mark.parametrize("freeze", [False, True])
def test_changed_weights_are_seen_unless_frozen(freeze):
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).eval(), torch.randn(2, 3, 8, 8)
    other = copy.deepcopy(model)
    other[0].reset_parameters()
    with torch.no_grad():
        fast, before = compiled(model, options={"freeze": freeze}), model(x)
        assert_close(fast(x), before)
        model[0].weight.data.mul_(2)
        assert_close(fast(x), before if freeze else model(x))
        assert_close(compiled(other, options={"freeze": freeze})(x), other(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_buffer_that_another_graph_writes_is_not_frozen(mode):
    class Counter(nn.Linear):
        def forward(self, x):
            self.calls.add_(1)
            torch._dynamo.graph_break()
            return functional.linear(x * self.calls, self.weight)

    with mode():
        model, x = Counter(3, 2), torch.randn(4, 3)
        model.register_buffer("calls", torch.zeros(3))
        fast, reference, counts = compiled(model, options={"freeze": True}), copy.deepcopy(model), Counts()
        for _ in range(5):
            assert_close(fast(x), reference(x))
    assert counts.compiles <= 3


def test_graphs_share_one_copy_of_a_frozen_weight(monkeypatch):
    programs, build = [], Segment._build
    monkeypatch.setattr(Segment, "_build", lambda *given: programs.append(build(*given)) or programs[-1])
    model = nn.Linear(1024, 2048)
    fast, size = compiled(model, options={"freeze": True}, dynamic=False), model.weight.nbytes
    with torch.no_grad():
        for rows in (1, 9, 2):
            if rows == 2:
                model.weight.data[5, 7] += 1  # a new graph takes the weights as they are by then
            x = torch.randn(rows, 1024)
            assert_close(fast(x), model(x))
        assert [round(program.peak_bytes() / size) for program in programs] == [1, 0, 1]

        # The borrower outlives every other use of its lender.
        borrower, programs[:] = programs[1], []
        torch.compiler.reset()
        gc.collect()
        model.weight.data[5, 7] -= 1
        x = torch.randn(9, 1024)
        assert_close(borrower.run((x,), 1), [model(x)])


def test_generation_with_a_static_cache_compiles_two_graphs():
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    config.initializer_range = 1.0
    model, prompt = transformers.GPT2LMHeadModel(config).eval(), torch.tensor([[3, 7, 9]])
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "cache_implementation": "static", "pad_token_id": 0}
    expected, counts = model.generate(prompt, **options), Counts()
    model.forward = compiled(model.forward, options={"freeze": True, "fallback": False})
    for _ in range(2):
        assert model.generate(prompt, **options).equal(expected)
    assert (counts.compiles, counts.executions) == (2, 16)


def test_dropout_follows_the_seed_and_its_backward_uses_the_same_mask():
    fast, x = compiled(functional.dropout), torch.ones(200, requires_grad=True)
    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    torch.manual_seed(1)
    assert fast(x).equal(first)
    assert not first.equal(second)
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_autocast_leaves_alone_what_was_traced_outside_it(monkeypatch):
    def model(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    monkeypatch.setattr(roles, "_is_known", lambda name: False)
    x = torch.randn(3, 3, requires_grad=True)
    with torch.autocast("cpu"):
        assert_close(compiled(model)(x), model(x))


def test_bfloat16_autocast():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU()), torch.randn(2, 8)
    with torch.autocast("cpu"):
        assert_close(compiled(model)(x), model(x))


def test_a_bad_index_is_an_exception():
    fast = compiled(nn.Embedding(3, 2))
    with pytest.raises(RuntimeError, match="out of range"):
        fast(torch.tensor([3]))
    assert fast(torch.tensor([2])).shape == (1, 2)


def test_an_unknown_option_is_refused():
    with pytest.raises(RuntimeError, match="'frozen'"):
        compiled(torch.sin, options={"frozen": True})(torch.ones(1))


def test_tensors_on_the_lazy_device(dev):
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    expected = model(x)
    assert_close(compiled(model.to(dev))(x.to(dev)).cpu(), expected)
