"""The parts of PyTorch that expect more of a device than kernels: storages, generators, other processes, statistics."""

import copy
import io
import pickle
import sys

import pytest
import torch
from torch import nn
from torch.jit._script import script
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import keel
from programs import ROOT, run
from support import Counts

CAN_RESIZE_STORAGES = torch.__version__ >= "2.12"


@pytest.mark.parametrize(
    "subjects",
    [
        ["pending", "storage", "empty storage", "typed storage", "compiled", "compiled storage"],
        pytest.param(["integers", "empty", "compiled typed storage"], marks=pytest.mark.slow),
    ],
    ids=["usual", "others"],
)
def test_no_public_method_crashes_or_hangs(subjects, tmp_path):
    *crashes, total = run(sys.executable, ROOT / "tests/python/every_method.py", *subjects, cwd=tmp_path).splitlines()
    assert crashes == []
    assert int(total.split()[0]) > 20_000


def grow_by_resize(x):
    x.resize_(2, 4)[1] = 3


def grow_twice(x):
    x.resize_(5)[4] = 1
    x.resize_(9).fill_(4)


def grow_under_autograd(x):
    with torch.no_grad():
        torch.add(torch.ones(8, device=x.device, requires_grad=True), 1, out=x.resize_(0))


GROWTHS = [
    grow_by_resize,
    grow_twice,
    grow_under_autograd,
    lambda x: x.set_(x.untyped_storage(), 2, (3, 2)).fill_(6),
    lambda x: x.resize_as_(torch.empty(7, device=x.device)).fill_(5),
    lambda x: torch.cat([x + 1, x + 2], out=x.resize_(0)),
    lambda x: torch.cumsum(torch.ones(6, device=x.device), 0, out=x[1:1]),
    lambda x: torch.sort(-torch.arange(6.0, device=x.device), out=(x.resize_(0), x.new_empty(0).long())),
    lambda x: torch.special.bessel_j0(torch.zeros(6, device=x.device), out=x.resize_(0)),
]


@pytest.mark.parametrize("grow", GROWTHS)
def test_a_tensor_that_grows_keeps_its_views(dev, grow):
    def watch(device):
        x = torch.arange(4.0, device=device) * 2
        views = [x.detach(), x[1:3], x.view(torch.int32)]
        grow(x)
        views[1] += 10
        return [y.tolist() for y in (x, *views)]

    assert watch(dev) == watch("cpu")


def test_a_storages_methods_do_as_on_the_cpu(dev):
    def use(device):
        x = torch.arange(4, dtype=torch.int16, device=device) + 1
        storage = x.untyped_storage()
        storage.byteswap(torch.int16)
        storage[0] = 9
        storage[2:4].fill_(7)
        seen = [x.tolist(), storage[1], storage.new().nbytes(), storage.new().device == x.device]
        saved = io.BytesIO()
        torch.save(x, saved, _use_new_zipfile_serialization=False)
        seen.append(torch.load(io.BytesIO(saved.getvalue()), weights_only=False).tolist())
        if CAN_RESIZE_STORAGES:
            seen += [storage.resize_(64).nbytes(), x.tolist(), storage.resize_(0).nbytes()]
        return seen

    assert use(dev) == use("cpu")


def test_shared_memory_is_refused(dev):
    with pytest.raises(keel.UnsupportedError, match="shared memory"):
        nn.Linear(2, 2).to(dev).share_memory()


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_loaders_workers_send_tensors_of_the_device(dev, start, batch_size):
    x = torch.randn(8, 3)
    data = TensorDataset(x.to(dev) * 2, torch.arange(8), torch.empty(8, 0, device=dev))
    batches = list(DataLoader(data, batch_size, num_workers=1, timeout=200, multiprocessing_context=start))
    assert [y.device.type for y in batches[0]] == ["keel", "cpu", "keel"]
    assert_close(torch.stack([batch[0] for batch in batches]).view(8, 3).cpu(), x * 2)


