import contextlib
import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk

EXACT = tk.SGD(lr=1)


def shard_pid(program, job_dir, shard=0):
    status = subprocess.check_output([program, "status", "--job-dir", job_dir, "--json"])
    return [node["pid"] for node in json.loads(status)["nodes"] if node["role"] == "ps"][shard]


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        # Each thread takes the signal in its own time.
        for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                while stat.read_text().rpartition(")")[2].split()[0] != "T":
                    os.sched_yield()
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def signal_soon(handler):
    """Runs `handler` as a signal's, during the call that follows."""
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextlib.contextmanager
def ctrl_c():
    with pytest.raises(KeyboardInterrupt), signal_soon(signal.default_int_handler):
        yield


def test_bad_arguments_are_refused_and_change_nothing(client, cluster):
    users = client.embedding_table("users", 2, EXACT)
    bias = client.dense_tensor("bias", np.zeros((2, 3)), EXACT)
    foreign = tk.connect(cluster.address).embedding_table("users", 2, EXACT)
    refusals = [
        ("must be integers", lambda: users.pull([1.0])),
        ("must be integers", lambda: users.pull([True])),
        ("must be integers", lambda: users.pull([2**64])),
        ("does not fit int64", lambda: users.pull(np.array([2**63], np.uint64))),
        ("cannot read the ids", lambda: users.pull([[1], [2, 3]])),
        ("out must be", lambda: users.pull([1], out=np.zeros((1, 2)))),
        ("out must be", lambda: bias.pull(out=np.zeros((3, 2), np.float32).T)),
        ("not both", lambda: users.pull([1], version=0, min_version=0)),
        ("version must be", lambda: users.pull([1], version=-1)),
        ("a table takes ids", lambda: client.pull({users: None})),
        ("another client's", lambda: client.pull({foreign: [1]})),
        ("a key must be", lambda: client.push({"users": ([1], [[1, 2]])})),
        ("takes a tuple", lambda: client.push({users: np.zeros((2, 2))})),
        (r"shape \(1, 2\)", lambda: client.push({users: ([1], [[1], [2]])})),
        (r"shape \(2, 3\)", lambda: client.push({bias: np.zeros((3, 2))})),
        ("real numbers", lambda: client.push({users: ([1], [[1j, 2]])})),
        ("NaN|finite", lambda: client.push({users: ([1], [[np.nan, 2]])})),
        ("bias", lambda: client.push(delete={bias: [1]})),
        ("async mode", lambda: client.push(id=tk.Slot(0))),
        ("slot must be", lambda: client.push(id=tk.Slot(0, 2**40))),
        ("not allowed", lambda: client.embedding_table("a/b", 2, EXACT)),
        ("width", lambda: client.embedding_table("a", 0, EXACT)),
        ("low <= high", lambda: client.embedding_table("a", 1, EXACT, tk.Uniform(1, 0))),
        ("optimizer must be", lambda: client.embedding_table("a", 1, "sgd")),
        ("positive sizes", lambda: client.dense_tensor("a", np.zeros((0, 3)), EXACT)),
        ("beta1", lambda: tk.Adam(betas=(1, 0.5))),
        ("wrong type", lambda: tk.SGD("fast")),
        ("above 0", lambda: tk.connect(cluster.address, timeout=0)),
    ]
    for message, call in refusals:
        with pytest.raises(tk.InvalidArgumentError, match=message) as caught:
            call()
        assert isinstance(caught.value, ValueError)
        assert not caught.value.undecided
    assert client.version() == 0


def test_each_failure_has_its_class(client, cluster, monkeypatch):
    users = client.embedding_table("users", 2, EXACT)
    client.push()
    with pytest.raises(tk.StateError, match="users"):
        client.embedding_table("users", 3, EXACT)
    with pytest.raises(tk.StateError, match="no push is undecided"):
        client.resend()
    with pytest.raises(tk.NotFoundError):
        client.pull_async({users: [1]}, version=0).result()
    with pytest.raises(tk.UnavailableError):
        tk.connect(cluster.address, timeout=0.1).pull({}, min_version=9)
    monkeypatch.delenv("TENSORKEEP_ADDRESS", raising=False)
    with pytest.raises(tk.InvalidArgumentError, match="TENSORKEEP_ADDRESS"):
        tk.connect()
    cluster.close()
    with pytest.raises(tk.StateError, match="closed"):
        users.pull([1])


