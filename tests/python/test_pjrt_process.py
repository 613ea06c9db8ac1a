"""XLA's real CPU plugin in its own process: failing, hanging, and being found. tests/plugins has the finer points."""

import gc
import itertools
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import keel
from device_checks import Accumulator
from pjrt_wrapper import REAL_PLUGIN, Failure, link_wrapper
from programs import BUILD, EXIT_REPEATS, ROOT, TAGGER, assert_passes_silently, run
from support import export

NOTEBOOK = ROOT / "tests/fixtures/host/notebook.pt2"
DEATHS = (Failure.ABORTS, Failure.SEGFAULTS, Failure.IS_KILLED)


@pytest.fixture
def wrapper(tmp_path):
    return link_wrapper(BUILD, tmp_path / "wrapper.so")


def fail_each_call_in_turn(wrapper, failures, saved, x, expected):
    device, controls = wrapper
    for position, controls.failure in enumerate(itertools.cycle(failures), 1):
        controls.calls_until_failure = position
        runner = None
        try:
            runner = keel.load(saved, device=device).runner()
            torch.testing.assert_close([runner(x), runner(x)], [expected, 2 * expected])
            assert controls.calls_until_failure > 0 or controls.failure == Failure.RETURNS_ERROR
        except keel.DeviceError as error:
            assert "the test's failure" in str(error)
            if runner:
                runner.reset()
                torch.testing.assert_close(runner(x), expected)
        if controls.calls_until_failure > 0:
            return position
        del runner
        gc.collect(0)
    raise AssertionError


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x) + 0


def test_each_call_fails_in_turn(wrapper, capfd):
    x = torch.tensor([1.0, 2.0])
    assert fail_each_call_in_turn(wrapper, (Failure.RETURNS_ERROR, *DEATHS), export(Total(), x), x, x) > 20
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.parametrize("failure", [Failure.RETURNS_ERROR, *DEATHS])
def test_each_call_fails_in_turn_in_each_way(wrapper, failure):
    module, ids = Accumulator(), torch.tensor([1, 2, 3])
    expected = module.table(ids).sum(0)[:2].detach()
    assert fail_each_call_in_turn(wrapper, [failure], export(module, ids), ids, expected) > 40


@pytest.mark.parametrize("flags", ["--xla_nonsense", "nonsense"])
def test_a_wrong_flag_is_an_error_until_it_is_mended(wrapper, monkeypatch, capfd, flags):
    monkeypatch.setenv("XLA_FLAGS", flags)
    with pytest.raises(keel.DeviceError, match=r"XLA_FLAGS.*nonsense"):
        keel.load(NOTEBOOK, device=wrapper[0]).methods["weigh"](torch.ones(2, 2))
    monkeypatch.delenv("XLA_FLAGS")
    assert keel.load(NOTEBOOK, device=wrapper[0]).methods["weigh"](torch.ones(2, 2)).tolist() == [[2, 3]] * 2
    assert capfd.readouterr() == ("", "")


def test_lost_state_says_so_until_it_is_set(wrapper):
    device, controls = wrapper
    x = torch.tensor([1.0, 2.0])
    model = keel.load(export(Total(), x), device=device)
    lost, saved, victim = model.runner(), model.runner(), model.runner()
    lost(x), saved(x)
    state = saved.state()
    controls.failure, controls.calls_until_failure = Failure.SEGFAULTS, 1
    with pytest.raises(keel.DeviceError, match=r"signal 11.*the test's failure"):
        victim(x)
    for use in lost.state, lambda: lost(x):
        with pytest.raises(keel.DeviceError, match=r"was lost.*reset the runner.*signal 11"):
            use()
    lost.set_state(state)
    assert [runner(x).tolist() for runner in (lost, saved, victim)] == [[2, 4], [2, 4], [1, 2]]