def test_a_generator_for_the_device(dev):
    def draw(generator):
        x = torch.empty(3, device=dev).uniform_(generator=generator)
        others = torch.randperm(9, device=dev, generator=generator), torch.multinomial(x, 2, generator=generator)
        return [y.tolist() for y in (x, *others, torch.randn(3, device=dev, generator=generator))]

    generator, state = torch.Generator(device=dev).manual_seed(1), torch.keel.get_rng_state()
    assert (generator.device, generator.initial_seed(), isinstance(generator, torch.Generator)) == (dev, 1, True)
    first = draw(generator)
    twins = [generator.clone_state(), copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    assert [(twin.device, draw(twin)) for twin in twins] == [(dev, draw(generator))] * 3
    assert draw(generator) != first == draw(torch.Generator("keel").manual_seed(1))
    assert torch.keel.get_rng_state().equal(state)
    assert type(torch.Generator()) is type(torch.default_generator)
    assert isinstance(torch.default_generator, torch.Generator)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_still_makes_generators(dev):
    def draw():
        generator = torch.Generator()
        generator.manual_seed(1)
        return torch.empty(3).normal_(generator=generator)

    assert script(draw)().equal(draw())


DRAWS = {
    "beta": lambda x: torch.distributions.Beta(x, x).sample(),
    "poisson": lambda x: torch.poisson(x * 9),
    "binomial": lambda x: torch.binomial(x * 9, x / 2),
    "rrelu": lambda x: functional.rrelu(-x, training=True),
    "complex": lambda x: torch.randn(20, dtype=torch.complex64, device=x.device),
    "complex like": lambda x: torch.rand_like(x, dtype=torch.complex64),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_that_fall_back_follow_the_devices_seed_alone(dev, name):
    def draw():
        return DRAWS[name](torch.ones(20, device=dev)).tolist()

    on_cpu = torch.get_rng_state()
    torch.keel.manual_seed(7)
    first, state, second = draw(), torch.keel.get_rng_state(), draw()
    torch.keel.set_rng_state(state)
    assert draw() == second != first
    torch.keel.manual_seed(7 + 2**32)
    assert draw() != first
    assert torch.get_rng_state().equal(on_cpu)


def test_torch_accelerator_times_and_measures_the_device(dev):
    accelerator = torch.accelerator
    accelerator.empty_cache()
    accelerator.reset_peak_memory_stats()
    before, counts = accelerator.memory_allocated(), Counts()
    x = torch.ones(2**20, device=dev).cumsum(0).flip(0).cumsum(0)
    accelerator.synchronize()
    assert counts.executions == 1
    assert accelerator.memory_reserved() >= accelerator.memory_allocated() >= before + 2**22
    del x
    accelerator.empty_cache()
    accelerator.reset_accumulated_memory_stats()
    assert accelerator.memory_allocated() < before + 2**20 < accelerator.max_memory_allocated()
    free, total = accelerator.get_memory_info()
    assert 0 < free < total


NOT_DENSE = {
    "embedding": lambda x: functional.embedding(x[0].long(), x.requires_grad_(), sparse=True).sum().backward(),
    "bag": lambda x: functional.embedding_bag(x.long(), x.requires_grad_(), sparse=True).sum().backward(),
    "gather": lambda x: torch.gather(x.requires_grad_(), 0, x.long(), sparse_grad=True).sum().backward(),
    "to_sparse": lambda x: x.to_sparse(),
    "to_sparse_csr": lambda x: x.to_sparse_csr(),
    "constructor": lambda x: torch.sparse_coo_tensor(x.long(), x[0], (2, 2), check_invariants=False),
    "moved": lambda x: x.cpu().to_sparse().to(x.device),
    "nested": lambda x: torch.nested.nested_tensor([x, x[:1]]).relu(),
    "quantised": lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NOT_DENSE)
def test_tensors_that_are_not_dense_are_refused_in_keels_words(dev, name):
    with pytest.raises(keel.UnsupportedError, match="only dense tensors"):
        NOT_DENSE[name](torch.ones(2, 2, device=dev))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("checks_mask", [True, False])
def test_a_transformer_encoder_evaluates_with_a_padding_mask(dev, checks_mask):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, mask_check=checks_mask).eval()
    x, padding = torch.randn(2, 3, 8), torch.arange(3) >= torch.tensor([[2], [3]])
    with torch.no_grad():
        result = model.to(dev)(x.to(dev), src_key_padding_mask=padding.to(dev)).cpu()
        for on_cpu in (model.cpu(), script(model)):
            expected = on_cpu(x, src_key_padding_mask=padding)
            assert_close(result[~padding], expected[~padding])
            assert not expected[padding].any()
