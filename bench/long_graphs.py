"""Times loading and planning chains of 10,000 and 100,000 nodes, on a thread with a 256 KB stack."""

import sys
import threading
import time
from pathlib import Path

import torch

import keel

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from archives import chain_of


def measure(saved: bytes, count: int) -> None:
    begin = time.perf_counter()
    model = keel.load(saved)
    loaded = time.perf_counter()
    model(torch.ones(2, 2))
    print(f"| {count:,} | {1000 * (loaded - begin):.0f} | {1000 * (time.perf_counter() - loaded):.0f} |")


def main() -> None:
    print("| Nodes | Load, ms | Plan and first run, ms |\n| ---: | ---: | ---: |")
    threading.stack_size(256 * 1024)
    for count in (10_000, 100_000):
        saved = chain_of(lambda x: x.softmax(0), torch.ones(2, 2), count)
        thread = threading.Thread(target=measure, args=(saved, count))
        thread.start()
        thread.join()


if __name__ == "__main__":
    main()
