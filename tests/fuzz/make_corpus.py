"""Writes the seeds in corpus/. Each is valid, so that a fuzzer starts deep inside its parser."""

import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch._higher_order_ops import scan, while_loop

HERE = Path(__file__).parent
EXPRESSIONS = {
    "guard": "math.trunc(0.7*torch.sym_float(L['x']['k'].size()[0])) % 4 != max(1, ((-1) + L['y'].stride()[1]) // 2)",
    "logic": "(2**s0 << 1 if not (s0 <= 3 or s0 & 1 == 0) and True else -abs(s0) / 1e-05) >= round(math.log2(s0))",
    "size": "Add(Mul(Integer(2), FloorDiv(Symbol('s0', positive=True, integer=True), Integer(-3))), Rational(1, 2))",
    "pieces": "Piecewise(ExprCondPair(Float('0.5', precision=53), Equality(s0, Integer(1))), ExprCondPair(oo, true))",
}


class Control(torch.nn.Module):
    def forward(self, x, count):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        _, y = while_loop(lambda n, y: n < 2, lambda n, y: (n + 1, y * 2), (count, y))
        return scan(lambda carry, row: (carry + row, carry * row), torch.zeros(3), y)


class Views(torch.nn.Module):
    def forward(self, x, *, table):
        y = torch.cat([x[:, 1:], table["b"].t()], dim=1)
        y[:, 0] = x[:, 2]
        x.add_(1)
        return {"y": y.reshape(-1, 2).softmax(0) if x.shape[0] % 2 == 0 else y, "n": x.shape[0], "none": None}


class Layers(torch.nn.Module):
    def forward(self, x, w, ids):
        y = torch.max_pool2d(torch.conv2d(x, w, None, [1, 1], [1, 1]), [2, 2]).flatten(2)
        y = torch.nn.functional.scaled_dot_product_attention(y, y, y, is_causal=True)
        return torch.layer_norm(y, [4]).index_select(1, ids).sum([0]).topk(2)[0]


class Weighted(torch.nn.Module):
    """Has three storages, one of them state."""

    def __init__(self):
        super().__init__()
        self.filters = torch.nn.Parameter(torch.ones(4, 4, 3, 3))
        self.table = torch.nn.Parameter(torch.ones(20, 4))
        self.register_buffer("cache", torch.ones(3, 4))

    def forward(self, x, ids):
        self.cache.index_copy_(0, ids, torch.embedding(self.table, ids))
        y = torch.conv2d(x, self.filters, None, [1, 1], [1, 1]).relu() * self.cache.sum(0)
        return torch.nn.functional.linear(y, self.table).sum(dtype=torch.float32)


class Fused(torch.nn.Module):
    """Has a pair of convolutions to join, a norm and attention to recognize, and a slice to narrow them to."""

    def __init__(self):
        super().__init__()
        self.expansion = torch.nn.Parameter(torch.ones(10, 3, 1, 1))
        self.filters = torch.nn.Parameter(torch.ones(10, 1, 3, 3))

    def forward(self, x, hidden):
        y = torch.conv2d(x, self.expansion).relu()
        y = torch.conv2d(y, self.filters, None, [2, 2], [1, 1], [1, 1], 10).flatten(2).tanh()
        y = y * (y.pow(2).mean([-1], keepdim=True) + 1e-6).rsqrt()
        return ((y @ y.transpose(1, 2) / 3).masked_fill(hidden, -9.0).softmax(-1) @ y)[:, 1:3]


class Open(torch.nn.Module):
    """Its last operator takes any tensor, so a call that is added before it gets to run."""

    def forward(self, x, *others):
        return x.clone().sum(dtype=torch.float32)


def write(target, name, contents):
    path = HERE / "corpus" / target / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def graph_json(program):
    saved = io.BytesIO()
    torch.export.save(program, saved)
    archive = zipfile.ZipFile(saved)
    document = json.loads(archive.read("archive/models/model.json"))
    weights = json.loads(archive.read("archive/data/weights/model_weights_config.json"))
    return json.dumps(without_clutter(document | weights), separators=(",", ":"))


