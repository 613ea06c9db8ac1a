"""Keeps `keel serve` busy with good, bad and vanishing clients, and checks every reply. `make soak` runs it."""

import argparse
import collections
import contextlib
import random
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from serving import outputs_of, post_bytes, reply_on, request_for, serve
from support import export

WIDTH = 32

# Each of these floods the server for a part of the time. The queue holds a tenth of their requests.
CLIENTS, QUEUE, FLOOD = 6, 8, 80


class Embedder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.dense = torch.nn.Embedding(100, WIDTH), torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, ids):
        return self.dense(self.table(ids)).tanh().mean(1)


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        self.total += x
        return self.total.clone()


class Client:
    """Each method is one thing that a client does. It returns the status that it met."""

    def __init__(self, stateless, stateful, answers, seed):
        self.stateless, self.stateful, self.answers = stateless, stateful, answers
        self.random = random.Random(seed)
        self.sequence, self.total = seed + 1, None

    def ids(self):
        rows, length = self.random.randint(1, 3), self.random.choice([2, 5, 300])
        return np.reshape(self.random.choices(range(100), k=rows * length), (rows, length))

    def check(self, ids, reply):
        if reply[0] != 503:
            np.testing.assert_allclose(outputs_of(reply)["output"], self.answers[ids].mean(1), atol=1e-5)
        return reply[0]

    def infer(self):
        ids = self.ids()
        return self.check(ids, self.stateless.infer("embed", ids=ids))

    def bad_index(self):
        status, _ = self.stateless.infer("embed", ids=self.ids() + 100)
        assert status in (400, 503)
        return status

    def damage(self):
        sent = bytearray(post_bytes("embed", request_for({"ids": self.ids()})))
        at = self.random.randrange(len(sent))
        sent[at] = self.random.randrange(256)
        with self.stateless.connect() as connection:
            connection.sendall(sent)
            if at <= sent.find(b"\r\n\r\n") + 4 or b"\r\n\r\n" not in sent:
                return "left"  # The server may be waiting for more.
            status, body = reply_on(connection)
        assert status == 200 or body["error"]
        return status

    def vanish(self):
        sent = post_bytes("embed", request_for({"ids": self.ids()}))
        with self.stateless.connect() as connection:
            connection.sendall(sent[: self.random.choice([len(sent), self.random.randrange(len(sent))])])
        return "left"

    def count(self):
        ends, x = self.random.random() < 0.1, self.random.randint(1, 9)
        flags = {"sequence_id": self.sequence, "sequence_start": self.total is None, "sequence_end": ends}
        total = (self.total or 0) + x
        assert outputs_of(self.stateful.infer("total", flags, x=np.float32([x])))["output"] == [total]
        self.total = None if ends else total
        return 200

    def flood(self):
        with contextlib.ExitStack() as stack:
            sent = [(self.ids(), stack.enter_context(self.stateless.connect())) for _ in range(FLOOD)]
            for ids, connection in sent:
                connection.sendall(post_bytes("embed", request_for({"ids": ids})))
            assert self.stateless.send("GET", "/v2/health/ready")[0] == 200
            return max(self.check(ids, reply_on(connection)) for ids, connection in sent)

    def run(self, deadline):
        actions = {self.infer: 50, self.count: 20, self.bad_index: 10, self.damage: 10, self.vanish: 10, self.flood: 1}
        tally = collections.Counter()
        while time.monotonic() < deadline:
            (action,) = self.random.choices(list(actions), list(actions.values()))
            tally[action.__name__, action()] += 1
        return tally


def resident_megabytes(server):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1000


def soak(command, seconds, folder):
    """Gives the tally of what the clients met, and both servers' memory at each tenth of the time."""
    embedder = Embedder().requires_grad_(False)
    shapes = [{0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}]
    (folder / "embed.pt2").write_bytes(export(embedder, torch.ones(2, 3).long(), dynamic_shapes=shapes))
    (folder / "total.pt2").write_bytes(export(Total(), torch.ones(1)))
    answers = embedder(torch.arange(100)[:, None]).numpy()
    with (
        serve(command, folder / "embed.pt2", "--batch", 4, "--max-queue", QUEUE) as stateless,
        serve(command, folder / "total.pt2") as stateful,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        deadline = time.monotonic() + seconds
        clients = [pool.submit(Client(stateless, stateful, answers, seed).run, deadline) for seed in range(CLIENTS)]
        memory = []
        for _ in range(10):
            time.sleep(seconds / 10)
            memory.append(resident_megabytes(stateless) + resident_megabytes(stateful))
        return sum((client.result() for client in clients), collections.Counter()), memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the keel command, as a sanitizer's build has it")
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tally, memory = soak(arguments.command, arguments.seconds, Path(folder))
    print(*(f"{action} {status}: {count}" for (action, status), count in sorted(tally.items(), key=str)), sep=", ")
    print("Resident MB:", *(f"{megabytes:.0f}" for megabytes in memory))
    if memory[-1] > 1.1 * memory[4]:
        sys.exit("The memory grew by more than a tenth in the second half.")


if __name__ == "__main__":
    main()
