"""Times `tensorkeep serve` beside the same DeepFM on ONNX Runtime behind Python servers.

`wrk` sends each the same JSON requests, of raw Criteo-shaped records.
"""

import argparse
import base64
import contextlib
import json
import os
import pickle
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import deepfm_data
import numpy as np
import onnx
import xxhash

import tensorkeep as tk
from tensorkeep._cluster import PROGRAM

INFER = "/v2/models/model/infer"
BODIES = 200
NUMERIC = [f"I{i + 1}" for i in range(deepfm_data.INTEGERS)]
CATEGORICAL = [f"C{i + 1}" for i in range(len(deepfm_data.CARDINALITIES))]

# A numeric field is its bucket's row plus its scaled value times another row.
GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
deepfm (int64[N, 39] rows, float[N, 13] scaled) => (float[N] score)
<int64[1] one = {1}, int64[1] flat = {-1}, float half = {0.5}> {
    plain = Gather(embeddings, rows)
    plain_fields = Flatten(plain)
    scaled_fields = MatMul(scaled, scaled_fields_of)
    fields = Add(plain_fields, scaled_fields)
    sums = MatMul(fields, field_sum)
    square_of_sums = ReduceSumSquare(sums, one)
    plain_squares = ReduceSumSquare(plain_fields, one)
    scaled_squares = ReduceSumSquare(scaled_fields, one)
    squares = Add(plain_squares, scaled_squares)
    twice_pairs = Sub(square_of_sums, squares)
    pairs = Mul(twice_pairs, half)
    plain_weights = Gather(weights, rows)
    plain_linear = ReduceSum(plain_weights, one)
    scaled_linear = Gemm(scaled, scaled_weights, bias)
    layer0 = Gemm<transB = 1>(fields, hidden0_weight, hidden0_bias)
    relu0 = Relu(layer0)
    layer1 = Gemm<transB = 1>(relu0, hidden1_weight, hidden1_bias)
    relu1 = Relu(layer1)
    deep = Gemm<transB = 1>(relu1, output_weight)
    logit = Sum(pairs, plain_linear, scaled_linear, deep)
    chance = Sigmoid(logit)
    score = Reshape(chance, flat)
}
"""

WRK_SCRIPT = """
local requests, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests * 1e6 / summary.duration, latency:percentile(50) / 1e3,
        latency:percentile(99) / 1e3, e.connect + e.read + e.write + e.status + e.timeout)
end
"""


def mix(x: int) -> int:
    """As in core/hash.h."""
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def cells(values: deepfm_data.Ints, *, as_text: bool) -> list[Any]:
    return [
        None if value == deepfm_data.MISSING else f"{value:08x}" if as_text else value
        for value in values.tolist()
    ]


def export(job: Path, records: deepfm_data.Records, folder: Path) -> None:
    """Writes the model as ONNX, and its features' coding with a vocabulary for each category."""
    saved = tk.open_checkpoint(job)
    manifest = json.loads((job / f"checkpoints/{saved.version}/manifest").read_text())
    encoding = json.loads(base64.b64decode(manifest["checkpoint"]["job"]))["encoding"]
    numeric = json.loads(encoding)["columns"][1 : 1 + len(NUMERIC)]
    most_bounds = max(len(column["bounds"]) for column in numeric)
    # A numeric column's rows are: missing, its scaled value, and each bucket.
    ids = [mix(mix(field) ^ n) for field in range(len(numeric)) for n in range(most_bounds + 3)]
    missing_rows = np.arange(0, len(ids), most_bounds + 3)
    vocabularies: dict[str, dict[str | None, int]] = {}
    for field, name in enumerate(CATEGORICAL, len(numeric)):
        rows = vocabularies[name] = {None: len(ids)}
        ids.append(mix(mix(field)))
        known = np.unique(records.categories[:, field - len(numeric)])
        for text in filter(None, cells(known, as_text=True)):
            rows[text] = len(ids)
            category = str(int(text)) if text.isdigit() else text
            ids.append(xxhash.xxh3_64_intdigest(category.encode(), mix(field)))
    bounds = [(column["bounds"] + [np.inf] * most_bounds)[:most_bounds] for column in numeric]
    centers, scales = np.array([column["scaling"] for column in numeric]).T[:, :, None]
    coding = {"numeric": NUMERIC, "bounds": np.array(bounds)[:, None], "rows": vocabularies}
    coding |= {"centers": centers, "scales": scales, "missing_rows": missing_rows[:, None]}
    (folder / "coding.pickle").write_bytes(pickle.dumps(coding))

    keys = np.array(ids, np.uint64).view(np.int64)
    embeddings, weights = saved.rows("embeddings", keys), saved.rows("weights", keys)
    fields, dim = len(NUMERIC + CATEGORICAL), embeddings.shape[1]
    scaled_fields = np.eye(len(numeric), fields)[:, :, None] * embeddings[missing_rows + 1, None]
    tensors: dict[str, Any] = {
        "embeddings": embeddings,
        "weights": weights[:, 0],
        "scaled_fields_of": scaled_fields.reshape(len(numeric), -1),
        "scaled_weights": weights[missing_rows + 1],
        "field_sum": np.tile(np.eye(dim), (fields, 1)),
    }
    for name in ("bias", "hidden0.weight", "hidden0.bias", "hidden1.weight", "hidden1.bias"):
        tensors[name.replace(".", "_")] = saved.dense(name)
    tensors["output_weight"] = saved.dense("output.weight")
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(values.astype(np.float32), name)
        for name, values in tensors.items()
    )
    onnx.save(model, folder / "model.onnx")
    print(f"DeepFM with {fields} columns and {len(ids):,} rows of width {dim}")


