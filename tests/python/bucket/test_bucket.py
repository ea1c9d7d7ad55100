"""`--checkpoint-dir s3://BUCKET/PREFIX`, with real jobs and a real server."""

import concurrent.futures
import contextlib
import datetime
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import time
import urllib.parse

import numpy as np
import pyarrow.fs
import pytest
import torch

import tensorkeep as tk


def run(program, *words, code=0):
    done = subprocess.run([program, *map(str, words)], capture_output=True, text=True, timeout=240)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout) if "--json" in words else done.stderr


def train(program, job_dir, url, *flags, code=0):
    words = ["--job-dir", job_dir, "--checkpoint-dir", url, "--ps", 2, "--epochs", 1, *flags]
    return run(program, "train", *words, code=code)


def files(objects, url):
    found = objects.get_file_info(pyarrow.fs.FileSelector(url[5:], recursive=True))
    return {one.path.removeprefix(url[5:] + "/"): one.size for one in found if one.is_file}


def declare(client, width=1):
    return client.embedding_table("users", width, tk.SGD(lr=1))


@contextlib.contextmanager
def cluster(program, job_dir, url):
    """Yields the master's process, and a client."""
    words = ["cluster", "--mode", "async", "--job-dir", job_dir, "--checkpoint-dir", url]
    with subprocess.Popen([program, *words], stdout=subprocess.PIPE, text=True) as master:
        try:
            yield master, tk.connect(master.stdout.readline().strip())
        finally:
            master.kill()


def save(client, value, tag=None):
    client.push({declare(client): ([7], [[-value]])})
    client.checkpoint(tag)


def saved(url, version=None):
    checkpoint = tk.open_checkpoint(url, version)
    return checkpoint.version, checkpoint.rows("users", [7]).item()


def test_a_job_that_loses_its_disk_goes_on_from_the_bucket(program, url, objects, tmp_path):
    flags = ["--checkpoint-every", 40, "--keep-checkpoints", 2, "--json"]
    train(program, tmp_path / "job", url, *flags)
    assert len([name for name in files(objects, url) if name.endswith("/manifest")]) == 2
    shutil.rmtree(tmp_path / "job")
    resumed = train(program, tmp_path / "elsewhere", url, "--continue", "--json")

    run(program, "train", "--job-dir", tmp_path / "calm", "--epochs", 1)
    calm = run(
        program, "train", "--job-dir", tmp_path / "calm", "--epochs", 1, "--continue", "--json"
    )
    assert resumed["model_digest"] == calm["model_digest"]
    assert not os.path.exists("s3:")  # noqa: PTH110


def test_the_tools_read_a_bucket_as_they_read_the_job_directory(program, url, tmp_path):
    trained = train(program, tmp_path / "job", url, "--json")
    run(program, "checkpoint", "verify", "--all", "--checkpoint-dir", url)
    run(program, "checkpoint", "tag", "best", "--checkpoint-dir", url)
    for source, name in (["--job-dir", tmp_path / "job"], "a"), (["--checkpoint-dir", url], "b"):
        run(program, "checkpoint", "export", *source, "--output", tmp_path / f"{name}.safetensors")
    assert (tmp_path / "a.safetensors").read_bytes() == (tmp_path / "b.safetensors").read_bytes()

    scored = run(program, "evaluate", "--checkpoint-dir", url, "--version", "best", "--json")
    assert scored["metrics"] == trained["metrics"]
    run(program, "checkpoint", "restore", "--checkpoint-dir", url, "--to", tmp_path / "copy")
    run(program, "checkpoint", "verify", "--job-dir", tmp_path / "copy")
    warm = ["train", "--temporary", "--epochs", 1, "--json", "--init-from"]
    digests = {run(program, *warm, source)["model_digest"] for source in (url, tmp_path / "job")}
    assert len(digests) == 1


