"""Writes the seeds of the request fuzzer. A line feed ends the JSON of one that has binary data."""

import gzip
import json
import math
import zlib
from pathlib import Path

FOLDER = Path(__file__).parent / "corpus/request"


def tensor(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape} | (
        {"parameters": {"binary_data_size": data}} if isinstance(data, int) else {"data": data}
    )


NUMBERS = {
    "id": 'a "b" \U0001f600\t\u00e9',
    "inputs": [
        tensor("a", "FP32", [2, 3], [[0.1, -1e-30, 3], [math.nan, -math.inf, 1e20]]),
        tensor("b", "UINT64", [], [2**64 - 1]),
        tensor("c", "BOOL", [2], [True, False]),
        tensor("d", "INT8", [0, 3], []),
        tensor("e", "BF16", [1], [1.5]),
    ],
    "other": {"nested": [None, {"text": "\\"}]},
}
BINARY = {
    "parameters": {"sequence_id": "s", "sequence_start": True, "sequence_end": False, "timeout": 5, "method": "decode"},
    "inputs": [tensor("x", "FP16", [2], 4), tensor("y", "INT64", [1], [-7]), tensor("z", "FP64", [1], 8)],
    "outputs": [{"name": "OUTPUT__0", "parameters": {"binary_data": True, "classification": 0}}],
}

if __name__ == "__main__":
    plain = json.dumps(NUMBERS).encode()
    seeds = {"numbers": plain, "gzip": gzip.compress(plain, mtime=0), "deflate": zlib.compress(plain)}
    for name, seed in (seeds | {"binary": json.dumps(BINARY).encode() + b"\n" + bytes(range(60, 72))}).items():
        (FOLDER / name).write_bytes(seed)