def assert_passes_on_lazy_device(wrapper, code):
    start = """
        import faulthandler, keel, mmap, pjrt_wrapper, pytest, signal, sys, torch
        with open(sys.argv[1] + ".controls", "r+b") as file:
            controls = pjrt_wrapper.Controls.from_buffer(mmap.mmap(file.fileno(), 0))
        dev = keel.device()
    """
    path = os.pathsep.join([str(ROOT / "bench"), os.environ.get("PYTHONPATH", "")])
    assert_passes_silently(start + code, wrapper[0].removeprefix("pjrt:"), KEEL_DEVICE=wrapper[0], PYTHONPATH=path)


def test_lost_lazy_tensors_say_so_and_the_device_goes_on(wrapper):
    code = """
        for finish in keel.sync, lambda: pending.sum().item(), lambda: pending.nonzero():
            copied = torch.ones(3).to(dev)
            computed = copied * 2
            keel.sync()
            pending = computed + 1
            controls.failure, controls.calls_until_failure = pjrt_wrapper.Failure.ABORTS, 1
            pytest.raises(keel.DeviceError, finish).match("the test's failure")
            assert (copied + 1).tolist() == [2, 2, 2]
            for use in computed.cpu, computed.sin, pending.cpu, pending.sin:
                pytest.raises(keel.DeviceError, use).match("was lost.*the test's failure")
            assert computed.copy_(torch.zeros(3)).add(copied).tolist() == [1, 1, 1]
    """
    assert_passes_on_lazy_device(wrapper, code)


def test_ctrl_c_ends_a_call_that_waits_for_its_indices(wrapper):
    code = """
        table, index = torch.arange(4.0).to(dev), torch.tensor([0, 1]).to(dev) + 1
        keel.sync()
        controls.failure, controls.calls_until_failure = pjrt_wrapper.Failure.DEADLOCKS, 1
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        faulthandler.dump_traceback_later(20, exit=True)  # if the signal is lost, the call waits for ever
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        pytest.raises(KeyboardInterrupt, table.index_select, 0, index)
    """
    assert_passes_on_lazy_device(wrapper, code)


def test_a_hung_plugin_yields_to_ctrl_c_and_to_a_timeout(wrapper):
    device, controls = wrapper
    x = torch.tensor([1.0, 2.0])
    saved = export(Total(), x)

    def press_ctrl_c():
        while controls.calls_until_failure > 0:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    def assert_is_interrupted(call):
        controls.failure, controls.calls_until_failure = Failure.DEADLOCKS, 1
        threading.Thread(target=press_ctrl_c, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            call()

    assert_is_interrupted(lambda: keel.load(saved, device=device))
    runner = keel.load(saved, device=device).runner()
    assert_is_interrupted(lambda: runner(x))
    assert runner(x).tolist() == [1, 2]
    assert_is_interrupted(runner.state)
    with pytest.raises(keel.CancelledError):
        keel.load(saved, device=device, timeout=0.2).runner()(x)
    runner.reset()
    assert runner(x).tolist() == [1, 2]


def assert_always_fails(device, message):
    def attempt(_):
        with pytest.raises(keel.DeviceError, match=message) as failure:
            keel.load(TAGGER, device=device)
        return str(failure.value)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(attempt, range(6)))) == 1


def test_a_plugin_that_cannot_start_fails_alike_every_time(wrapper, tmp_path):
    assert_always_fails("pjrt", "needs a plugin")
    assert_always_fails("pjrt:cpu:fast", r"not of the form pjrt:<plugin>\[:N\]")
    assert_always_fails(f"pjrt:{tmp_path}/missing.so", "cannot load")
    assert_always_fails(f"pjrt:{BUILD}/libkeel.so", "not a PJRT plugin")
    device, controls = wrapper
    assert_always_fails(f"{device}:99", "has no device 99")
    controls.major_version = 1
    assert_always_fails(device, r"version 1\.\d+ of the PJRT API")


def test_a_library_named_libtpu_is_not_loaded_unprepared(tmp_path, monkeypatch):
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY", raising=False)
    device, controls = link_wrapper(BUILD, tmp_path / "libtpu.so")
    for suffix in "", ":0:tf32":
        assert_always_fails(device + suffix, "was not loaded")
    assert controls.process_id == 0


