"""Loads `keel serve` and LitServe in turn with wrk, on loopback, after checking each one's answer.

It needs wrk, and the packages of bench/requirements.txt.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import torch

import engines
import machine
import timing
import workloads

CLIENTS = 16
DATATYPES = {torch.float32: "FP32", torch.int64: "INT64"}

WRK_SCRIPT = """
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", [==[%s]==], "application/json"
function done(summary, latency)
  local errors = summary.errors.status + summary.errors.read + summary.errors.write + summary.errors.timeout
  print("RESULT", summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3, errors)
end
"""


@dataclass
class Server:
    url: str
    process: subprocess.Popen[bytes]
    seconds_to_answer: float
    answer: np.ndarray

    def megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def started(command: list[object], body: str) -> Iterator[Server]:
    """The command gets a port as its last argument."""
    port, begin = free_port(), time.perf_counter()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v2/models/m/infer", body.encode(), {"Content-Type": "application/json"}
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(list(map(str, [*command, port])), stdout=sys.stderr, start_new_session=True) as process:
        try:
            while process.poll() is None:
                try:
                    with opener.open(request) as reply:
                        answer = np.array(json.load(reply)["outputs"][0]["data"])
                    break
                except urllib.error.HTTPError:
                    raise
                except OSError:
                    time.sleep(0.005)
            else:
                raise RuntimeError(f"{command} ended")
            yield Server(request.full_url, process, time.perf_counter() - begin, answer)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def load(server: Server, script: Path, seconds: int) -> tuple[float, float]:
    """Requests per second, and the 99th percentile in ms."""
    command = ["wrk", "-t1", f"-c{CLIENTS}", f"-d{seconds}s", "--timeout=10s", f"-s{script}", server.url]
    rate, tail, errors = subprocess.check_output(command, text=True).partition("RESULT")[2].split()
    if int(errors):
        raise RuntimeError(f"{errors} requests to {server.url} failed")
    time.sleep(0.3)  # for the requests that it left behind
    return float(rate), float(tail)


def with_dynamic_batch(workload: workloads.Workload) -> Path:
    def write(path: Path) -> None:
        inputs = tuple(torch.cat([x, x]) for x in workload.inputs)
        shapes = [{0: torch.export.Dim.DYNAMIC}] * len(inputs)
        torch.export.save(torch.export.export(workload.module, inputs, dynamic_shapes=shapes), path)

    return workload.cached("-dynamic-batch.pt2", write)


def measure(name: str, folder: Path, rounds: int, seconds: int) -> None:
    workload = workloads.build(name)
    inputs = [
        {"name": f"INPUT__{index}", "datatype": DATATYPES[x.dtype], "shape": x.shape, "data": x.flatten().tolist()}
        for index, x in enumerate(workload.inputs)
    ]
    body, script, file = json.dumps({"inputs": inputs}), folder / "request.lua", folder / "m.pt2"
    script.write_text(WRK_SCRIPT % body)
    file.symlink_to(with_dynamic_batch(workload))
    commands: dict[str, list[object]] = {
        "keel serve": [machine.BUILD / "keel", "serve", file, "--port"],
        f"keel serve --batch {CLIENTS}": [machine.BUILD / "keel", "serve", file, "--batch", CLIENTS, "--port"],
        "LitServe": [sys.executable, Path(__file__).with_name("serving_peer.py"), engines.onnx_file(workload)],
    }
    with contextlib.ExitStack() as stack:
        servers = {label: stack.enter_context(started(command, body)) for label, command in commands.items()}
        for server in servers.values():
            np.testing.assert_allclose(server.answer, workload.module(*workload.inputs).flatten(), atol=1e-4)
        results = [[load(server, script, seconds) for server in servers.values()] for _ in range(rounds)]
        rates, tails = np.transpose(results).tolist()
        for index, (label, server) in enumerate(servers.items()):
            memory = f"{server.megabytes():.0f}" if label != "LitServe" else ""
            print(
                f"| {name} | {label} | {median(rates[index]):.0f} | {timing.ratio(rates[index], rates[-1]):.2f}x "
                f"| {median(tails[index]):.1f} | {server.seconds_to_answer:.2f} | {memory} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads.BUILDERS, default=["mlp20", "minilm_s16"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="of each server in each round")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Workload | Server | Requests a second | Over LitServe | 99th percentile, ms | First answer, s | Peak MB |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for name in arguments.workloads:
        with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder), arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