def body_of(records: deepfm_data.Records) -> bytes:
    columns = [("FP64", cells(column, as_text=False)) for column in records.integers.T]
    columns += [("BYTES", cells(column, as_text=True)) for column in records.categories.T]
    inputs = [
        {"name": name, "datatype": datatype, "shape": [len(data)], "data": data}
        for name, (datatype, data) in zip(NUMERIC + CATEGORICAL, columns, strict=True)
    ]
    return json.dumps({"inputs": inputs}, separators=(",", ":")).encode()


@contextlib.contextmanager
def servers(job: Path, folder: Path) -> Iterator[dict[str, str]]:
    """Each contender's URL."""
    workers = len(os.sched_getaffinity(0))
    peers = {
        "Flask, gunicorn": "gunicorn scores_peer:flask_app --worker-class gthread --threads 1 "
        "--bind fd://{}",
        "FastAPI, uvicorn": "uvicorn scores_peer:fastapi_app --no-access-log --fd {}",
    }
    with contextlib.ExitStack() as stack:

        def start(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.terminate)
            return process

        serve = [str(PROGRAM), "serve", "--job-dir", str(job), "--http-port", "0", "--json"]
        output = start(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout
        assert output
        addresses = {"Tensorkeep": json.loads(output.readline())["http_address"]}
        for name, words in peers.items():
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            line = f"{words.format(listener.fileno())} --workers {workers} --log-level warning"
            start(
                [sys.executable, "-m", *line.split()],
                cwd=Path(__file__).parent,
                env=os.environ | {"PEER_FOLDER": str(folder), "OMP_NUM_THREADS": "1"},
                pass_fds=[listener.fileno()],
            )
            addresses[name] = f"127.0.0.1:{listener.getsockname()[1]}"
        yield {name: f"http://{address}{INFER}" for name, address in addresses.items()}


def scores(url: str, body: bytes) -> Any:
    try:
        with urllib.request.urlopen(url, body, timeout=60) as reply:
            return json.load(reply)["outputs"][0]["data"]
    except urllib.error.HTTPError as error:
        sys.exit(f"{url} answered {error.code}: {error.read().decode()}")


def turn(url: str, folder: Path, connections: int, seconds: int) -> list[float]:
    """Requests a second, and the p50 and p99 in milliseconds."""
    flags = ["-t1", f"-c{connections}", f"-d{seconds}", "-s", str(folder / "wrk.lua")]
    said = subprocess.check_output(["wrk", *flags, url, str(folder / "bodies")], text=True)
    *figures, errors = map(float, said.splitlines()[-1].split())
    if errors:
        sys.exit(f"{url} failed {errors:.0f} requests")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[1, 100], help="in a request")
    parser.add_argument("--connections", type=int, default=8)
    parser.add_argument("--seconds", type=int, default=2, help="of a turn")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("this needs wrk, which Debian's package of that name has")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        job, records = folder / "job", deepfm_data.generate(BODIES * 1024, seed=0)
        deepfm_data.save(records, folder / "train.tsv")
        train = ["train", "--data", str(folder / "train.tsv"), "--job-dir", str(job)]
        train += ["--numeric", *NUMERIC, "--categorical", *CATEGORICAL]
        train += ["--model", "deepfm", "--epochs", "1"]
        subprocess.run([PROGRAM, *train], check=True, capture_output=True)
        export(job, records, folder)
        (folder / "wrk.lua").write_text(WRK_SCRIPT)
        with servers(job, folder) as urls:
            for size in flags.records:
                bodies = [body_of(records[i * size : (i + 1) * size]) for i in range(BODIES)]
                (folder / "bodies").write_bytes(b"\n".join(bodies))
                expected = [scores(urls["Tensorkeep"], body) for body in bodies]
                for name, url in urls.items():
                    found = [scores(url, body) for body in bodies]
                    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0, err_msg=name)
                rounds = [
                    {
                        name: turn(url, folder, flags.connections, flags.seconds)
                        for name, url in urls.items()
                    }
                    for _ in range(flags.rounds)
                ]
                for name in urls:
                    rate, p50, p99 = np.median([each[name] for each in rounds], axis=0)
                    lead = statistics.median(
                        each["Tensorkeep"][0] / each[name][0] for each in rounds
                    )
                    print(
                        f"{size:4} records  {name:17} {rate:8,.0f} a second  p50 {p50:6.2f} ms  "
                        f"p99 {p99:6.2f} ms  Tensorkeep's lead {lead:5.2f}"
                    )


if __name__ == "__main__":
    main()
