"""Forks, exits and LocalCluster's lifetime. Each program runs in a Python of its own."""

import os
import select
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorkeep as tk

PRELUDE = """
import os, sys, threading
import tensorkeep as tk

cluster = tk.LocalCluster(ps=2, job_dir=sys.argv[1])
client = tk.connect(cluster.address, timeout=3600)
users = client.embedding_table("users", 1, tk.SGD(lr=1))
client.push({users: ([1], [[1]])})
"""


def command(body, job_dir):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(body), job_dir]


def run(body, job_dir):
    done = subprocess.run(command(body, job_dir), capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_forked_child_gets_clear_errors_and_exits_harmlessly(tmp_path):
    body = """
        client.checkpoint()
        saved = tk.open_checkpoint(sys.argv[1])
        saved.rows("users", [1])
        scan = users.scan()
        pending = client.pull_async({users: [1]}, min_version=2)
        if (child := os.fork()) == 0:
            for call in [
                lambda: users.pull([1]), client.push, client.version, pending.result,
                lambda: next(scan), lambda: saved.rows("users", [1]),
                lambda: tk.connect(cluster.address),
            ]:
                try:
                    call()
                except tk.StateError as error:
                    print("fork" in str(error))
            print(tk.open_checkpoint(sys.argv[1]).rows("users", [1]))
            client.close()
            del client, users, scan, saved, pending, call
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        client.push({users: ([1], [[1]])})
        print(pending.result()[users], next(scan).ids)
    """
    assert run(body, tmp_path) == "True\n" * 7 + "[[-1.]]\n[[-2.]] [1]\n"


def test_python_exits_while_calls_are_under_way(tmp_path):
    body = """
        def pull_for_ever():
            while True:
                try:
                    tk.connect(cluster.address).pull({})
                except tk.Error:
                    pass

        for _ in range(3):
            threading.Thread(target=pull_for_ever, daemon=True).start()
        client.pull_async({users: [1]}, min_version=2)
        scan = users.scan()
    """
    run(body, tmp_path)
    assert tk.open_checkpoint(tmp_path).version == 1


def test_ctrl_c_at_a_terminal_reaches_python_and_spares_the_cluster(tmp_path):
    body = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.setpgid(0, 0)
        try:
            threading.Timer(0.2, os.killpg, [0, signal.SIGINT]).start()
            users.pull([1], min_version=2)
        except KeyboardInterrupt:
            print(client.push())
    """
    assert run(body, tmp_path) == "2\n"


def test_a_cluster_saves_and_ends_when_its_parent_is_killed(tmp_path):
    program = command("print(cluster.pid, flush=True); input()", tmp_path)
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        master = os.pidfd_open(int(parent.stdout.readline()))
        parent.kill()
    assert select.select([master], [], [], 60)[0]
    os.close(master)
    assert tk.open_checkpoint(tmp_path).version == 1


def test_a_cluster_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as thread:
        cluster = thread.submit(tk.LocalCluster).result()
    with cluster:
        assert tk.connect(cluster.address).push() == 1


def test_a_cluster_resumes_its_job_on_another_shard_count(tmp_path):
    for shards in (1, 2):
        with tk.LocalCluster(shards, job_dir=tmp_path, seed=7) as cluster:
            client = tk.connect(cluster.address)
            bias = client.dense_tensor("bias", [0], tk.SGD(lr=1))
            client.push({bias: [1]})
            assert bias.pull() == -shards


def test_a_cluster_that_cannot_start_says_why(cluster, tmp_path):
    with pytest.raises(tk.InvalidArgumentError, match="--ps"):
        tk.LocalCluster(ps=0)
    with pytest.raises(tk.Error, match="in use by a running job"):
        tk.LocalCluster(job_dir=tmp_path / "job")


def test_closing_reports_a_cluster_that_died(cluster):
    os.kill(cluster.pid, signal.SIGKILL)
    with pytest.raises(tk.Error, match="signal 9"):
        cluster.close()
