"""What the lazy device does to a whole process: its start, its exit, Ctrl-C, fork and code that stays on the CPU."""

import pytest

from programs import EXIT_REPEATS as REPEATS, TAGGER, assert_passes_silently, run_python

# Each child of the fork runs the rest of the script, and ends as a program does. That saves importing torch again.
REPEATED = """
import os, sys, threading, time, torch, keel
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        break
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
else:
    os._exit(0)
dev = keel.device()
model = torch.nn.Sequential(*(torch.nn.Linear(120, 120) for _ in range(20))).to(dev)
y = model(torch.ones(1, 120, device=dev))
def forever(call):
    def repeat():
        while True:
            call()
    threading.Thread(target=repeat, daemon=True).start()
    time.sleep(0.02)
"""

ENDINGS = {
    "pending": "assert y.shape == (1, 120) and keel.metrics()['executions'] == 0",
    "sync": "keel.sync()",
    "backward": "y.sum().backward()",
    "daemon in a sync": "z = torch.ones(2000, 2000, device=dev).matrix_power(16); forever(keel.sync)",
    "daemon in a model": (
        f"import numpy; m = keel.load({str(TAGGER)!r}); ids = numpy.zeros(4096, 'int64'); forever(lambda: m(ids))"
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_exit_is_silent(ending):
    assert assert_passes_silently(REPEATED + ENDINGS[ending], REPEATS).split() == ["0"] * REPEATS


def test_an_uncaught_exception_gives_status_1():
    result = run_python(REPEATED + "raise ValueError", REPEATS)
    assert result.stdout.split() == ["1"] * REPEATS
    assert result.stderr.count("ValueError") == REPEATS


def test_a_device_that_cannot_open_fails_alike_every_time_and_leaves_torch_alone():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import torch, keel

        def probe(_):
            assert not keel.is_available()
            try:
                keel.device()
            except keel.DeviceError as error:
                return str(error)

        engine = torch.autograd.Variable._execution_engine
        messages = set(ThreadPoolExecutor(8).map(probe, range(100)))
        assert len(messages) == 1 and "nowhere" in messages.pop()
        assert not hasattr(torch, "keel") and torch.autograd.Variable._execution_engine is engine
        assert torch.ones(1, device=keel.device(backend="cpu")).item() == 1
    """
    assert_passes_silently(code, KEEL_DEVICE="pjrt:/nowhere.so")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("del torch._C._acc.create_empty_tensor", "lacks torch._C._acc.create_empty_tensor"),
        ("torch.utils.rename_privateuse1_backend('other')", "'other' has taken it"),
    ],
)
def test_registration_refuses_a_torch_that_it_cannot_work_with(change, complaint):
    result = run_python(f"import torch, keel; {change}; assert not keel.is_available(); keel.device()")
    assert result.returncode == 1
    assert "keel.DeviceError" in result.stderr
    assert complaint in result.stderr


def test_ctrl_c_at_any_moment_leaves_a_working_device():
    code = """
        import random, signal, torch, keel
        random.seed(0)
        torch.manual_seed(0)
        dev, interruptions = keel.device(), 0
        model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8))).to(dev)
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 5e-3))
                for _ in range(100):
                    with torch.enable_grad():
                        model(torch.ones(64, 64, device=dev)).square().mean().backward()
                    optimizer.step()
                    keel.sync()
            except KeyboardInterrupt:
                interruptions += 1
        assert interruptions > 0
        x = torch.ones(64)
        torch.testing.assert_close(model(x.to(dev)).cpu(), model.cpu()(x))
    """
    result = run_python(code)
    assert result.returncode == 0, result.stderr


def test_any_signal_handler_runs_once_and_may_raise_while_autograd_works():
    code = """
        import signal, torch, keel
        model = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(30)))
        x = torch.ones(2, device=keel.device(), requires_grad=True)
        loss, calls = model(x).sum(), []

        def stop(number, frame):
            calls.append(number)
            raise SystemExit

        signal.signal(signal.SIGALRM, stop)
        for trial in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + trial * 1e-5)
                while len(calls) == trial:
                    model(x) if trial % 2 else loss.backward(retain_graph=True)
            except SystemExit:
                pass
        assert len(calls) == 300 and signal.getsignal(signal.SIGALRM) is stop
    """
    assert_passes_silently(code)


def test_code_on_the_cpu_still_works(tmp_path):
    code = """
        import os, sys, warnings, accelerate, pytest, torch, keel, transformers
        torch.ones(1, requires_grad=True).backward()
        dev = keel.device()
        warnings.simplefilter("ignore")
        assert sum(map(sum, torch.utils.data.DataLoader(range(10), 2, pin_memory=True, num_workers=2))) == 45

        for device in ("cpu", dev):
            x = torch.ones(3, device=device, requires_grad=True)
            (x * 2).sum().backward()
            if os.fork() == 0:
                (x * 3).sum().backward()
                os._exit(int(x.grad.tolist() != [5, 5, 5]))
            assert os.wait()[1] == 0

        config = transformers.BertConfig(vocab_size=10, hidden_size=12, num_hidden_layers=1, intermediate_size=8)
        model = transformers.BertForSequenceClassification(config)
        samples = [{"input_ids": [1, 2, 3], "labels": 1}] * 8
        options = transformers.TrainingArguments(sys.argv[1], max_steps=2, report_to=[], disable_tqdm=True)
        assert transformers.Trainer(model, options, train_dataset=samples).train().global_step == 2
        assert model.device.type == "cpu"

        with pytest.warns(UserWarning, match="moved off Keel's device.*ACCELERATE_TORCH_DEVICE"):
            transformers.Trainer(model.to(dev), options)
        with pytest.warns(UserWarning, match="moved off Keel's device"):
            accelerate.Accelerator().prepare(torch.nn.Linear(2, 2).to(dev))
        warnings.simplefilter("error")
        model.to(dev).cpu()
    """
    result = run_python(code, tmp_path)
    assert result.returncode == 0, result.stderr
