"""torch.linalg on what its OpInfo samples leave out: large, badly scaled and degenerate matrices, and failures."""

import functools
import math
import re

import pytest
import torch
from torch import linalg

import keel
from support import Counts, Function, assert_close, assert_matches_eager, export, leaves

DTYPES = [torch.float32, torch.float64, torch.complex64, torch.complex128]


def flat(function):
    """Export cannot save PyTorch's named tuples."""
    return lambda *args: tuple(leaves(function(*args)))


def drawn(*shape, dtype=torch.float64, seed=0):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def precise(x):
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def assert_small(error, scale, dtype):
    """Within a few roundings for each row."""
    assert error.abs().max() <= 8 * max(error.shape) * torch.finfo(dtype).eps * scale


def assert_orthonormal(q):
    assert_small(precise(q).mH @ precise(q) - torch.eye(q.shape[-1]), 1, q.dtype)


def direct(a, b):
    positive, symmetric = a @ a.mH + 50 * torch.eye(a.shape[-1]), a + a.mH
    factor = linalg.cholesky(positive)
    return (
        (
            factor,
            linalg.cholesky(positive, upper=True),
            torch.cholesky_solve(b, factor),
            torch.cholesky_inverse(factor),
        ),
        (linalg.lu(a), linalg.lu_factor(b), linalg.lu_factor(b.mT), linalg.slogdet(a)),
        (linalg.solve(positive, b), linalg.solve(positive, b.mT, left=False), linalg.inv(positive)),
        (linalg.qr(b, "complete"), linalg.qr(b.mT), linalg.ldl_factor(symmetric[..., :40, :40], hermitian=True)),
        (linalg.pinv(b), linalg.svdvals(b), linalg.eigvalsh(symmetric), linalg.matrix_exp(a / 8)),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_blocked_factors_pivots_and_signs_are_pytorchs(dtype):
    a, b = drawn(100, 100, dtype=dtype), drawn(100, 70, dtype=dtype, seed=1)
    function = flat(direct)
    results = keel.load(export(function, a, b), threads=2, poison=True)(a, b)
    for got, wanted in zip(results, function(a, b), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert (got - wanted).abs().max() <= 2000 * torch.finfo(dtype).eps * wanted.abs().max()


def test_small_eigenvectors_and_singular_vectors_usually_have_pytorchs_signs():
    function, a = flat(lambda a: (linalg.eigh(a), linalg.svd(a), linalg.svd(a[..., :2]))), drawn(100, 4, 4)
    for got, wanted in zip(keel.load(export(function, a))(a), function(a), strict=True):
        assert torch.isclose(got.abs(), wanted.abs()).all()
        if torch.backends.mkl.is_available():
            assert torch.isclose(got, wanted).flatten(1).all(1).sum() >= 90


def test_threads_share_one_large_matrix_or_a_batch():
    def function(a, b):
        return linalg.solve(a + 40 * torch.eye(a.shape[-1]), b)

    sizes = torch.export.Dim.DYNAMIC
    model = keel.load(export(function, drawn(3, 5, 5), drawn(3, 5, 2), dynamic_shapes=[(sizes,) * 3] * 2), threads=2)
    for batch, n, count in ((1, 300, 600), (5000, 6, 2), (2, 40, 1)):
        a, b = drawn(batch, n, n), drawn(batch, n, count)
        assert_close(model(a, b), function(a, b))


# ---- Hard matrices, judged by the properties that define each factorisation ----


def hard_matrices(n, dtype):
    a, steps = drawn(n, n, dtype=dtype), torch.arange(n, dtype=torch.float64)
    info = torch.finfo(dtype)
    grades = (info.tiny ** (steps / n / 2)).to(dtype)
    shift = torch.diag(torch.ones(n - 1), 1)
    turn = torch.block_diag(*[torch.tensor([[1.0, -2], [2, 1]])] * (n // 2)).to(dtype)
    mixing = torch.eye(n) + a / n
    cases = {
        "zeros": a * 0,
        "ones": torch.ones(n, n),
        "rank 2": a[:, :2] @ a[:2],
        "huge": a * (info.max / 8 / n),
        "tiny": a * info.tiny / info.eps,
        "graded": grades[:, None] * a * grades,
        "graded upwards": grades.flip(0)[:, None] * a,
        "Hilbert": 1 / (steps[:, None] + steps + 1),
        "Wilkinson": torch.diag((steps - n // 2).abs()) + shift + shift.T,
        "Jordan": torch.eye(n) + shift.T,
        "cycle": torch.eye(n).roll(1, 0),
        "skew": a - a.mT,
        "repeated pairs": mixing @ turn @ mixing.inverse(),
        "companion": torch.cat([a[:1] * 100, torch.eye(n)[:-1]]),
        "small integers": (a.real * 0.7).round(),
    }
    return {name: case.to(dtype) for name, case in cases.items()}


def factorizations(a):
    return *linalg.svd(a), *linalg.eigh(a), *linalg.eig(a), *linalg.qr(a), *linalg.lu(a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_hard_matrices(dtype):
    size = torch.export.Dim("size")
    model = keel.load(export(factorizations, drawn(4, 4, dtype=dtype), dynamic_shapes=[(size, size)]), poison=True)
    for n in (2, 4, 12, 40):
        for name, given in hard_matrices(n, dtype).items():
            u, s, vh, w, v, values, vectors, q, r, p, lower, upper = model(given)
            print(n, name)
            scale = precise(given).abs().max().item() or 1
            a = precise(given) / scale
            hermitian = a.tril(-1) + a.tril(-1).mH + torch.diag(a.diagonal().real)
            for basis in (u, vh.mH, v, q):
                assert_orthonormal(basis)
            assert (s >= 0).all() and (s.diff() <= 0).all() and (w.diff() >= 0).all()
            assert_small(precise(u) * (precise(s) / scale) @ precise(vh) - a, 8, dtype)
            assert_small(hermitian @ precise(v) - precise(v) * (precise(w) / scale), 4, dtype)
            assert_small(precise(q) @ (precise(r) / scale) - a, 1, dtype)
            assert_small(precise(p @ lower) @ (precise(upper) / scale) - a, 4, dtype)
            if name != "graded upwards":  # balancing spoils its vectors, and PyTorch's in the same way
                assert_small(a.cdouble() @ vectors.cdouble() - vectors.cdouble() * (values.cdouble() / scale), 8, dtype)
            assert_small(linalg.vector_norm(vectors, dim=0) - 1, 1, dtype)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_iterations_converge_on_elements_of_wildly_different_sizes(dtype):
    a = (
        drawn(2000, 4, 4, dtype=dtype)
        * (drawn(2000, 4, 4, seed=1) < 0.5)
        * 10 ** (280 * drawn(2000, 4, 4, seed=2).erf())
    )
    _, s, _, w, v, _, vectors, *_ = keel.load(export(factorizations, a))(a)
    scale = a.abs().amax((1, 2), keepdim=True)
    hermitian = (a.tril(-1) + a.tril(-1).mH + a.diagonal(0, 1, 2).real.diag_embed()) / scale
    assert (hermitian @ v - v * (w[:, None] / scale)).abs().max() < 1e-14
    assert (s / scale[:, 0] - linalg.svdvals(a / scale)).abs().max() < 1e-14
    assert (linalg.vector_norm(vectors, dim=1) - 1).abs().max() < 1e-14


def test_small_values_of_graded_matrices_keep_their_digits():
    grades = 10.0 ** (-12 * torch.arange(8, dtype=torch.float64))
    bidiagonal = torch.diag(grades) + torch.diag(grades[1:] * 3, 1)
    unbalanced = drawn(8, 8) * grades[:, None].sqrt() / grades.sqrt()
    function = flat(lambda b, a: (linalg.svdvals(b), linalg.eigvals(a).abs().sort().values))
    assert_matches_eager(function, bidiagonal, unbalanced, runs=1, rtol=1e-12, atol=0)


def test_real_eigenvalues_are_real_and_the_rest_come_in_pairs():
    a = drawn(50, 7, 7, dtype=torch.float32)
    values, vectors = keel.load(export(flat(linalg.eig), a))(a)
    assert torch.equal((values.imag == 0).sum(-1), (linalg.eigvals(a).imag == 0).sum(-1))
    assert not vectors.mT[values.imag == 0].imag.any()
    assert torch.equal(values[values.imag > 0], values[values.imag < 0].conj())
    assert torch.equal(vectors.mT[values.imag > 0], vectors.mT[values.imag < 0].conj())


def test_matrix_exp_at_any_norm():
    a = torch.stack([drawn(4, 4) * scale for scale in (0, 1e-200, 1e-3, 1, 30)] + [drawn(4, 4) - 300 * torch.eye(4)])
    assert_matches_eager(linalg.matrix_exp, a, runs=1, rtol=1e-11, atol=0)
    a[0, 0, 0], a[1, 2, 3] = math.nan, math.inf
    assert keel.load(export(linalg.matrix_exp, a))(a).isnan().all((1, 2)).tolist() == [True] * 2 + [False] * 4


# ---- Failures ----

SINGULAR = torch.tensor([[1.0, 2, 3], [2, 4, 6], [0, 1, 5]])
WITH_NAN = torch.tensor([[1.0, 2, 0], [math.nan, 3, 1], [0, 1, 2]])
FAILURES = {
    "cholesky": (linalg.cholesky, SINGULAR),
    "cholesky of NaN": (torch.cholesky, WITH_NAN),
    "cholesky_ex": (functools.partial(linalg.cholesky_ex, check_errors=True), -torch.eye(3)),
    "cholesky_inverse": (torch.cholesky_inverse, torch.diag(torch.tensor([1.0, 0, 0]))),
    "inv": (linalg.inv, SINGULAR),
    "solve": (lambda a: linalg.solve(a, torch.ones(3)), SINGULAR),
    "unused solve": (lambda a: (linalg.solve(a, a), a + 1)[1], SINGULAR),
    "lu_factor": (linalg.lu_factor, SINGULAR),
    "matrix_power": (lambda a: linalg.matrix_power(a, -2), SINGULAR),
    "svd": (linalg.svdvals, WITH_NAN),
    "eig": (linalg.eig, WITH_NAN),
}


@pytest.mark.parametrize("name", FAILURES)
def test_the_error_is_pytorchs(name):
    function, bad = FAILURES[name]
    good = torch.eye(3).expand(3, 3, 3).clone()
    model = keel.load(export(flat(function), good, decompose=name in ("cholesky", "solve")))
    batch = torch.stack([good[0], bad, bad])
    with pytest.raises(RuntimeError) as theirs:
        function(batch)
    with pytest.raises(keel.DataError, match=re.escape(str(theirs.value).rstrip("."))):
        model(batch)
    assert_close(model(good), function(good))


def test_info_tells_what_the_error_would():
    def function(a):
        infos = [f(a)[-1] for f in (linalg.cholesky_ex, linalg.inv_ex, linalg.lu_factor_ex, linalg.ldl_factor_ex)]
        return *infos, linalg.det(a), *linalg.slogdet(a), torch.logdet(a), linalg.cond(a, 1), linalg.matrix_rank(a)

    assert_matches_eager(
        function, torch.stack([torch.eye(3), -torch.eye(3), torch.zeros(3, 3), torch.ones(3, 3)]), runs=1
    )


def test_infinities_give_pytorchs_answer_or_an_error():
    a = torch.eye(4).repeat(2, 1, 1)
    a[1, 2, 2] = math.inf
    assert_matches_eager(linalg.pinv, a, runs=1)
    with pytest.raises(keel.DataError, match=r"Batch element 1.*failed to converge"):
        keel.load(export(linalg.eigvalsh, a))(a)
    lone = torch.tensor([-math.inf, math.nan, math.inf, -1e20]).view(4, 1, 1)
    assert_matches_eager(lambda x: (linalg.matrix_exp(x), *linalg.eigh(x)), lone, runs=1)


def test_a_bad_pivot_is_an_error():
    lu, pivots = linalg.lu_factor(drawn(3, 3))
    with pytest.raises(keel.DataError, match="each pivot must be"):
        keel.load(export(linalg.lu_solve, lu, pivots, lu.clone()))(lu, pivots + 3, lu)


def test_a_failure_leaves_the_state():
    class Filter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3, 3))

        def forward(self, a):
            return linalg.inv(self.total.add_(a))

    runner = keel.load(export(Filter(), torch.eye(3))).runner()
    with pytest.raises(keel.DataError, match="singular"):
        runner(SINGULAR)
    assert_close(runner(torch.eye(3)), torch.eye(3))


# ---- Inside PyTorch ----


@pytest.mark.parametrize("driver", ["gels", "gelsy", "gelsd"])
def test_least_squares_on_the_lazy_device(driver):
    counts = Counts()
    for a in (drawn(2, 9, 4), drawn(2, 4, 9), *([] if driver == "gels" else [drawn(2, 9, 2) @ drawn(2, 2, 4, seed=1)])):
        for b in (drawn(2, a.shape[1], 3, seed=2), drawn(2, a.shape[1], seed=3)):
            expected = list(linalg.lstsq(a, b, driver=driver))
            if driver == "gelsy":  # PyTorch's own reads memory that it has not set, and can miss a low rank
                expected[0], expected[2] = linalg.lstsq(a, b, driver="gelsd")[::2]
            assert_close(
                [x.cpu() for x in linalg.lstsq(a.to(keel.device()), b.to(keel.device()), driver=driver)], expected
            )
    assert not counts.fallbacks


def test_gradients_and_errors_on_the_lazy_device():
    def gradient(a):
        a = a.clone().requires_grad_()
        positive = a @ a.mT + torch.eye(4, device=a.device)
        parts = linalg.det(a), linalg.slogdet(a.mT)[1], linalg.solve(a, positive), linalg.cholesky(positive)
        parts += linalg.svdvals(a), linalg.eigvalsh(positive), linalg.qr(a)[1], linalg.matrix_exp(a)
        sum(part.square().sum() for part in parts).backward()
        return a.grad.cpu()

    assert_close(gradient(drawn(2, 4, 4).to(keel.device())), gradient(drawn(2, 4, 4)))
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.inv(SINGULAR.to(keel.device()))


@pytest.mark.parametrize("driver", [None, "gelsd"])
def test_keel_export_takes_least_squares(driver, tmp_path):
    module = Function(functools.partial(linalg.lstsq, driver=driver)).eval()
    keel.export(module, tmp_path / "m.pt2", (drawn(6, 3), drawn(6, 2, seed=1)))
    model, b = keel.load(tmp_path / "m.pt2"), drawn(9, 2, seed=2)
    for a in (drawn(9, 3), *([drawn(9, 1).repeat(1, 3)] if driver else [])):
        assert_close(model(a, b), module(a, b))
