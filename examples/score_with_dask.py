"""Scores a data set on a Dask cluster. Each worker loads the model once, and needs only Keel and Dask.

The data set is a folder of .npy files, whose rows are the model's one input. Each file is a task, which writes the
model's one output under the same name in another folder. So no rows pass through the scheduler, but every worker must
see the model and both folders at the same paths.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster, Worker, WorkerPlugin, get_worker

import keel

BATCH = 256


class LoadedModel(WorkerPlugin):
    """Dask sets a plugin up on every worker, including one that joins or restarts later."""

    name = "keel-model"

    def __init__(self, path: Path) -> None:
        self.path = path

    def setup(self, worker: Worker) -> None:
        # The worker's threads share the model and run it at once, without the GIL. So each run needs only one.
        self.model = keel.load(self.path, threads=1)


def score_file(source: Path, folder: Path) -> int:
    model = get_worker().plugins[LoadedModel.name].model
    rows = np.load(source, mmap_mode="r")
    batches = np.split(rows, range(BATCH, len(rows), BATCH))
    np.save(folder / source.name, np.concatenate([model(batch) for batch in batches]))
    return len(rows)


def score(client: Client, model: Path, data: Path, scores: Path) -> int:
    """Gives the number of rows."""
    scores.mkdir(parents=True, exist_ok=True)
    client.register_plugin(LoadedModel(model.resolve()))
    tasks = client.map(score_file, sorted(data.resolve().glob("*.npy")), folder=scores.resolve(), pure=False)
    return sum(client.gather(tasks))


def local_cluster(workers: int) -> LocalCluster:
    """Listens only on loopback. Without a dashboard the scheduler still serves its health, on any free port."""
    scheduler = {"dashboard": False}
    return LocalCluster(
        n_workers=workers, host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_kwargs=scheduler
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a file whose batch size is dynamic")
    parser.add_argument("data", type=Path, help="the folder to read")
    parser.add_argument("scores", type=Path, help="the folder to write")
    parser.add_argument("--scheduler", help="the address of a running cluster")
    parser.add_argument("--workers", type=int, default=2, help="without one, the processes to start on this machine")
    arguments = parser.parse_args()
    if not any(arguments.data.glob("*.npy")):
        parser.error(f"{arguments.data} has no .npy files")
    if arguments.data.resolve() == arguments.scores.resolve():
        parser.error("the scores would overwrite the data")

    cluster = contextlib.nullcontext(arguments.scheduler) if arguments.scheduler else local_cluster(arguments.workers)
    with cluster as address, Client(address) as client:
        print(f"scored {score(client, arguments.model, arguments.data, arguments.scores)} rows")


if __name__ == "__main__":
    main()