def test_a_client_learns_of_a_rollback(program, tmp_path):
    with tk.LocalCluster(job_dir=tmp_path, durability="none") as cluster:
        client = tk.connect(cluster.address)
        client.push()
        os.kill(shard_pid(program, tmp_path), signal.SIGKILL)
        with pytest.raises(tk.RolledBackError):
            client.pull({}, min_version=2)
        assert tk.connect(cluster.address).version() == 0


def test_a_push_that_timed_out_is_undecided_until_resent(program, tmp_path, cluster):
    client = tk.connect(cluster.address, timeout=2)
    bias = client.dense_tensor("bias", [0], EXACT)
    client.push({bias: [1]})
    with frozen(shard_pid(program, tmp_path / "job")), pytest.raises(tk.UnavailableError) as caught:
        client.push({bias: [1]})
    assert caught.value.undecided
    with pytest.raises(tk.StateError, match="undecided"):
        client.push({bias: [1]})
    assert client.resend() == 2
    assert bias.pull() == -2


def test_ctrl_c_ends_a_wait_and_leaves_the_client_usable(client):
    users = client.embedding_table("users", 1, EXACT)
    pending = client.pull_async({users: [1]}, min_version=1)
    waits = [
        lambda: users.pull([1], min_version=1),
        lambda: client.get_model(min_version=1),
        pending.result,
    ]
    for wait in waits:
        with ctrl_c():
            wait()
    client.push({users: ([1], [[1]])})
    assert pending.result()[users] == users.pull([1]) == -1


def test_ctrl_c_ends_connecting(cluster):
    with frozen(cluster.pid), ctrl_c():
        tk.connect(cluster.address, connect_timeout=3600)


def test_an_interrupted_push_is_resent_as_it_was(sync_client):
    bias = sync_client.dense_tensor("bias", [0], EXACT)
    with ctrl_c():
        sync_client.push({bias: [1]}, id=tk.Slot(step=1))  # Waits for step 0.
    sync_client.push({bias: [2]})
    assert sync_client.push({bias: [1]}, id=tk.Slot(step=1)) == 2
    assert bias.pull() == -3


def test_a_sync_push_without_an_id_is_resent_as_it_was(program, tmp_path):
    with tk.LocalCluster(mode="sync", job_dir=tmp_path / "job") as cluster:
        client = tk.connect(cluster.address)
        bias = client.dense_tensor("bias", [0], EXACT)
        gradient = np.ones(1, np.float32)
        with frozen(shard_pid(program, tmp_path / "job")), ctrl_c():
            client.push({bias: gradient})
        gradient[0] = np.nan
        with pytest.raises(tk.StateError, match="undecided"):
            client.push()
        assert client.resend() == 1
        assert bias.pull() == -1


def test_a_signal_handler_cannot_deadlock_on_the_push_it_interrupted(program, tmp_path, client):
    client.push()
    with (
        frozen(shard_pid(program, tmp_path / "job")),
        pytest.raises(tk.StateError, match="signal handler"),
        signal_soon(lambda *_: client.push()),
    ):
        client.push()
    assert client.resend() == 2


def test_a_signal_handler_may_close_the_client_during_a_push(cluster, client):
    def close(*_):
        client.close()
        os.kill(cluster.pid, signal.SIGCONT)

    # The first push needs a lease from the master.
    with frozen(cluster.pid), pytest.raises(tk.Error, match="closed"), signal_soon(close):
        client.push()


def test_closing_ends_the_calls_of_other_threads(client):
    closer = threading.Timer(0.2, client.close)
    closer.start()
    with pytest.raises(tk.Error, match="closed"):
        client.pull({}, min_version=1)
    closer.join()