def test_a_relative_path_is_found_again_from_another_folder(wrapper, tmp_path, monkeypatch):
    _, controls = wrapper
    monkeypatch.chdir(tmp_path)
    weigh = keel.load(NOTEBOOK, device="pjrt:./wrapper.so").methods["weigh"]
    monkeypatch.chdir(ROOT)
    controls.failure, controls.calls_until_failure = Failure.IS_KILLED, 1
    with pytest.raises(keel.DeviceError):
        weigh(torch.ones(2, 2))
    assert weigh(torch.ones(2, 2)).tolist() == [[2, 3]] * 2


# ---- The host ----


def test_the_host_never_loads_the_plugin():
    code = f"""
        import keel
        assert "pjrt:cpu" in keel.backends()
        model = keel.load({str(TAGGER)!r}, device="pjrt:cpu")
        assert "xla_cpu" not in open("/proc/self/maps").read()
    """
    assert_passes_silently(code)


def test_exit_with_buffers_alive_and_work_in_flight():
    code = f"""
        import keel, numpy, threading, time
        weigh, rows = keel.load({str(NOTEBOOK)!r}, device="pjrt:cpu").methods["weigh"], numpy.zeros((4096, 2), "f")
        weigh(rows)
        def repeat(count):
            while True:
                weigh(rows[:count])
        for count in (4096, 7):
            threading.Thread(target=repeat, args=[count], daemon=True).start()
        time.sleep(0.02)
    """
    for _ in range(EXIT_REPEATS):
        assert_passes_silently(code)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_uses_its_parents_model_and_its_own():
    weigh, rows = keel.load(NOTEBOOK, device="pjrt:cpu").methods["weigh"], torch.ones(2, 2).numpy()
    before = weigh(rows).tolist()
    if (child := os.fork()) == 0:
        status = 1
        try:
            own = keel.load(NOTEBOOK, device="pjrt:cpu").methods["weigh"]
            status = not weigh(rows).tolist() == own(rows).tolist() == before
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert weigh(rows).tolist() == before


# ---- Installations ----

HOST = """
#include <keel.h>
#include <stdio.h>

int main(int count, char **arguments) {
    keel_error error;
    keel_model *model;
    keel_load_options options = {.size = sizeof options, .device = arguments[count - 1]};
    puts(keel_model_load(arguments[1], &options, &model, &error) == KEEL_OK ? "loaded" : error.message);
}
"""


def test_the_program_is_found_from_a_moved_installation(prefix, tmp_path):
    device = f"pjrt:{REAL_PLUGIN}"
    bare = {"env": {"PATH": os.environ["PATH"]}, "cwd": tmp_path}
    assert '"device_programs": 1' in run(prefix / "bin/keel", "info", NOTEBOOK, "--json", "--device", device, **bare)

    (tmp_path / "host.c").write_text(HOST)
    (archive,) = prefix.glob("**/libkeel.a")
    compiler = ["cc", "host.c", f"-I{prefix}/include"]
    run(*compiler, f"-L{archive.parent}", "-lkeel", "-o", "shared", **bare)
    run(*compiler, archive, "-ldeflate", "-lm", "-ldl", "-pthread", "-o", "static", **bare)
    assert run("./static", NOTEBOOK, device, **bare) == "loaded\n"

    def run_shared(folder):
        return run(
            "./shared", NOTEBOOK, device, cwd=tmp_path, env={"LD_LIBRARY_PATH": os.path.relpath(folder, tmp_path)}
        )

    assert run_shared(archive.parent) == "loaded\n"
    alone = tmp_path / "far/from/home"
    alone.mkdir(parents=True)
    shutil.copy(archive.with_name("libkeel.so.0"), alone)
    assert "keel-pjrt, which runs PJRT plugins, was not found" in run_shared(alone)
