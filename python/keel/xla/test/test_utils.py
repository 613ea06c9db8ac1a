"""`torch_xla.test.test_utils`: the progress lines and TensorBoard summaries of PyTorch/XLA's example scripts."""

import importlib
import time
from collections.abc import Mapping
from typing import Any

from keel.xla import runtime
from keel.xla.debug import metrics

__test__ = False  # pytest would collect it for its name


def now(format: str = "%H:%M:%S") -> str:
    return time.strftime(format)


def get_summary_writer(logdir: str | None) -> Any:
    """tensorboardX's writer, or None if there is no folder."""
    if not logdir:
        return None
    writer = importlib.import_module("tensorboardX").SummaryWriter(log_dir=logdir)
    writer.add_scalar("TensorboardStartTimestamp", time.time(), 0)
    return writer


def write_to_summary(
    summary_writer: Any,
    global_step: int | None = None,
    dict_to_write: Mapping[str, Any] | None = None,
    write_xla_metrics: bool = False,
) -> None:
    if summary_writer is None:
        return
    scalars = dict(dict_to_write or {})
    if write_xla_metrics:
        scalars |= {f"{name}__Value": metrics.counter_value(name) for name in metrics.counter_names()}
        scalars |= {f"{name}__TotalSamples": (metrics.metric_data(name) or (0,))[0] for name in metrics.metric_names()}
        scalars["aten_ops_sum"] = sum(metrics.counter_value(name) or 0 for name in metrics.executed_fallback_ops())
    for name, value in scalars.items():
        summary_writer.add_scalar(name, value, global_step)


def close_summary_writer(summary_writer: Any) -> None:
    if summary_writer is not None:
        summary_writer.flush()
        summary_writer.close()


def _print_line(phase: str, device: object, **fields: object) -> None:
    shown = (f"{name}={value}" for name, value in fields.items() if value is not None)
    print("|", phase, f"Device={device}/{runtime.global_ordinal()}", *shown, f"Time={now()}", flush=True)


def print_training_update(
    device: object,
    step: int,
    loss: float,
    rate: float,
    global_rate: float,
    epoch: int | None = None,
    summary_writer: Any = None,
) -> None:
    figures = {"Loss": f"{loss:.5f}", "Rate": f"{rate:.2f}", "GlobalRate": f"{global_rate:.2f}"}
    _print_line("Training", device, Epoch=epoch, Step=step, **figures)
    write_to_summary(summary_writer, dict_to_write={"examples/sec": rate, "average_examples/sec": global_rate})


def print_test_update(
    device: object, accuracy: float | None, epoch: int | None = None, step: int | None = None
) -> None:
    _print_line("Test", device, Step=step, Epoch=epoch, Accuracy=None if accuracy is None else f"{accuracy:.2f}")
