"""Data-parallel training, and PyTorch/XLA's names."""

import io
import multiprocessing
import os
import re
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import keel
import keel.xla as torch_xla
import keel.xla.core.xla_model as xm
import keel.xla.debug.metrics as met
import keel.xla.debug.profiler as xp
import keel.xla.distributed.parallel_loader as pl
import keel.xla.test.test_utils as test_utils
import keel.xla.utils.utils as xu
from keel import _lazy, _placement
from programs import TAGGER, run

SCRIPT = Path(__file__).with_name("xla_script.py")
TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
)


def test_two_ranks_match_one_process_with_the_doubled_batch(tmp_path):
    states = []
    for before, after in [((), ()), ((), (2,)), (TORCHRUN, ())]:
        output = run(sys.executable, *before, SCRIPT, tmp_path, *after, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
        [accuracy] = [line for line in output.splitlines() if line.startswith("accuracy")]
        assert float(accuracy.split()[1]) > 0.9
        states.append(torch.load(tmp_path / "model.pt"))
        (tmp_path / "model.pt").unlink()
    torch.testing.assert_close(states[1:], [states[0]] * 2)


def name_a_gpu(rank):
    for name, placed in {"pjrt:cuda": f"pjrt:cuda:{rank % 2}", "cuda:tf32": f"cuda:{rank % 2}:tf32"}.items():
        assert _placement.own_device(name) == placed
    for name in "cuda:0", "pjrt:cuda:tf32:0", "cpu", "pjrt:cpu":
        assert _placement.own_device(name) == name
    with pytest.raises(LookupError, match=f"^cuda:{rank % 2}$"):
        keel.load(TAGGER, device="cuda")
    _lazy._session = None  # which the parent may have opened
    with pytest.raises(LookupError, match=f"^cuda:{rank % 2}$"):
        keel.device(backend="cuda")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_each_worker_gets_a_gpu_of_its_own(monkeypatch):
    def tell(name):
        raise LookupError(name)

    monkeypatch.setattr(_placement, "_gpu_count", lambda: 2)
    monkeypatch.setattr(keel._keel, "check_device", tell)
    keel.launch(name_a_gpu, nprocs=3, start_method="fork")
    assert _placement.own_device("cuda") == "cuda"


def use_collectives(rank):
    dev = keel.device()
    x = torch.full((2,), rank + 1.0, device=dev)
    assert xm.all_gather(x).tolist() == [1, 1, 2, 2]
    assert xm.all_reduce(xm.REDUCE_MAX, x, scale=2).tolist() == [4, 4]
    assert [y.tolist() for y in xm.all_gather([x, -x], groups=[[1, 0]], pin_layout=False)] == [
        [2, 2, 1, 1],
        [-2, -2, -1, -1],
    ]
    assert xm.all_reduce(xm.REDUCE_SUM, x, groups=[[0], [1]]).tolist() == x.tolist()
    row = x * torch.tensor([1, 10]).to(dev)
    assert xm.reduce_scatter(xm.REDUCE_SUM, row, 2, 0, 2).tolist() == [[6], [60]][rank]
    assert xm.all_to_all(row, 0, 0, 2).tolist() == [[1, 2], [10, 20]][rank]
    assert xm.collective_permute(row, [[0, 1]]).tolist() == [[0, 0], [1, 10]][rank]
    assert xm.mesh_reduce("rows", {"row": row}, lambda all: [each["row"].device.type for each in all]) == ["cpu"] * 2
    assert xm.do_on_ordinals(torch.Tensor.tolist, (row,)) == [[1, 10], None][rank]
    dist.all_reduce(x)
    dist.barrier()
    assert x.tolist() == [3, 3]


def test_collectives_take_tensors_on_the_device():
    keel.launch(use_collectives)


def fail(rank, how):
    if rank == 0:
        time.sleep(600)
    if how == "raises":
        raise ValueError("the second worker's own words")
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(("how", "message"), [("raises", r"(?s)worker 1 .*own words"), ("dies", "worker 1 .*signal 9")])
def test_a_workers_failure_is_an_exception_and_leaves_no_worker(how, message):
    with pytest.raises(keel.Error, match=message):
        keel.launch(fail, (how,))
    assert not multiprocessing.active_children()


def test_steps_metrics_and_random_state(dev):
    met.clear_all()
    doubled = torch_xla.compile(lambda x: x * 2)
    results = [doubled(torch.ones(7).to(dev)) for _ in range(3)]
    count, total, samples = met.metric_data("ExecuteTime")
    assert (count, len(samples), met.counter_value("MarkStep")) == (3, 3, 3)
    assert total == sum(nanoseconds for _, nanoseconds in samples) > 0
    assert met.counter_value("CachedCompile") >= 2
    torch._standard_gamma_grad(results[0], results[0])
    assert met.executed_fallback_ops() == ["aten::_standard_gamma_grad"]
    assert "aten::_standard_gamma_grad" in met.metrics_report()

    torch_xla.manual_seed(5)
    assert xm.get_rng_state() == 5
    torch.rand(1, device=dev)
    with xm.fork_rng():
        drawn = torch.rand(3, device=dev)
    assert torch.rand(3, device=dev).equal(drawn)


def test_a_script_in_the_style_of_xlas_examples(dev, capsys):
    def report(step, loss, tracker):
        test_utils.print_training_update(dev, step, loss.item(), tracker.rate(), tracker.global_rate(), 1, writer)

    fake = xu.SampleGenerator(
        data=(torch.ones(4, 3), torch.zeros(4, dtype=torch.int64)), sample_count=6 // xm.xrt_world_size()
    )
    loader = pl.MpDeviceLoader(fake, dev, loader_prefetch_size=8, host_to_device_transfer_threads=1)
    model, tracker, writer = torch.nn.Linear(3, 2).to(dev), xm.RateTracker(), mock.Mock()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        for step, (x, labels) in enumerate(loader):
            with xp.StepTrace("train", step_num=step), xp.Trace("build_graph"):
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(x), labels)
                loss.backward()
                xm.optimizer_step(optimizer)
                tracker.add(4)
                xm.add_step_closure(report, args=(step, loss, tracker))
    test_utils.print_test_update(dev, 99.5, epoch=1)
    test_utils.write_to_summary(writer, 1, dict_to_write={"Accuracy/test": 99.5}, write_xla_metrics=True)
    test_utils.close_summary_writer(writer)

    *lines, last = capsys.readouterr().out.splitlines()
    pattern = r"\| Training Device=keel:0/0 Epoch=1 Step=\d Loss=(\S+) Rate=\S+ GlobalRate=\S+ Time=\d\d:\d\d:\d\d"
    losses = [float(re.fullmatch(pattern, line)[1]) for line in lines]
    assert len(losses) == 2 * len(loader) == 12 and losses == sorted(set(losses), reverse=True)
    assert last.startswith("| Test Device=keel:0/0 Epoch=1 Accuracy=99.50 Time=")
    writer.add_scalar.assert_any_call("Accuracy/test", 99.5, 1)
    writer.add_scalar.assert_any_call("MarkStep__Value", met.counter_value("MarkStep"), 1)
    assert writer.close.called and test_utils.get_summary_writer(None) is None


