"""Tensors on the lazy device: when work runs, views and writes, fallback, errors and saving."""

import copy
import io
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import keel
from support import Counts


def test_tensors_are_plain_and_nothing_runs_until_a_value_is_needed(dev):
    model = nn.Sequential(*(nn.Linear(120, 120) for _ in range(20)))
    x = torch.randn(1, 120)
    expected, counts = model(x), Counts()
    y = model.to(dev)(x.to(dev))
    assert (type(y), y.device, y.shape, counts.executions) == (torch.Tensor, torch.device("keel:0"), (1, 120), 0)
    assert_close(y.cpu(), expected)
    assert (counts.executions, counts.fallbacks) == (1, {})


def test_an_integer_dot_product_needs_no_fallback(dev):
    counts = Counts()
    assert (
        str(torch.tensor([1, 2, 3], device=dev) @ torch.tensor([3, 4, 5], device=dev)) == "tensor(26, device='keel:0')"
    )
    assert counts.fallbacks == {}


def test_dead_tensors_are_never_computed_and_their_memory_goes(dev):
    counts = Counts()
    torch.ones(1000, 1000, device=dev).exp()
    keel.sync()
    assert counts.executions == 0
    large = torch.ones(1000, 1000, device=dev).exp()
    keel.sync()
    assert counts.bytes >= 4_000_000
    counts = Counts()
    del large
    assert counts.bytes <= -4_000_000


def test_a_loop_that_never_syncs_stays_bounded(dev):
    counts, total, part = Counts(), torch.zeros(2**18, device=dev), torch.ones(2**18)
    for _ in range(1000):
        total += part.to(dev)
        assert counts.bytes < 400 * 2**20
    assert total.cpu().eq(1000).all()


def test_views_alias_across_a_sync(dev):
    row = torch.zeros(1, 10, device=dev)
    column = row.view(10, 1)
    keel.sync()
    column[3] = 5
    keel.sync()
    row[0, 4:6] += 1
    assert row[0].tolist() == column[:, 0].tolist() == [0, 0, 0, 5, 1, 1, 0, 0, 0, 0]


def edit_through_views(x, sync):
    x.t()[1::2].mul_(2)
    x.diagonal().add_(x[0].clone())
    sync()
    x[x > 1] = -1
    x.view(torch.int32)[0].bitwise_and_(0x7FFFFFFF)
    x.unfold(1, 2, 2)[..., 0].neg_()
    x.t_().unsqueeze_(0)
    return torch.add(x, 1, out=x.new_empty(0)), x.resize_(20)[:16].sum()


def test_writes_through_views_match_the_cpu(dev):
    x = torch.randn(4, 4)
    assert_close([y.cpu() for y in edit_through_views(x.to(dev), keel.sync)], edit_through_views(x, lambda: None))


WITH_OUT = {
    "mm": lambda x, out: torch.mm(x, x, out=out),
    "cat": lambda x, out: torch.cat([x, x], out=out),
    "softmax": lambda x, out: torch.ops.aten._softmax.out(x, 1, False, out=out),
    "sum": lambda x, out: torch.sum(x, 1, out=out),
    "cumsum": lambda x, out: torch.cumsum(x, 1, out=out),
    "mean": lambda x, out: torch.mean(x, 1, out=out),
    "gather": lambda x, out: torch.gather(x, 1, x.long() * 0, out=out),
    "add": lambda x, out: torch.add(x, x, out=out),
}


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", WITH_OUT)
def test_out_of_any_dtype_gives_the_cpus_answer_or_an_error(dev, name, dtype):
    x = torch.tensor([[0.75, 0.75], [2.0**24, 1.0]])
    out, counts = torch.empty(0, dtype=dtype, device=dev), Counts()
    try:
        expected = WITH_OUT[name](x, torch.empty(0, dtype=dtype))
    except (RuntimeError, TypeError) as error:
        with pytest.raises((type(error), keel.InputError)):
            WITH_OUT[name](x.to(dev), out)
    else:
        assert WITH_OUT[name](x.to(dev), out) is out
        assert_close(out.cpu(), expected, rtol=0, atol=0)
        assert name != "add" or counts.fallbacks == {}


def test_steps_with_draws_and_changing_numbers_compile_a_bounded_number_of_times(dev):
    counts, x, seen = Counts(), torch.arange(200.0, device=dev), set()
    for step in range(100):
        noise = torch.rand(4, device=dev)
        y = (x[step : step + 4] * (step + 0.5) + noise).sum()
        assert y.item() == pytest.approx((4 * step + 6) * (step + 0.5) + noise.cpu().sum().item())
        seen.add(tuple(noise.tolist()))
    assert len(seen) == 100
    assert counts.compiles <= 6


def test_a_copy_to_the_device_is_a_snapshot(dev):
    host = torch.ones(3)
    whole, part = host.to(dev), torch.zeros(6, device=dev)
    part[::2] = host
    scaled = whole * host[0]
    host.zero_()
    keel.sync()
    assert whole.tolist() == part[::2].tolist() == scaled.tolist() == [1, 1, 1]


def tied():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model


def test_tied_weights_stay_tied(dev):
    model = tied()
    weight = model[0].weight
    for device in (dev, "cpu"):
        model.to(device)
        assert model[0].weight is model[1].weight is weight


