"""The peer of scores.py: a DeepFM on ONNX Runtime, behind Flask or FastAPI.

It takes the same requests as `tensorkeep serve`, but checks nothing in them. $PEER_FOLDER has what
scores.py has exported.
"""

import os
import pickle
from itertools import repeat
from pathlib import Path

import fastapi
import flask
import numpy as np
import onnxruntime
import orjson

INFER = "/v2/models/model/infer"
LINEAR_RANGE = 4  # Of a standardized number. Beyond it, it grows as a logarithm.

FOLDER = Path(os.environ["PEER_FOLDER"])
CODING = pickle.loads((FOLDER / "coding.pickle").read_bytes())
OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = 1  # There is a process for each core.
SESSION = onnxruntime.InferenceSession(FOLDER / "model.onnx", OPTIONS)


def infer(body: bytes) -> bytes:
    columns = {tensor["name"]: tensor["data"] for tensor in orjson.loads(body)["inputs"]}
    numbers = np.array([columns[name] for name in CODING["numeric"]], np.float64)
    missing = np.isnan(numbers)
    buckets = (numbers[:, :, None] >= CODING["bounds"]).sum(axis=2)
    scaled = np.where(missing, 0, (numbers - CODING["centers"]) / CODING["scales"])
    linear = scaled.clip(-LINEAR_RANGE, LINEAR_RANGE)
    scaled = linear + np.copysign(np.log1p(np.abs(scaled - linear)), scaled)
    categories = [
        list(map(rows.get, columns[name], repeat(0))) for name, rows in CODING["rows"].items()
    ]
    numeric_rows = CODING["missing_rows"] + np.where(missing, 0, buckets + 2)
    inputs = {"rows": np.vstack([numeric_rows, categories]).T, "scaled": scaled.T.astype("f4")}
    (scores,) = SESSION.run(None, inputs)
    output = {"name": "score", "datatype": "FP32", "shape": scores.shape, "data": scores}
    reply: bytes = orjson.dumps(
        {"model_name": "model", "outputs": [output]}, option=orjson.OPT_SERIALIZE_NUMPY
    )
    return reply


def flask_infer() -> flask.Response:
    return flask.Response(infer(flask.request.get_data()), mimetype="application/json")


async def fastapi_infer(request: fastapi.Request) -> fastapi.Response:
    return fastapi.Response(infer(await request.body()), media_type="application/json")


flask_app = flask.Flask(__name__)
flask_app.post(INFER)(flask_infer)
fastapi_app = fastapi.FastAPI()
fastapi_app.post(INFER)(fastapi_infer)
