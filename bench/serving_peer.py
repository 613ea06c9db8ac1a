"""LitServe hosting an ONNX file in ONNX Runtime, at the protocol's path for inference. serving.py starts it."""

import os
import sys
from typing import Any

import litserve
import numpy as np
from fastapi import Request, Response

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

DTYPES = {"FP32": np.float32, "INT64": np.int64}


class OnnxModel(litserve.LitAPI):
    def __init__(self, file: str) -> None:
        super().__init__(api_path="/v2/models/m/infer")
        self.file = file

    def setup(self, device: str) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.file, options, providers=["CPUExecutionProvider"])

    def decode_request(self, request: Request) -> dict[str, Any]:
        tensors = zip(self.session.get_inputs(), request["inputs"], strict=True)
        return {port.name: np.array(x["data"], DTYPES[x["datatype"]]).reshape(x["shape"]) for port, x in tensors}

    def predict(self, feed: dict[str, Any]) -> Any:
        return self.session.run(None, feed)[0]

    def encode_response(self, y: Any) -> Any:
        """A finished response is the fastest form: FastAPI would walk through a dict's numbers one by one."""
        import orjson

        output = {"name": "output", "datatype": "FP32", "shape": y.shape, "data": y.ravel()}
        return Response(
            orjson.dumps({"outputs": [output]}, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json"
        )


if __name__ == "__main__":
    server = litserve.LitServer(
        OnnxModel(sys.argv[1]), accelerator="cpu", workers_per_device=len(os.sched_getaffinity(0))
    )
    server.run(host="127.0.0.1", port=int(sys.argv[2]), log_level="error", generate_client_file=False)