def without_clutter(value):
    if isinstance(value, dict):
        clutter = ("metadata", "requires_grad", "kind")
        return {key: without_clutter(item) for key, item in value.items() if key not in clutter}
    return [without_clutter(item) for item in value] if isinstance(value, list) else value


def without_crcs(archive):
    """Keel checks no CRC where all are zero, so changed bytes then reach the parsers. Nested archives are included."""
    return re.sub(rb"(PK\x01\x02.{12}).{4}", lambda found: found[1] + bytes(4), archive, flags=re.DOTALL)


def inflated(path):
    saved = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(saved, "w") as plain:
        for name in archive.namelist():
            contents = archive.read(name)
            if name.endswith(".json"):
                contents = json.dumps(without_clutter(json.loads(contents)), separators=(",", ":"))
            plain.writestr(zipfile.ZipInfo(name), contents)
    return saved.getvalue()


def main():
    for name, code in EXPRESSIONS.items():
        write("expression", name, code)
    values = {"λ\n🎉": [None, True, -(2**63), 2**31, 300, 0.2, float("inf")], "nested": {"a": [[], {}, (1, 2, 3, 4)]}}
    write("json", "values", json.dumps(values))
    write("pickle", "protocol-4", pickle.dumps([values, values, {1}, b"bytes", Path], protocol=4))
    checkpoint = io.BytesIO()
    torch.save(torch.nn.Linear(2, 2).state_dict(keep_vars=True), checkpoint)
    write("pickle", "state-dict", zipfile.ZipFile(checkpoint).read("archive/data.pkl"))

    deflated = io.BytesIO()
    with zipfile.ZipFile(deflated, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"comment"
        for name, contents in {"folder/": b"", "folder/text": b"abc" * 50, "nested": checkpoint.getvalue()}.items():
            archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED)
    write("zip", "deflated", deflated.getvalue())
    write("zip", "torch-save", checkpoint.getvalue())
    for version in ("2.8", "2.9"):
        write("pt2", version, without_crcs((HERE.parent / "fixtures" / f"torch-{version}.pt2").read_bytes()))
    for name in ("notebook", "package"):
        write("pt2", name, without_crcs(inflated(HERE.parent / "fixtures" / "host" / f"{name}.pt2")))

    values = np.arange(6).reshape(2, 3)
    for version, array in enumerate([values > 2, np.asfortranarray(values.astype(">f8")), values.astype("u4")], 1):
        saved = io.BytesIO()
        np.lib.format.write_array(saved, array, (version, 0))
        write("npy", f"version-{version}", saved.getvalue())
    saved = io.BytesIO()
    np.savez(saved, x=values.astype("f2"), y=np.uint64(7))
    write("npy", "archive", without_crcs(saved.getvalue()))

    export, n = torch.export.export, torch.export.Dim.AUTO
    shapes = {"x": {0: n}, "table": {"b": {1: n}}}
    views = export(Views(), (torch.ones(4, 3),), {"table": {"b": torch.ones(2, 4)}}, dynamic_shapes=shapes)
    write("graph", "views", graph_json(views))
    write("graph", "views-decomposed", graph_json(views.run_decompositions()))
    write("graph", "control", graph_json(export(Control(), (torch.ones(2, 3), torch.tensor(0)))))
    layers = export(Layers(), (torch.ones(1, 2, 4, 4), torch.ones(3, 2, 3, 3), torch.tensor([0, 2])))
    write("graph", "layers", graph_json(layers))
    weighted = export(Weighted(), (torch.ones(2, 4, 4, 4), torch.tensor([0, 2])), dynamic_shapes=({0: n}, None))
    write("graph", "weighted", graph_json(weighted))
    fused = export(Fused(), (torch.ones(2, 3, 6, 7), torch.ones(10, dtype=torch.bool)), dynamic_shapes=({0: n}, None))
    write("graph", "fused", graph_json(fused))
    for name, shape in {"open-matrix": (3, 3), "open-images": (2, 2, 3, 3)}.items():
        others = torch.ones(shape, dtype=torch.int64), torch.ones(shape[0]), torch.ones(3, dtype=torch.int64)
        write("graph", name, graph_json(export(Open(), (torch.ones(shape), *others))))


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
