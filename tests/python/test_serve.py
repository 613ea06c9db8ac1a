"""keel serve speaks the protocol, as the real tritonclient and curl use it."""

import json
import math
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest
import torch
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import keel
import scripts
from programs import BUILD, DIGITS, ROOT
from serving import outputs_of, serve
from support import export

KEEL = BUILD / "keel"
ROWS = {0: torch.export.Dim.DYNAMIC}
ODD_NAME = 'a "b"\n\\ é%'
INTEGERS = [np.uint8, np.uint16, np.uint32, np.uint64, np.int8, np.int16, np.int32, np.int64]
DTYPES = [np.bool_, *INTEGERS, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(20.0).view(10, 2))

    def forward(self, ids, gain):
        return {"rows": self.table[ids] * gain, "total": ids.sum(-1)}


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x, index):
        self.total += x[index]
        return self.total.clone()


DETECTOR = """
def forward(self, images: List[Tensor], least: float = 0.5):
    return [{"bright": image[image > least], "mean": image.mean()} for image in images]
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    lookup = export(Lookup(), torch.ones(2, 3).long(), torch.ones(()), dynamic_shapes=(ROWS, None))
    files = {
        "lookup/2/model.pt2": export(torch.neg, torch.ones(1)),
        "lookup/10/model.pt2": lookup,
        "lookup/config.pbtxt": b"",
        "copy/1/model.pt": scripts.defined("def forward(self, x):\n    return x.clone()"),
        "detector.pt": scripts.defined(DETECTOR),
        "total.pt2": export(Total(), torch.ones(1), torch.zeros(1).long()),
        f"{ODD_NAME}.pt2": lookup,
        ".hidden.pt2": b"",
        "notes/README": b"",
    }
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents)
    return root


@pytest.fixture(scope="module")
def server(repository):
    with serve(KEEL, repository, DIGITS, ROOT / "tests/fixtures/host/notebook.pt2") as running:
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def given(is_binary=True, **arrays):
    def one(name, x):
        return triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, is_binary)

    return [one(name, x) for name, x in arrays.items()]


def test_health(client, server):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("lookup", "10")
    assert not client.is_model_ready("lookup", "2") and not client.is_model_ready("absent")
    assert server.send("GET", "/v2/health/ready") == (200, {"live": True, "ready": True})
    assert server.send("HEAD", "/v2/health/live") == (200, b"")


def test_metadata(client):
    assert client.get_server_metadata()["version"] == keel.__version__
    assert client.get_model_metadata("lookup") == {
        "name": "lookup",
        "versions": ["10"],
        "platform": "pytorch_export",
        "inputs": [
            {"name": "ids", "datatype": "INT64", "shape": [-1, 3]},
            {"name": "gain", "datatype": "FP32", "shape": []},
        ],
        "outputs": [
            {"name": "rows", "datatype": "FP32", "shape": [-1, 3, 2]},
            {"name": "total", "datatype": "INT64", "shape": [-1]},
        ],
    }
    assert client.get_model_config("lookup")["input"][0] == {"name": "ids", "data_type": "TYPE_INT64", "dims": [-1, 3]}
    names = [model["name"] for model in client.get_model_repository_index()]
    assert names == [ODD_NAME, "copy", "detector", "lookup", "total", "digits", "notebook"]


def extremes_of(dtype):
    if dtype is np.bool_:
        return np.array([[True, False]])
    if dtype in INTEGERS:
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max], [0, 7]], dtype)
    limits, width = ml_dtypes.finfo(dtype), np.dtype(dtype).itemsize
    any_bits = np.frombuffer(np.random.default_rng(0).bytes(20_000 * width), dtype)
    ordinary = (np.random.default_rng(0).normal(size=20_000) * np.logspace(-7, 4, 20_000)).astype(dtype)
    specials = np.array([limits.max, -limits.smallest_subnormal, -0.0, math.inf, -math.inf, math.nan, 0.1, 1], dtype)
    return np.concatenate([specials, any_bits, ordinary]).reshape(2, -1)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("is_binary", [True, False], ids=["binary", "JSON"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_comes_back_as_it_went(dtype, is_binary, client, server):
    x = extremes_of(dtype)
    if dtype is ml_dtypes.bfloat16 and not is_binary:  # which that client does not write as JSON
        sent = {"name": "x", "datatype": "BF16", "shape": x.shape, "data": x.astype(float).tolist()}
        y = outputs_of(server.send("POST", "/v2/models/copy/infer", {"inputs": [sent]}))["output"].astype(dtype)
    else:
        wanted = [triton.InferRequestedOutput("output", is_binary)]
        y = client.infer("copy", given(is_binary, x=x), outputs=wanted).as_numpy("output")
    assert (y.dtype, y.shape) == (x.dtype, x.shape)
    is_number = x == x
    assert x[is_number].tobytes() == y[is_number].tobytes() and (y != y)[~is_number].all()


@pytest.mark.parametrize("shape", [(), (0, 3)])
@pytest.mark.parametrize("is_binary", [True, False])
def test_scalars_and_empty_tensors(shape, is_binary, client):
    wanted = [triton.InferRequestedOutput("OUTPUT__0", is_binary)]
    result = client.infer("copy", given(is_binary, INPUT__0=np.full(shape, 2, np.float32)), outputs=wanted)
    np.testing.assert_array_equal(result.as_numpy("OUTPUT__0"), np.full(shape, 2, np.float32), strict=True)


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_mixed_forms_and_compression(coding, client):
    ids = np.arange(3000).reshape(-1, 3) % 10
    inputs = given(False, gain=np.array(0.5, np.float32)) + given(ids=ids)
    wanted = [triton.InferRequestedOutput("total", False), triton.InferRequestedOutput("rows")]
    result = client.infer(
        ODD_NAME,
        inputs,
        "1",
        wanted,
        ODD_NAME,
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    assert result.get_response()["id"] == result.get_response()["model_name"] == ODD_NAME
    np.testing.assert_array_equal(result.as_numpy("rows"), Lookup().table.numpy()[ids] / 2)
    np.testing.assert_array_equal(result.as_numpy("total"), ids.sum(-1))


def test_a_body_that_is_just_the_input(server):
    x = np.random.default_rng(0).random((3, 1, 8, 8), np.float32)
    status, body = server.send("POST", "/v2/models/digits/infer", x.tobytes(), {"Inference-Header-Content-Length": "0"})
    assert status == 200
    np.testing.assert_allclose(np.frombuffer(body[-120:], np.float32).reshape(3, 10), keel.load(DIGITS)(x), atol=1e-5)


def test_a_script_that_takes_and_gives_lists(server):
    images = np.float32([[0.25, 0.75], [1, 2]])
    results = outputs_of(server.infer("detector", images=images))
    assert {name: x.tolist() for name, x in results.items()} == {
        "output.0.bright": [0.75],
        "output.0.mean": 0.5,
        "output.1.bright": [1, 2],
        "output.1.mean": 1.5,
    }
    assert outputs_of(server.infer("detector", images=images, least=[1.5]))["output.1.bright"].tolist() == [2]


def add(client, number, index=0, **sequence):
    inputs = given(x=np.float32([number]), index=np.int64([index]))
    return client.infer("total", inputs, **sequence).as_numpy("output").item()


def test_sequences_keep_their_own_state(client):
    assert [add(client, 1, sequence_id=key, sequence_start=True) for key in (7, "7", 2**64 - 1)] == [1, 1, 1]
    assert (add(client, 2, sequence_id=7), add(client, 5, sequence_id="7")) == (3, 6)
    for flags in ({}, {"sequence_start": True}, {"sequence_end": True}):
        with pytest.raises(InferenceServerException, match="out of"):
            add(client, 100, index=4, sequence_id=7, **flags)
    assert add(client, 1, sequence_id=7, sequence_end=True) == 4
    assert add(client, 9, sequence_id="7", sequence_start=True) == 9
    with pytest.raises(InferenceServerException, match="sequence '7' is not open"):
        add(client, 1, sequence_id=7)
    with pytest.raises(InferenceServerException, match="needs the parameter sequence_id"):
        add(client, 1)


def test_a_request_may_name_a_method(server):
    model = keel.load(ROOT / "tests/fixtures/host/notebook.pt2")
    once = {"sequence_id": "m", "sequence_start": True, "sequence_end": True}
    expected = model.runner().methods["read"]()
    (result,) = outputs_of(server.infer("notebook", once | {"method": "read"})).values()
    np.testing.assert_array_equal(result.astype(np.float32), expected)
    assert server.infer("notebook", once | {"method": "absent"})[0] == 400


GOOD = {"ids": np.ones((2, 3), np.int64), "gain": np.ones((), np.float32)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ids": np.ones((2, 4), np.int64)}, r"expected shape"),
        ({"ids": np.ones((2, 3), np.int32)}, "int32"),
        ({"ids": np.full((2, 3), 10)}, "out of"),
        ({"gain": None}, "the input 'gain' is missing"),
        ({"extra": GOOD["gain"]}, "no input 'extra'. Its inputs are: ids, gain"),
        ({"INPUT__1": GOOD["gain"]}, "'gain' is given twice"),
        ({"gain": np.array([b"text"], object)}, "no datatype 'BYTES'"),
    ],
)
def test_errors_reach_the_client(changes, message, client):
    with pytest.raises(InferenceServerException, match=message) as raised:
        client.infer("lookup", given(**{name: x for name, x in (GOOD | changes).items() if x is not None}))
    assert raised.value.status() == "400"


def test_what_is_not_served(client, server):
    with pytest.raises(InferenceServerException, match=r"404.*no model 'absent'"):
        client.infer("absent", given(**GOOD))
    with pytest.raises(InferenceServerException, match="no output"):
        client.infer("lookup", given(**GOOD), outputs=[triton.InferRequestedOutput("absent")])
    with pytest.raises(InferenceServerException, match=r"403.*only from the command line"):
        client.load_model("lookup", files={"file:1/model.pt2": DIGITS.read_bytes()}, config="{}")
    paths = ["/", "/v2/models/..%2Fdigits.pt2", "/v2/models/digits%00x", "/v2/models/%ff%22", "/a/b/c/d/e/f/g"]
    assert [server.send("GET", path)[0] for path in paths] == [404] * len(paths)
    assert server.send("GET", "/v2/models/lookup/infer") == (405, {"error": "this path takes only POST"})


def test_json_as_other_clients_write_it(server):
    body = """\ufeff { "model_name": "copy", "id": "\\ud83d\\ude00\\n", "outputs": null, "inputs": [
      {"data": [[1.0, 2e0], [-3, 4]], "parameters": {"a": [{}]}, "shape": [2, 2],
       "datatype": "INT8", "name": "x"}]}\r\n"""
    reply = server.send("POST", "/v2/models/copy/versions/1/infer/", iter([body[:9].encode(), body[9:].encode()]))
    assert reply[1]["id"] == "\U0001f600\n" and outputs_of(reply)["output"].tolist() == [[1, 2], [-3, 4]]


def test_metrics_count_requests_and_keep_names_as_text(server):
    names = ("nv_inference_request_success", "nv_inference_request_failure", "nv_inference_count")
    before = [server.metric(name, "digits") for name in names]
    (port,) = keel.load(DIGITS).inputs
    assert [server.infer("digits", **{port.name: np.ones((3, 1, 8, width), np.float32)})[0] for width in (8, 5)] == [
        200,
        400,
    ]
    assert [server.metric(name, "digits") - old for name, old in zip(names, before, strict=True)] == [1, 1, 3]
    assert f"model={json.dumps(ODD_NAME, ensure_ascii=False)},".encode() in server.send("GET", "/metrics")[1]


def test_mistakes_on_the_command_line(server, tmp_path):
    def error_of(*arguments):
        result = subprocess.run([KEEL, "serve", "--port", "0", *arguments], capture_output=True, text=True, timeout=60)
        assert result.returncode != 0
        return result.stderr

    assert "has no models" in error_of(tmp_path)
    assert "would both be served as 'digits'" in error_of(DIGITS, shutil.copy(DIGITS, tmp_path))
    assert "Address already in use" in error_of(DIGITS, "--port", str(server.port))
    assert "--max-queue takes a whole number" in error_of(DIGITS, "--max-queue", "0")
    (tmp_path / "complex.pt2").write_bytes(export(torch.fft.fft, torch.ones(4)))
    assert "complex64, which the protocol lacks" in error_of(tmp_path / "complex.pt2")
