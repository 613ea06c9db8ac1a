"""keel serve under bad requests, slow or vanishing clients, overload and signals."""

import gzip
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keel
import scripts
import soak
from programs import BUILD, ROOT
from serving import outputs_of, post_bytes, reply_on, request_for, serve

KEEL = BUILD / "keel"
MEBIBYTE = 2**20
SOURCES = {
    "copy": "def forward(self, x):\n    return x.clone()",
    "zeros": "def forward(self, count: int):\n    return torch.zeros(count)",
    # It counts down, and so takes as long as it is asked to. The sum keeps it far from a script's limit of steps.
    "slow": "def forward(self, x):\n    while bool(x > 0):\n"
    "        x = x - (x + torch.arange(50000)).sum().sign()\n    return x",
}
FOR_EVER = np.float32(1e30)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, source in SOURCES.items():
        (folder / f"{name}.pt").write_bytes(scripts.defined(source))
    return folder


@pytest.fixture(scope="module")
def server(models):
    with serve(KEEL, models, "--max-body", 1, "--max-memory", 64, "--transfer-timeout", 1) as running:
        yield running


def tensor(**changes):
    return json.dumps({"inputs": [{"name": "x", "datatype": "UINT8", "shape": [2], "data": [1, 2]} | changes]})


BINARY = tensor(data=None, parameters={"binary_data_size": 2})


def with_json_size(size):
    return {"Inference-Header-Content-Length": str(size)}


