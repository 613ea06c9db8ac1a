"""examples/score_with_dask.py, on a cluster of local processes."""

import json
import os
import sys

import numpy as np
import torch
from sklearn.datasets import load_digits

from programs import DIGITS, ROOT, run

# Each worker runs this as it starts. At each load it records its process, and where the whole cluster listens.
SPY = """
import json, os, psutil, keel

def load(*arguments, **options):
    client = psutil.Process(os.getppid())
    sockets = [each for process in (client, *client.children()) for each in process.net_connections()]
    with open("loads.jsonl", "a") as log:
        print(json.dumps([os.getpid(), [each.laddr.ip for each in sockets if each.status == "LISTEN"]]), file=log)
    return keel._model.load(*arguments, **options)

keel.load = load
"""

# A busy machine must not look like a lost worker.
PATIENCE = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "600s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "600s",
    "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "None",
}


def test_each_worker_loads_once_and_every_row_is_scored(tmp_path):
    images = load_digits().images[:, np.newaxis].astype(np.float32) / 16
    shards = np.split(images, [1, 257, 900, 1000, 1100, 1200, 1300])
    (tmp_path / "data").mkdir()
    for number, shard in enumerate(shards):
        np.save(tmp_path / f"data/{number}.npy", shard)
    (tmp_path / "spy.py").write_text(SPY)

    settings = {"DASK_DISTRIBUTED__WORKER__PRELOAD": "['spy.py']", "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    command = [sys.executable, ROOT / "examples/score_with_dask.py", DIGITS, "data", "scores", "--workers=2"]
    assert run(*command, cwd=tmp_path, env=os.environ | PATIENCE | settings) == f"scored {len(images)} rows\n"

    scores = np.concatenate([np.load(tmp_path / f"scores/{number}.npy") for number in range(len(shards))])
    expected = torch.export.load(DIGITS).module()(torch.from_numpy(images)).detach()
    np.testing.assert_allclose(scores, expected, atol=1e-4)

    loads = [json.loads(line) for line in (tmp_path / "loads.jsonl").read_text().splitlines()]
    assert len(loads) == len({process for process, _ in loads}) == 2
    assert {address for _, addresses in loads for address in addresses} == {"127.0.0.1"}
