"""`tensorkeep serve`, as a process."""

import contextlib
import json
import subprocess

import pytest

import tensorkeep as tk


@contextlib.contextmanager
def serving(program, job_dir, *flags):
    command = [program, "serve", "--job-dir", job_dir, "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())
        finally:
            server.terminate()
    assert server.returncode == 0


def declare(client):
    return client.embedding_table("users", 1, tk.SGD(lr=1), tk.Constant(10))


def test_it_follows_a_job_from_before_its_first_checkpoint(program, client, tmp_path):
    table = declare(client)
    with serving(program, tmp_path / "job", "--follow") as server:
        assert server["version"] is None
        for version in (1, 2, 3):
            client.push({table: ([7], [[1]])})
            client.checkpoint()
            reader = tk.connect(server["address"])
            assert declare(reader).pull([7, 8], min_version=version).tolist() == [
                [10 - version],
                [10],
            ]
        client.push({table: ([7], [[1]])})
        assert reader.get_model()["users"].weights.tolist() == [[7]]
        with pytest.raises(tk.StateError, match="only reads checkpoints"):
            reader.push()


def test_it_keeps_to_a_tag_and_asks_for_the_token(program, client, tmp_path):
    table = declare(client)
    for tag in ("best", "later"):
        client.push({table: ([7], [[1]])})
        client.checkpoint(tag)
    token = tmp_path / "token"
    token.write_text("secret")
    with serving(program, tmp_path / "job", "--version", "best", "--token-file", token) as server:
        with pytest.raises(tk.AuthenticationError):
            tk.connect(server["address"])
        served = declare(tk.connect(server["address"], credentials=tk.Credentials(token="secret")))
        assert (server["version"], served.pull([7]).item()) == (1, 9)
        with pytest.raises(tk.StateError, match="--follow"):
            served.pull([7], min_version=2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--version", "9"], "9"),
        (["--version", "1", "--follow"], "--follow"),
        (["--listen-host", "0.0.0.0"], "--token-file"),
    ],
)
def test_bad_usage_names_its_cause(program, client, tmp_path, flags, cause):
    client.checkpoint()
    command = [program, "serve", "--job-dir", tmp_path / "job", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert cause in done.stderr