BAD_REQUESTS = {
    "empty": ("", {}, 400, "no JSON"),
    "cut short": (tensor()[:-3], {}, 400, "expected ',' or '}'"),
    "more after it": (tensor() + "x", {}, 400, "more follows"),
    "deep": (tensor(data=json.loads("[" * 40 + "]" * 40)), {}, 400, "nesting is deeper than the limit of 32"),
    "too few elements": (tensor(data=[1]), {}, 400, "2 elements, but its data has 1"),
    "too many elements": (tensor(data=[1, 2, 3]), {}, 400, "2 elements, but its data has 3"),
    "out of range": (tensor(data=[1, 256]), {}, 400, "element 1 does not fit UINT8"),
    "negative": (tensor(data=[-1, 2]), {}, 400, "element 0 does not fit UINT8"),
    "a fraction": (tensor(data=[1.5, 2]), {}, 400, "element 0 does not fit UINT8"),
    "too large a float": (tensor(datatype="FP16", data=[1, 1e9]), {}, 400, "element 1 does not fit FP16"),
    "text": (tensor(data=["1", 2]), {}, 400, "expected a number"),
    "a negative size": (tensor(shape=[-2]), {}, 400, "expected a whole number"),
    "a high rank": (tensor(shape=[1] * 17), {}, 400, "limit of 16"),
    "a long name": (tensor(name="x" * 2000), {}, 400, "limit of 1023 bytes"),
    "a huge shape": (tensor(shape=[2**40, 2**40]), {}, 413, "--max-body"),
    "a huge empty shape": (tensor(shape=[0, 2**62], data=[]), {}, 413, "--max-body"),
    "no data": (tensor(data=None), {}, 400, "either data or"),
    "shared memory": (tensor(parameters={"shared_memory_region": "a"}), {}, 400, "shared memory"),
    "too few bytes": (BINARY + "a", with_json_size(len(BINARY)), 400, "ends inside its data"),
    "too many bytes": (BINARY + "abc", with_json_size(len(BINARY)), 400, "1 bytes that no input takes"),
    "a long JSON size": (BINARY, with_json_size(9999), 400, "longer than the body"),
    "a bad JSON size": (BINARY, with_json_size(-1), 400, "not a number"),
    "not gzip": (tensor(), {"Content-Encoding": "gzip"}, 400, "Content-Encoding"),
    "another coding": (tensor(), {"Content-Encoding": "br"}, 415, "gzip or deflate"),
    "expands too far": (gzip.compress(bytes(9 * MEBIBYTE)), {"Content-Encoding": "gzip"}, 413, "expands past"),
    "too large": (bytes(20 * MEBIBYTE), {}, 413, "--max-body"),
    "too large, in chunks": ([bytes(MEBIBYTE // 2)] * 9, {}, 413, "--max-body"),
    "long headers": (tensor(), {"A": "a" * 70_000}, 400, "limit of 64 KiB"),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_gets_a_json_error(name, server):
    body, headers, status, message = BAD_REQUESTS[name]
    reply = server.send("POST", "/v2/models/copy/infer", iter(body) if isinstance(body, list) else body, headers)
    assert reply[0] == status and message in reply[1]["error"]
    assert outputs_of(server.infer("copy", x=[1.5]))["output"] == [1.5]


@pytest.mark.parametrize("sent", [b"\x16\x03\x01 hello\r\n\r\n", b"BREW /v2 HTTP/1.1\r\n\r\n"])
def test_so_does_what_is_not_http(sent, server):
    with server.connect() as connection:
        connection.sendall(sent)
        status, body = reply_on(connection)
    assert status in (400, 405) and body["error"]


def test_the_memory_that_a_request_asks_for(server):
    assert server.infer("zeros", count=2**40)[0] == 413
    assert "--max-memory" in server.infer("zeros", count=20_000_000)[1]["error"]
    assert "the reply could pass" in server.infer("zeros", count=1_000_000)[1]["error"]
    assert outputs_of(server.infer("zeros", count=[3]))["output"].tolist() == [0, 0, 0]


def replies_after_a_half_close(server, sent):
    with server.connect() as connection:
        connection.sendall(sent, socket.MSG_MORE)  # so that the end of the input arrives with its last bytes
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_requests_in_a_pipeline_are_answered_in_order(server):
    first, second = (post_bytes("copy", request_for({"x": [x]})) for x in (1, 2))
    replies = replies_after_a_half_close(server, first + b"POST /v2/models/copy/infer HTTP/1.1\r\n\r\n" + second)
    assert replies.index(b'"data":[1]') < replies.index(b"no JSON") < replies.index(b'"data":[2]')
    assert replies_after_a_half_close(server, first * 500).count(b'"data":[1]') == 500


def test_a_client_that_has_closed_its_side_gets_all_of_a_long_reply(server):
    reply = replies_after_a_half_close(server, post_bytes("zeros", request_for({"count": 30_000})))
    assert json.loads(reply.split(b"\r\n\r\n")[1])["outputs"][0]["data"] == [0] * 30_000


def test_a_request_that_expects_a_100(server):
    head, body = post_bytes("copy", request_for({"x": [1]})).split(b"\r\n\r\n")
    with server.connect() as connection:
        connection.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert outputs_of(reply_on(connection))["output"] == [1]


def test_a_slow_sender_is_told_so(server):
    with server.connect() as connection:
        connection.sendall(b"POST /v2/models/copy/infer HTTP/1.1\r\nA: ")
        assert reply_on(connection) == (
            408,
            {"error": "the request took longer to arrive than --transfer-timeout allows"},
        )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_clients_that_vanish_leave_nothing_behind(server):
    whole = post_bytes("copy", request_for({"x": np.ones(20_000)}))
    for length in (0, 10, 200, len(whole)):
        with server.connect() as connection:
            connection.sendall(whole[:length])
    wait_until(lambda: server.metric("keel_connections") == 1)
    wait_until(lambda: server.metric("nv_inference_pending_request_count", "copy") == 0)


def test_bodies_in_transit_share_a_limit(models):
    with serve(KEEL, models, "--max-body", 1) as server:
        connections = [server.connect() for _ in range(20)]
        for connection in connections:
            connection.sendall(
                b"POST /v2/models/copy/infer HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n" + bytes(999_999)
            )
        wait_until(lambda: server.metric("keel_connections") <= 18)
        for connection in connections:
            connection.close()


def test_replies_that_are_not_taken_share_that_limit(models):
    request = post_bytes("zeros", request_for({"count": 2_000_000}, {"binary_data_output": True}))
    with serve(KEEL, models, "--max-body", 1, "--threads", 1) as server:
        connections = [server.connect() for _ in range(5)]
        for connection in connections:
            connection.sendall(request)
        assert sorted(connection.recv(12)[-3:] for connection in connections) == [b"200"] * 2 + [b"503"] * 3
        for connection in connections:
            connection.close()


@pytest.mark.parametrize(
    "rest",
    [b"Content-Length: 9999999\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n" + b"0" * 2 * MEBIBYTE],
    ids=["long", "endless line"],
)
def test_too_large_a_body_on_a_connection_that_is_used_again(rest, server):
    with server.connect() as connection:
        connection.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
        assert reply_on(connection)[0] == 200
        connection.sendall(b"POST /v2/models/copy/infer HTTP/1.1\r\n" + rest)
        assert reply_on(connection)[0] == 413


def test_the_limit_on_connections(models):
    with serve(KEEL, models, "--max-connections", 2) as server, server.connect() as first, server.connect() as second:
        for connection in (first, second):
            connection.sendall(b"GET /v2/health/live HTTP/1.1\r\n")
        assert "--max-connections" in server.send("GET", "/v2")[1]["error"]

        # An idle one makes room.
        first.sendall(b"\r\n")
        assert reply_on(first)[0] == 200
        wait_until(lambda: server.send("GET", "/v2")[0] == 200)
        assert first.recv(1) == b""


def test_deadlines_and_a_full_queue(models):
    with serve(KEEL, models, "--threads", 1, "--max-queue", 2, "--timeout", 3) as server, ThreadPoolExecutor() as pool:
        assert server.infer("slow", {"timeout": 200_000}, x=FOR_EVER)[0] == 504
        running = pool.submit(server.infer, "slow", x=FOR_EVER)
        wait_until(lambda: server.metric("nv_inference_pending_request_count", "slow") == 1)
        assert server.infer("copy", {"timeout": 1000}, x=[1])[0] == 503 and not running.done()
        waiting = pool.submit(server.infer, "copy", x=[1])
        wait_until(lambda: server.metric("nv_inference_pending_request_count", "copy") == 1)
        assert server.infer("copy", x=[1]) == (
            503,
            {"error": "the queue has its limit of 2 requests, which --max-queue sets"},
        )
        assert server.send("GET", "/v2/health/ready")[0] == 200
        assert running.result()[0] == 504 and waiting.result()[0] in (200, 503)


def test_the_limits_on_sequences():
    def start(key, **flags):
        return server.infer("counter", {"sequence_id": key, "sequence_start": True} | flags, **inputs)

    path = ROOT / "tests/fixtures/api/counter.pt2"
    inputs = {port.name: np.zeros(port.shape, port.dtype) for port in keel.load(path).inputs}
    with serve(KEEL, path, "--max-sequences", 2, "--sequence-timeout", 2) as server:
        assert [start(1)[0], start(2, sequence_end=True)[0], start(3)[0], start(4)[0], start(1)[0]] == [
            200,
            200,
            200,
            503,
            200,
        ]
        wait_until(lambda: server.metric("keel_sequences") == 0)
        assert "idle for too long" in start(1, sequence_start=False)[1]["error"]
        assert start(4)[0] == 200


def test_sigterm_loses_no_request(models):
    with serve(KEEL, models, "--threads", 1) as server:
        idle, half_sent, *queued = connections = [server.connect() for _ in range(12)]
        for connection in queued:
            connection.sendall(post_bytes("slow", request_for({"x": np.float32(300)})))
        whole = post_bytes("copy", request_for({"x": [4]}))
        half_sent.sendall(whole[:50])
        server.process.send_signal(signal.SIGTERM)
        assert [outputs_of(reply_on(connection))["output"] for connection in queued] == [0] * len(queued)
        assert idle.recv(1) == b""
        half_sent.sendall(whole[50:])
        assert outputs_of(reply_on(half_sent))["output"] == [4]
        for connection in connections:
            connection.close()
        server.process.wait(60)


def test_a_short_soak(tmp_path):
    tally, _ = soak.soak(KEEL, 2, tmp_path)
    assert tally["infer", 200] > 0 and tally["count", 200] > 0