def test_serve_follows_a_bucket_that_at_first_refused_it(program, url, proxy, tmp_path):
    proxy.meddle = lambda *_: (403, {}, b"")
    serve = [program, "serve", "--job-dir", url, "--follow"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            proxy.meddle = lambda call, forward: forward(call)
            with cluster(program, tmp_path / "job", url) as (_, client):
                for version in 1, 2:
                    save(client, 1)
                    served = declare(tk.connect(address))
                    assert served.pull([7], min_version=version).item() == version
        finally:
            server.terminate()


def test_a_large_file_goes_in_parts_and_only_once(program, url, proxy, tmp_path):
    ids = np.arange(150_000)
    values = np.random.default_rng(0).random((len(ids), 64), np.float32)
    with cluster(program, tmp_path / "job", url) as (_, client):
        table = declare(client, 64)
        client.push({table: (ids, -values)})
        client.checkpoint()
        assert sum("partNumber" in call.path for call in proxy.calls) >= 2
        proxy.calls.clear()
        client.push({table: ([0], values[:1])})
        client.checkpoint()
        assert sum(len(call.body) for call in proxy.calls) < values.nbytes / 100
    proxy.calls.clear()
    values[0] = 0
    np.testing.assert_array_equal(tk.open_checkpoint(url).rows("users", ids), values)
    assert len(proxy.calls) < 200  # RocksDB reads some 2,400 blocks.


def test_a_list_of_several_pages_is_read_to_its_end(program, url, objects, tmp_path):
    train(program, tmp_path / "job", url)

    def litter(number):  # These come before the mirror's own names.
        objects.open_output_stream(f"{url[5:]}/checkpoints/-{number}").close()

    list(concurrent.futures.ThreadPoolExecutor(4).map(litter, range(1100)))
    assert tk.open_checkpoint(url).version == tk.open_checkpoint(tmp_path / "job").version


@pytest.mark.parametrize("seed", [1, 2])
def test_a_server_that_often_fails_loses_nothing(program, url, proxy, objects, tmp_path, seed):
    draw = random.Random(seed)
    last_spoiled = set()
    error = b"<Error><Code>InternalError</Code><Message>Try again</Message></Error>"

    def meddle(call, forward):
        name = (call.method, call.path)
        chance = 0.05 if call.method == "GET" else 0.5
        if name in last_spoiled or draw.random() > chance:
            last_spoiled.discard(name)
            return forward(call)
        last_spoiled.add(name)
        fault = draw.choice(["busy", "answer lost", "damaged", "gateway"])
        if fault == "answer lost":
            forward(call)
            return None
        if fault == "gateway":
            return 404, {}, b"page not found"
        if call.method == "POST":
            return 200, {}, b"  " + error
        if fault == "damaged" and call.body:
            call.body = call.body[:-1] + bytes([call.body[-1] ^ 1])
            return forward(call)
        return 503, {}, error

    proxy.meddle = meddle
    ids, values = np.arange(150_000), np.ones((150_000, 64), np.float32)
    with cluster(program, tmp_path / "job", url) as (master, client):
        for _ in range(2):
            client.push({declare(client, 64): (ids, -values)})
            client.checkpoint()
        master.terminate()
        assert master.wait(120) == 0
    run(program, "checkpoint", "verify", "--all", "--checkpoint-dir", url)
    np.testing.assert_array_equal(tk.open_checkpoint(url).rows("users", ids), 2 * values)


def test_a_second_master_is_refused_while_the_first_lives(program, url, tmp_path):
    with cluster(program, tmp_path / "first", url) as (_, client):
        save(client, 1)
        assert "held by a running job" in train(program, tmp_path / "second", url, code=2)
        save(client, 1)
        assert saved(url) == (2, 2)
    # The first has been killed, which its successor on the same machine can see.
    with cluster(program, tmp_path / "first", url) as (_, client):
        save(client, 1)
    assert saved(url) == (3, 3)


def test_a_master_that_was_frozen_and_replaced_writes_no_more(program, url, objects, tmp_path):
    with cluster(program, tmp_path / "first", url) as (first, old):
        save(old, 1)
        first.send_signal(signal.SIGSTOP)
        with cluster(program, tmp_path / "second", url):
            before = files(objects, url).keys()
            first.send_signal(signal.SIGCONT)
            save(old, 100)
            first.terminate()
            assert first.wait(120) == 1
            assert files(objects, url).keys() == before
    assert saved(url) == (1, 1)
    assert "taken over by another job" in (tmp_path / "first/status.json").read_text()


def test_a_write_is_not_retried_once_the_lease_is_lost(program, url, proxy, objects, tmp_path):
    def meddle(call, forward):
        if call.method != "PUT" or not call.path.endswith("/committed"):
            return forward(call)
        proxy.meddle = lambda call, forward: forward(call)
        with objects.open_output_stream(f"{url[5:]}/lease") as lease:
            lease.write(b"lease-1 elsewhere 1 1 1")
        proxy.calls.clear()
        while not any(one.method == "GET" and one.path.endswith("/lease") for one in proxy.calls):
            time.sleep(0.05)
        return 503, {}, b""

    proxy.meddle = meddle
    assert "taken over by another job" in train(program, tmp_path / "job", url, code=1)
    assert not [name for name in files(objects, url) if name.endswith("/committed")]


def test_a_server_that_ignores_conditions_is_refused(program, url, proxy, tmp_path):
    def meddle(call, forward):
        answer = forward(call)
        return (200, {"ETag": '"1"'}, b"") if answer[0] == 412 else answer

    proxy.meddle = meddle
    assert "ignores conditional writes" in train(program, tmp_path / "job", url, code=2)


def test_a_web_identity_gets_a_key_and_renews_it(program, url, proxy, monkeypatch, tmp_path):
    train(program, tmp_path / "job", url)
    key, secret = (os.environ[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    forms = []
    lifetime = datetime.timedelta(hours=1)

    def meddle(call, forward):
        if call.path != "/":
            return forward(call)
        forms.append(dict(urllib.parse.parse_qsl(call.body.decode())))
        ends = f"{datetime.datetime.now(datetime.UTC) + lifetime:%Y-%m-%dT%H:%M:%SZ}"
        fields = {"AccessKeyId": key, "SecretAccessKey": secret, "Expiration": ends}
        text = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        return 200, {}, f'<R xmlns="x"><Credentials>{text}</Credentials></R>'.encode()

    proxy.meddle = meddle
    token = tmp_path / "token"
    token.write_text("a+b\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/train")
    run(program, "checkpoint", "list", "--checkpoint-dir", url)
    assert [(form["Action"], form["RoleArn"], form["WebIdentityToken"]) for form in forms] == [
        ("AssumeRoleWithWebIdentity", "arn:aws:iam::1:role/train", "a+b")
    ]
    lifetime = datetime.timedelta(minutes=1)
    run(program, "checkpoint", "list", "--checkpoint-dir", url)
    assert len(forms) > 2


def test_a_session_token_is_sent_and_signed(program, url, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session")
    proxy.meddle = lambda *_: (403, {}, b"")
    run(program, "checkpoint", "list", "--checkpoint-dir", url, code=1)
    assert proxy.calls[0].headers["x-amz-security-token"] == "session"
    assert "x-amz-security-token" in proxy.calls[0].headers["Authorization"]


@pytest.mark.parametrize(
    ("variables", "place", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, None, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": ""}, None, "set AWS_ACCESS_KEY_ID"),
        ({}, "s3://absent/run", "no such bucket"),
        ({}, "s3://", "names no bucket"),
        ({}, "s3://user@host/run", "names no bucket"),
        ({}, "s3://models", "is not a mirror of checkpoints"),
    ],
)
def test_a_mistake_names_its_cause(program, url, monkeypatch, tmp_path, variables, place, cause):
    for variable in variables.items():
        monkeypatch.setenv(*variable)
    words = ["train", "--job-dir", tmp_path / "job", "--checkpoint-dir", place or url]
    done = subprocess.run([program, *words], capture_output=True, text=True, timeout=120)
    assert done.returncode in (1, 2)
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((301, {"x-amz-bucket-region": "eu-west-1"}, b""), "set AWS_REGION=eu-west-1"),
        ((200, {}, b"<html>Sign in</html>"), "is not S3's"),
        ((404, {}, b"page not found"), "HTTP 404"),
        ((503, {}, b""), "HTTP 503"),
    ],
)
def test_a_strange_answer_is_never_an_empty_bucket(
    program, url, proxy, monkeypatch, tmp_path, answer, cause
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    proxy.meddle = lambda *_: answer
    words = ["train", "--job-dir", tmp_path / "job", "--checkpoint-dir", url]
    done = subprocess.run([program, *words], capture_output=True, text=True, timeout=120)
    assert done.returncode in (1, 2)
    assert cause in done.stderr


@pytest.mark.parametrize("flag", ["--job-dir", "--export"])
def test_only_checkpoints_go_to_a_bucket(program, url, flag):
    assert "cannot be in a bucket" in run(program, "train", flag, f"{url}/m.safetensors", code=2)


def test_a_pytorch_model_follows_a_bucket_past_pruned_versions_and_a_fork(url, tmp_path):
    def score():
        return model(torch.tensor([7])).item(), tk.torch.last_version(model)

    def step():
        client.push({table: ([7], [[-1]])})
        return client.checkpoint().version

    def reach(version):
        deadline = time.monotonic() + 60
        while (scored := score()) != (version, version):
            assert scored[0] == scored[1] and time.monotonic() < deadline
            time.sleep(0.01)

    with tk.LocalCluster(job_dir=tmp_path, checkpoint_dir=url, keep_checkpoints=1) as cluster:
        client = tk.connect(cluster.address)
        table = client.embedding_table("users", 1, tk.SGD(lr=1))
        step()
        model = tk.torch.load(tk.torch.Embedding("users", 1), url, follow=True)
        assert score() == (1, 1)
        worker = multiprocessing.get_context("fork").Process(target=reach, args=[3], daemon=True)
        worker.start()
        reach(max(step(), step()))
        worker.join(60)
        assert worker.exitcode == 0