def reloaded(model, **options):
    saved = io.BytesIO()
    torch.save(model, saved)
    return torch.load(io.BytesIO(saved.getvalue()), weights_only=False, **options)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, reloaded, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_independent_and_keep_ties(dev, duplicate):
    model = tied().to(dev)
    expected = model[0].weight.detach().cpu() + 1
    model[0].weight.data += 1
    other = duplicate(model)
    model[0].weight.data.zero_()
    assert other[0].weight is other[1].weight
    assert other[0].weight.device == dev
    assert_close(other[0].weight.cpu(), expected)


def test_loading_maps_between_devices(dev):
    x = torch.randn(3)
    assert_close(reloaded(x.to(dev), map_location="cpu"), x)
    assert reloaded(x, map_location=dev).device == dev
    assert_close(reloaded(x, map_location="keel").cpu(), x)


def test_draws_follow_the_seed_and_the_saved_state(dev):
    def draw():
        return functional.dropout(torch.ones(100, device=dev)).tolist()

    torch.manual_seed(3)
    first, state, second = draw(), torch.keel.get_rng_state(), draw()
    torch.manual_seed(3)
    with torch.random.fork_rng(device_type="keel"):
        assert draw() == first != second
    assert draw() == first
    torch.keel.set_rng_state(state)
    assert draw() == second


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_draws(dev, reentrant):
    block = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Tanh()).to(dev)
    x = torch.randn(4, 8, device=dev, requires_grad=True)
    gradients = []
    for call in (block, lambda x: checkpoint(block, x, use_reentrant=reentrant)):
        torch.manual_seed(0)
        x.grad = None
        call(x).sum().backward()
        gradients.append(x.grad.cpu())
    assert_close(*gradients)


def test_autocast_casts_as_the_cpu_does(dev):
    def run(model, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            y = model(x)
            loss = functional.mse_loss(y, torch.cat([y[:1], x[1:]]))
        loss.backward()
        return y.cpu(), loss.cpu(), model[0].weight.grad.cpu()

    model, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8)), torch.randn(4, 8)
    results = run(copy.deepcopy(model).to(dev), x.to(dev))
    assert [y.dtype for y in results] == [torch.bfloat16, torch.float32, torch.float32]
    assert_close(results, run(model, x), rtol=2e-2, atol=2e-3)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_train(dev, layer):
    model, x, counts = layer(3, 4, 2, bidirectional=True), torch.randn(5, 2, 3), Counts()
    moved = copy.deepcopy(model).to(dev)
    model(x)[0].square().sum().backward()
    moved(x.to(dev))[0].square().sum().backward()
    assert_close([p.grad.cpu() for p in moved.parameters()], [p.grad for p in model.parameters()])
    assert counts.fallbacks == {}


def test_what_keel_lacks_runs_on_the_cpu_and_is_counted(dev):
    x, counts = torch.rand(4, 4), Counts()
    assert_close(torch._standard_gamma_grad(x.to(dev) * 2, x.to(dev)).cpu(), torch._standard_gamma_grad(x * 2, x))
    assert counts.fallbacks == {"aten._standard_gamma_grad.default": 1}
    assert "aten._standard_gamma_grad.default" in keel.report()


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128, torch.float8_e4m3fn])
def test_other_dtypes_fall_back(dev, dtype):
    x = torch.arange(6.0).view(2, 3)
    assert_close(x.to(dev).to(dtype).t().clone().cpu().to(torch.complex128), x.t().to(torch.complex128))


def test_conjugate_and_negative_views_keep_their_signs(dev):
    def run(z):
        imaginary = z.conj().imag
        return [
            y.cpu().resolve_conj().resolve_neg() for y in (z.conj() @ z, imaginary, imaginary.clone(), imaginary * 2)
        ]

    z = torch.randn(3, 3, dtype=torch.complex64)
    assert_close(run(z.to(dev)), run(z))


def test_the_report_names_the_line_that_forced_a_sync_and_why_it_compiled(dev):
    for size in (101, 102):
        torch.ones(size, device=dev).sinh().sum().item()
    lines = [line for line in keel.report().splitlines() if __file__ in line]
    assert any("item()" in line for line in lines)
    assert any("other shapes" in line for line in lines)


def test_a_shape_error_is_raised_at_the_operation(dev):
    x = torch.ones(2, 3, device=dev)
    with pytest.raises(RuntimeError, match=r"aten\.mm.*\[2, 3\]"):
        x @ x
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2, 3)
    with pytest.raises(RuntimeError, match="keel:1"):
        torch.ones(2, device="keel:1")
    assert x.sum().item() == 6


def test_an_exception_in_a_backward_hook_comes_out_as_itself(dev):
    def fail(gradient):
        raise KeyError("from the hook")

    x = torch.ones(3, device=dev, requires_grad=True)
    y = x * 2
    y.register_hook(fail)
    with pytest.raises(KeyError, match="from the hook"):
        y.sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3, 3]


def test_threads_share_the_device(dev):
    def work(size):
        x = torch.ones(size, device=dev, requires_grad=True)
        for _ in range(50):
            (x * x).sum().backward()
            keel.sync()
        totals[size] = x.grad.sum().item()

    totals = {}
    threads = [threading.Thread(target=work, args=(size,)) for size in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {size: 100 * size for size in range(1, 5)}


def test_the_back_end_cannot_change(dev):
    assert keel.is_available()
    assert keel.device(backend="cpu") == dev
    with pytest.raises(keel.UsageError, match="cannot change"):
        keel.device(backend="cuda")
