"""Scoring raw records: on `serve`, from standard input, and in the caller's process."""

import contextlib
import gzip
import http.client
import json
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tritonclient.grpc
import tritonclient.http
from numpy.testing import assert_array_equal
from test_credentials import self_signed
from test_serve import serving
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import tensorkeep as tk

INFER = "/v2/models/model/infer"
MOST_BYTES, MOST_RECORDS, MOST_CONNECTIONS = 8 << 20, 65_536, 512
NUMBERS = {"user": np.int64, "price": np.float64, "visits": np.float64, "member": np.bool_}


def records(count, seed):
    """A column of each kind, with missing values. The label depends on several of them."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "user": random.integers(100, 160, count) * 100_000,
            "city": random.choice(["Zürich", "New York", "東京", 'a "b", c', None], count),
            "price": random.integers(1, 20, count) / 10,
            "visits": np.where(random.random(count) < 0.2, np.nan, random.poisson(9, count)),
            "member": random.random(count) < 0.5,
            "tags": ["|".join(random.choice(list("abcdef"), 1 + i % 3)) for i in range(count)],
            "seen": pd.Timestamp("2024-03-01") + pd.to_timedelta(random.permutation(count), "h"),
        }
    )
    frame["click"] = (frame.price + frame.member + random.normal(size=count) > 1.5).astype(int)
    return frame


def run(program, *words, **options):
    return subprocess.run([program, *map(str, words)], capture_output=True, timeout=120, **options)


def train(program, job, data, *flags):
    done = run(program, "train", "--job-dir", job, "--data", data, "--workers", 1, *flags)
    assert done.returncode == 0, done.stderr.decode()


def predicted(program, job, data, *flags, **options):
    done = run(program, "predict", "--job-dir", job, "--data", data, *flags, **options)
    assert done.returncode == 0, done.stderr.decode()
    return np.array(done.stdout.split(), np.float32)


def train_clicks(program, folder, *flags):
    records(2048, seed=0).to_csv(folder / "train.csv", index=False)
    flags = ("--model", "deepfm", "--categorical", "user", "--keep-checkpoints", 0, *flags)
    train(program, folder / "job", folder / "train.csv", *flags)
    return folder / "job"


class Trained(NamedTuple):
    job: object
    file: object
    frame: pd.DataFrame  # New records, without the label. More than are scored at a time.
    scores: np.ndarray  # As `predict` prints them.


@pytest.fixture(scope="module")
def model(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clicks")
    job = train_clicks(program, folder, "--epochs", 2, "--checkpoint-every", 2, "--ps", 2)
    frame = records(1500, seed=1).drop(columns="click")
    frame.loc[::50, "user"] += 7  # Not seen in training.
    frame.to_csv(folder / "new.csv", index=False)
    scores = predicted(program, job, folder / "new.csv")
    assert len(np.unique(scores)) > 1400
    return Trained(job, folder / "new.csv", frame, scores)


@pytest.fixture(scope="module")
def server(program, model):
    with serving(program, model.job, "--http-port", "0") as addresses:
        yield addresses


def as_text(frame):
    return {
        name: np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
        for name, column in frame.items()
    }


def as_numbers(frame, **types):
    return as_text(frame) | {name: frame[name].to_numpy(t) for name, t in (NUMBERS | types).items()}


class Triton:
    """tritonclient, in one of the forms in which it can send a request."""

    def __init__(self, form, server, **options):
        self.form = form
        self.module = tritonclient.grpc if form == "grpc" else tritonclient.http
        address = server["address" if form == "grpc" else "http_address"]
        self.client = self.module.InferenceServerClient(address, **options)
        self.as_json = {"as_json": True} if form == "grpc" else {}

    def infer(self, columns, **options):
        binary = {"binary_data": False} if self.form == "json" else {}
        inputs = []
        for name, values in columns.items():
            tensor = self.module.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
            inputs.append(tensor.set_data_from_numpy(values, **binary))
        outputs = [self.module.InferRequestedOutput("score", **binary)]
        result = self.client.infer("model", inputs, outputs=outputs, **options)
        return result.as_numpy("score"), result.get_response(**self.as_json)


@pytest.fixture(params=["json", "binary", "grpc"])
def triton(request, server):
    made = Triton(request.param, server)
    with made.client:
        yield made


def body_of(columns):
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [len(values)], "data": list(values)}
        for name, values in columns.items()
    ]
    return json.dumps({"inputs": inputs}).encode()


def connect(server):
    return contextlib.closing(http.client.HTTPConnection(server["http_address"], timeout=60))


def call(connection, path, body=None, **headers):
    connection.request("GET" if body is None else "POST", path, body, headers)
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


def post(server, body, path=INFER, **headers):
    with connect(server) as connection:
        return call(connection, path, body, **headers)


def scores_in(reply):
    return np.array(reply["outputs"][0]["data"], np.float32)


def exchange(server, sent):
    """All that the server says to these bytes."""
    host, port = server["http_address"].rsplit(":", 1)
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_health_and_metadata(triton, model):
    client = triton.client
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("model")
    assert client.is_model_ready("model", "2")
    assert not client.is_model_ready("model", "3") and not client.is_model_ready("other")
    described = client.get_server_metadata(**triton.as_json)
    assert (described["name"], described["version"]) == ("tensorkeep", tk.__version__)
    described = client.get_model_metadata("model", **triton.as_json)
    assert (described["name"], described["versions"]) == ("model", ["4"])
    assert [tensor["name"] for tensor in described["inputs"]] == list(model.frame)
    (output,) = described["outputs"]
    assert (output["name"], output["datatype"], *map(int, output["shape"])) == ("score", "FP32", -1)
    with pytest.raises(InferenceServerException, match="no model 'other'"):
        client.get_model_metadata("other")


def test_scores_of_text_are_predicts_to_the_bit(triton, model):
    scores, reply = triton.infer(as_text(model.frame), request_id='a "1"')
    assert_array_equal(scores, model.scores, strict=True)
    assert (reply["model_name"], reply["model_version"], reply["id"]) == ("model", "4", 'a "1"')


@pytest.mark.parametrize(
    "types",
    [
        {},
        {"user": np.float64, "price": np.float32, "visits": np.float16, "member": np.uint8},
        {"user": np.float32, "visits": np.float32, "member": np.float64},
        {"user": np.uint32, "member": np.int16},
    ],
)
def test_numbers_score_as_their_text(triton, model, types):
    # JSON has no NaN.
    kept = model.frame.visits.notna() | (triton.form != "json")
    scores, _ = triton.infer(as_numbers(model.frame[kept], **types))
    assert_array_equal(scores, model.scores[kept])


def test_a_round_id_may_be_a_float(triton, model):
    frame = model.frame[:1].assign(user=123_000_000, visits=1)
    scores, _ = triton.infer(as_numbers(frame, user=np.float64))
    assert scores == triton.infer(as_text(frame))[0]


def test_a_records_score_does_not_depend_on_the_others(triton, model):
    columns = as_numbers(model.frame.fillna({"visits": 1}), user=np.float64)
    together, _ = triton.infer(columns)
    for i in range(100):
        alone, _ = triton.infer({name: values[i : i + 1] for name, values in columns.items()})
        assert_array_equal(alone, together[i : i + 1])


def test_columns_go_by_name_and_may_be_upright(triton, model):
    frame = model.frame[:9].assign(click=1, note="x").iloc[:, ::-1].rename(columns=str.upper)
    scores, _ = triton.infer({name: cells[:, None] for name, cells in as_text(frame).items()})
    assert_array_equal(scores, model.scores[:9])


def test_a_request_may_name_an_older_version(program, triton, model):
    scores, reply = triton.infer(as_text(model.frame), model_version="2")
    assert reply["model_version"] == "2"
    assert_array_equal(scores, tk.open_checkpoint(model.job, version=2).predict(model.frame))
    assert not np.array_equal(scores, model.scores)
    with pytest.raises(InferenceServerException, match="version 3"):
        triton.infer(as_text(model.frame), model_version="3")


def test_grpc_takes_typed_contents(server, model):
    frame = model.frame[:20]
    request = service_pb2.ModelInferRequest(model_name="model")
    fields = {"INT64": "int64", "FP64": "fp64", "BOOL": "bool", "BYTES": "bytes"}
    for name, values in as_numbers(frame).items():
        datatype = np_to_triton_dtype(values.dtype)
        tensor = request.inputs.add(name=name, datatype=datatype, shape=[len(values)])
        cells = [cell.encode() for cell in values] if datatype == "BYTES" else values.tolist()
        getattr(tensor.contents, f"{fields[datatype]}_contents").extend(cells)
    with tritonclient.grpc.grpc.insecure_channel(server["address"]) as channel:
        reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert reply.outputs[0].contents.fp32_contents == model.scores[:20].tolist()


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("price", np.array(["1", "cheap"], object), "cheap"),
        ("price", np.array([1, 1e300]), "300"),
        ("price", np.array([1.0]), "has 1 values"),
        ("price", np.ones((2, 2)), "shape"),
        ("price", None, "missing"),
        ("seen", np.array(["2024-03-01", "soon"], object), "soon"),
        ("seen", np.array(["01/02/2024", "03/02/2024"], object), "--date-order"),
        ("user", np.array([1, 2.0**60]), "float"),
        ("user", np.array([1, 2.0**25], np.float32), "float"),
    ],
)
def test_a_bad_record_is_a_400_that_names_its_column(triton, model, name, values, cause):
    columns = as_text(model.frame[:2]) | {name: values}
    with pytest.raises(InferenceServerException, match=name) as refusal:
        triton.infer({name: cells for name, cells in columns.items() if cells is not None})
    assert refusal.value.status() in ("400", "StatusCode.INVALID_ARGUMENT")
    assert cause in refusal.value.message()
    assert_array_equal(triton.infer(as_text(model.frame[:2]))[0], model.scores[:2])


def test_null_is_a_missing_value_and_no_records_have_no_scores(server, model):
    frame = model.frame[:40]
    columns = {name: [cell or None for cell in cells] for name, cells in as_text(frame).items()}
    assert None in columns["city"] and None in columns["visits"]
    assert_array_equal(scores_in(post(server, body_of(columns))[1]), model.scores[:40])
    status, reply = post(server, body_of(as_text(frame[:0])))
    assert (status, reply["outputs"][0]["shape"], reply["outputs"][0]["data"]) == (200, [0], [])


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (INFER, b"", 400, "not JSON"),
        (INFER, b'{"inputs": [NaN]}', 400, "null"),
        (INFER, b"[]", 400, "inputs"),
        (INFER, b'{"inputs": [{"name": "a", "datatype": "X", "shape": [1]}]}', 400, "datatype"),
        (INFER, b'{"inputs": [], "outputs": [{"name": "logit"}]}', 400, "logit"),
        (INFER, None, 405, "POST"),
        ("/v2/models/other/infer", b"{}", 404, "other"),
        ("/v2/models/model/versions/x/infer", b"{}", 404, "'x'"),
        ("/predict", b"{}", 404, INFER),
    ],
)
def test_a_bad_request_says_why_in_json(server, path, body, status, cause):
    found, reply = post(server, body, path)
    assert found == status
    assert cause in reply["error"]


def test_a_batch_has_a_limit(triton, model):
    columns = as_numbers(model.frame.fillna({"visits": 1})[:1])
    columns = {name: cells.repeat(MOST_RECORDS + 1) for name, cells in columns.items()}
    scores, _ = triton.infer({name: cells[1:] for name, cells in columns.items()})
    assert (len(scores), len(set(scores))) == (MOST_RECORDS, 1)
    with pytest.raises(InferenceServerException, match=str(MOST_RECORDS)):
        triton.infer(columns)


def test_a_body_has_a_limit_however_it_is_sent(server, model):
    body = body_of(as_text(model.frame[:3])).ljust(MOST_BYTES)
    for extra, status in (b"", 200), (b" ", 413):
        assert post(server, body + extra)[0] == status
        assert post(server, iter([body, extra]))[0] == status  # In chunks.
        packed = gzip.compress(body + extra, 1)
        assert post(server, packed, **{"Content-Encoding": "gzip"})[0] == status
    with pytest.raises(InferenceServerException, match="8 MiB"):
        Triton("grpc", server).infer({"city": np.array(["x" * MOST_BYTES], object)})


def test_connections_have_a_limit_and_stay_open(program, model):
    body = body_of(as_text(model.frame[:3]))
    with serving(program, model.job, "--http-port", "0") as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(MOST_CONNECTIONS)]
        assert {call(each, "/v2/health/live")[0] for each in connections} == {200}
        status, reply = post(server, body)
        assert status == 503 and str(MOST_CONNECTIONS) in reply["error"]
        first = connections[0].sock
        for _ in range(100):
            assert call(connections[0], INFER, b"{")[0] == 400
            assert call(connections[0], INFER, body)[0] == 200
        assert connections[0].sock is first
        connections[1].close()
        assert any(post(server, body)[0] == 200 for _ in range(10_000))


LIVE = b"GET /v2/health/live HTTP/1.1\r\n\r\n"


def test_requests_may_follow_each_other_at_once(server, model):
    body = body_of(as_text(model.frame[:3]))
    head = f"POST {INFER} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    assert exchange(server, (head.encode() + body + LIVE) * 2).count(b"HTTP/1.1 200 ") == 4


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (f"Content-Length: {MOST_BYTES + 1}", 413),
        (f"Content-Length: {MOST_BYTES + 1}\r\nExpect: 100-continue", 413),
        ("Content-Length: 1\r\nContent-Length: 32", 400),
        ("Content-Length: 32\r\nTransfer-Encoding: chunked", 400),
        ("Content-Length : 32", 400),
        ("Content-Length:\r\n 32", 400),
        ("Content-Length: 32\nAccept: */*", 400),
        ("Content-Length: 32\r\nContent-Encoding: br", 415),
        ("Content-Length: 32\r\nHost: elsewhere.example", 403),
    ],
)
def test_the_body_of_a_refused_request_is_not_taken_for_a_request(server, headers, status):
    said = exchange(server, f"POST {INFER} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + LIVE)
    assert said.startswith(f"HTTP/1.1 {status} ".encode())
    assert said.count(b"HTTP/1.1 ") == 1


def test_the_token_and_tls_apply(program, model, tmp_path):
    cert, key = self_signed(tmp_path / "server")
    (tmp_path / "token").write_text("se%41cret")
    flags = ["--http-port", "0", "--token-file", tmp_path / "token", "--tls-server-name", "job"]
    flags += ["--tls-cert", cert, "--tls-key", key, "--tls-ca", cert]
    columns, token = as_text(model.frame), {"authorization": "Bearer se%41cret"}
    context = ssl.create_default_context(cafile=cert)
    context.check_hostname = False
    with serving(program, model.job, *flags) as server:
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            post(server, None, "/v2/health/live", **token)
        https = http.client.HTTPSConnection(server["http_address"], context=context)
        with contextlib.closing(https):
            assert call(https, INFER, body_of(columns))[0] == 401
            assert call(https, "/v2/models/model", authorization="Bearer seAcret")[0] == 401
            _, reply = call(https, INFER, body_of(columns), **token)
        assert_array_equal(scores_in(reply), model.scores)
        name = [("grpc.ssl_target_name_override", "job")]
        grpc = Triton("grpc", server, ssl=True, root_certificates=str(cert), channel_args=name)
        with grpc.client:
            assert_array_equal(grpc.infer(columns, headers=token)[0], model.scores)
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                grpc.infer(columns)


def test_no_reply_fails_or_mixes_versions_while_the_server_follows(program, model, tmp_path):
    job, columns = tmp_path / "job", as_text(model.frame)
    replies, replied, ended = set(), threading.Condition(), threading.Event()

    def ask(form):
        triton = Triton(form, server)
        with triton.client:
            while not ended.is_set():
                scores, reply = triton.infer(columns)
                with replied:
                    replies.add((form, int(reply["model_version"]), scores.tobytes()))
                    replied.notify_all()

    def await_newest():
        version = tk.open_checkpoint(job).version
        wanted = {(form, version) for form in forms}
        with replied:
            assert replied.wait_for(lambda: wanted <= {reply[:2] for reply in replies}, 60)

    forms = ("binary", "grpc")
    with serving(program, job, "--follow", "--http-port", "0") as server:
        assert post(server, None, "/v2/health/live")[0] == 200
        assert post(server, None, "/v2/health/ready")[0] == 503
        assert post(server, body_of(columns))[0] == 503
        assert not Triton("grpc", server).client.is_server_ready()
        train_clicks(program, tmp_path, "--epochs", 1, "--max-rows", 2048)
        tk.connect(server["address"], timeout=60).get_model(tensors=["bias"])  # Waits for it.
        with ThreadPoolExecutor() as pool:
            askers = [pool.submit(ask, form) for form in forms]
            try:
                for seed in (2, 3, 4):
                    await_newest()
                    records(2048, seed).to_csv(tmp_path / f"{seed}.csv", index=False)
                    flags = ["--continue", "--checkpoint-every", 1, "--keep-checkpoints", 0]
                    train(program, job, tmp_path / f"{seed}.csv", *flags)
                await_newest()
            finally:
                ended.set()
                for asker in askers:
                    asker.result()
    assert len({scores for _, _, scores in replies}) >= 4
    for _, version, scores in replies:
        assert scores == tk.open_checkpoint(job, version=version).predict(model.frame).tobytes()


def test_only_a_built_in_model_can_score(program, client, tmp_path):
    client.checkpoint()
    done = run(program, "serve", "--job-dir", tmp_path / "job", "--http-port", 0, text=True)
    assert done.returncode == 2 and "tk.torch.load" in done.stderr
    with pytest.raises(tk.StateError, match="built-in"):
        tk.open_checkpoint(tmp_path / "job").predict({"a": [1]})


def test_predict_reads_standard_input(program, model, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_PYTHON", sys.executable)  # It has pyarrow.
    text = model.file.read_bytes()
    for form in text, gzip.compress(text), model.frame.to_parquet():
        assert_array_equal(predicted(program, model.job, "-", input=form), model.scores)


def test_bad_standard_input_is_called_that(program, model):
    words = ["predict", "--job-dir", model.job, "--data", "-"]
    bad = model.frame[:2].assign(price="cheap").to_csv(index=False)
    for text, message in (bad, "error: standard input, line 2"), ("", "records in standard input"):
        done = run(program, *words, input=text, text=True)
        assert done.returncode == 2 and message in done.stderr
    done = run("sh", "-c", 'exec "$@" <&-', "sh", program, *words, text=True)
    assert done.returncode == 2 and "closed" in done.stderr


FRAMES = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "categories": lambda frame: frame.astype({"user": "category", "city": "category"}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "indexed": lambda frame: frame.set_index("user"),
    "float32": lambda frame: frame.astype({"price": "float32", "visits": "float32"}),
    "lists": lambda frame: frame.assign(tags=frame.tags.str.split("|")),
    "arrow": pa.Table.from_pandas,
    "chunks": lambda frame: pa.concat_tables([pa.table(frame)[:7], pa.table(frame)[7:]]),
    "batch": pa.RecordBatch.from_pandas,
    "dict": as_numbers,
}


@pytest.mark.parametrize("form", FRAMES)
def test_a_frame_scores_as_its_file(model, form):
    with tk.open_checkpoint(model.job) as checkpoint:
        for rows in slice(None), slice(5, 6), slice(0):
            scores = checkpoint.predict(FRAMES[form](model.frame[rows]))
            assert_array_equal(scores, model.scores[rows], strict=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.drop(columns="city"), "city"),
        (lambda frame: frame.assign(price=[1, "cheap"]), "cheap.*price"),
        (lambda frame: frame.to_numpy(), "pandas or Arrow"),
        (lambda frame: frame.iloc[0], "pandas or Arrow"),
        (lambda frame: {}, "user"),
    ],
)
def test_a_bad_frame_names_its_fault(model, change, cause):
    with pytest.raises(tk.InvalidArgumentError, match=cause):
        tk.open_checkpoint(model.job).predict(change(model.frame[:2]))


def test_the_date_order_can_be_given(program, model):
    frame = model.frame[:1].assign(seen="01/02/2024")
    checkpoint = tk.open_checkpoint(model.job)
    expected = checkpoint.predict(frame.assign(seen="2024-01-02"))
    assert checkpoint.predict(frame, date_order="mdy") == expected
    assert checkpoint.predict(frame, date_order="dmy") != expected
    with serving(program, model.job, "--http-port", "0", "--date-order", "mdy") as server:
        assert scores_in(post(server, body_of(as_text(frame)))[1]) == expected


def test_a_regression_scores_in_its_labels_unit(program, model, tmp_path):
    flags = ["--objective", "regression", "--label", "price", "--model", "fm", "--epochs", 1]
    train(program, tmp_path / "job", model.file, *flags, "--row-storage", "bfloat16")
    expected = predicted(program, tmp_path / "job", model.file)
    assert expected.mean() == pytest.approx(model.frame.price.mean(), abs=0.3)
    with serving(program, tmp_path / "job", "--http-port", "0") as server:
        assert_array_equal(scores_in(post(server, body_of(as_text(model.frame)))[1]), expected)


def test_a_table_without_a_header_has_numbered_columns(program, real_data, tmp_path):
    job, test = tmp_path / "job", real_data / "adult.test"
    train(program, job, real_data / "adult.data", "--label", 15, "--model", "deepfm", "--epochs", 1)
    expected = predicted(program, job, test)
    frame = pd.read_csv(test, header=None, skiprows=1)
    assert_array_equal(tk.open_checkpoint(job).predict(frame), expected)
    with serving(program, job, "--http-port", "0") as server:
        columns = {str(name + 1): column.tolist() for name, column in frame.items()}
        assert_array_equal(scores_in(post(server, body_of(columns))[1]), expected)


def test_a_libsvm_line_is_one_cell(program, real_data, tmp_path):
    job, test = tmp_path / "job", real_data / "a9a.t"
    train(program, job, real_data / "a9a", "--epochs", 1)
    expected = predicted(program, job, test)
    lines = test.read_text().splitlines()
    with serving(program, job, "--http-port", "0") as server:
        for cells in lines, [line.split(" ", 1)[1] for line in lines]:
            assert_array_equal(scores_in(post(server, body_of({"features": cells}))[1]), expected)
        status, reply = post(server, body_of({"features": ["3:1", "3:x"]}))
        assert status == 400 and "record 2: column features" in reply["error"]