class Pair(xu.DataWrapper):
    def get_tensors(self):
        return [torch.ones(1), torch.zeros(1)]

    def from_tensors(self, tensors):
        return dict(zip("ab", tensors, strict=True))


def test_data_of_any_structure_goes_to_the_device(dev):
    x = torch.ones(4, 2)
    [lone] = xm.send_cpu_data_to_device(x, dev)
    assert (lone.shape, lone.device) == ((4, 2), dev)
    batch = {"pair": (x, "text"), "object": SimpleNamespace(x=x), "wrapper": Pair()}
    loader = pl.ParallelLoader([x, batch], [dev], 0, 1, 8, 4).per_device_loader(dev)
    assert (len(loader), next(loader).shape) == (2, (4, 2))
    sent = loader.next()
    assert sent["pair"][0] is sent["object"].x and sent["pair"][1] == "text"
    assert (sent["object"].x.device, sent["wrapper"]["b"].device, batch["object"].x.device.type) == (dev, dev, "cpu")
    assert list(loader) == []
    assert [y.tolist() for _, y in xu.FnDataGenerator(torch.sum, 2, torch.ones, dims=[3], count=2)] == [6, 6]


def test_a_saved_model_is_on_the_cpu_and_keeps_its_ties(dev):
    model, saved = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5)).to(dev), io.BytesIO()
    model[1].weight = model[0].weight
    xm.save({"model": model, "state": model.state_dict()}, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert loaded["model"][0].weight is loaded["model"][1].weight
    assert loaded["state"]["0.weight"].is_set_to(loaded["state"]["1.weight"])
    torch.testing.assert_close(loaded["model"].state_dict(), {name: x.cpu() for name, x in model.state_dict().items()})
    assert model[0].weight.device == dev
    memory = xm.get_memory_info(dev)
    assert 0 < memory["bytes_used"] <= memory["peak_bytes_used"] < memory["bytes_limit"]
