"""Starts `keel serve` on loopback, and talks to it."""

import contextlib
import http.client
import json
import re
import signal
import socket
import subprocess
from dataclasses import dataclass

import numpy as np

DATATYPES = {"float32": "FP32", "float64": "FP64", "int64": "INT64"}


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def send(self, method, path, body=None, headers=None):
        """The status and the body of the reply, which is parsed if it says that it is JSON."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            return parsed(connection.getresponse())

    def infer(self, model, parameters=None, **inputs):
        return self.send("POST", f"/v2/models/{model}/infer", request_for(inputs, parameters))

    def metric(self, name, model=None):
        labels = f'{{model="{model}",version="1"}}' if model else ""
        return int(re.search(rf"^{re.escape(name + labels)} (\d+)$", self.send("GET", "/metrics")[1].decode(), re.M)[1])


def parsed(response):
    body = response.read()
    return response.status, json.loads(body) if body and response.getheader(
        "Content-Type"
    ) == "application/json" else body


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return parsed(response)


def request_for(inputs, parameters=None):
    def described(name, x):
        return {"name": name, "shape": x.shape, "datatype": DATATYPES[x.dtype.name], "data": x.ravel().tolist()}

    return {"parameters": parameters, "inputs": [described(name, np.asarray(x)) for name, x in inputs.items()]}


def post_bytes(model, request):
    body = json.dumps(request).encode()
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def outputs_of(reply):
    status, body = reply
    assert status == 200, body
    return {output["name"]: np.reshape(output["data"], output["shape"]) for output in body["outputs"]}


@contextlib.contextmanager
def serve(command, *arguments, **options):
    """On leaving, it must stop cleanly on SIGTERM, having logged nothing else."""
    words = [str(word) for word in (command, "serve", "--port", 0, *arguments)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            first_line = process.stderr.readline()
            found = re.fullmatch(r"keel: serving .* on http://127\.0\.0\.1:(\d+)\n", first_line)
            assert found, first_line + process.stderr.read()
            yield Server(process, int(found[1]))
            process.send_signal(signal.SIGTERM)
            log = process.communicate(timeout=120)[1]
            assert (process.returncode, log) == (0, "keel: stopping, once the requests in progress are answered\n"), log
        finally:
            process.kill()
