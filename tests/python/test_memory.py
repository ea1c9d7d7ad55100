"""A shard's memory, as the kernel counts it."""

import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk

MIB = 2**20
BATCH = 16384
DIM = 32
GRADIENTS = np.ones((BATCH, DIM), np.float32)


def batch(number):
    return np.arange(number * BATCH, (number + 1) * BATCH)


def on_shard(ids, shard):
    """Those of the ids that this one of two shards holds, by the formula in proto/shard.proto."""
    x = ids.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ids[x >> np.uint64(63) == shard]


class Shard:
    """Shard 0 of a job."""

    def __init__(self, program, job_dir):
        status = subprocess.check_output([program, "status", "--job-dir", job_dir, "--json"])
        self.pid = next(n["pid"] for n in json.loads(status)["nodes"] if n["name"] == "ps-0")

    def _without_files(self, field):
        status = Path(f"/proc/{self.pid}/status").read_text()
        all_pages, files = (int(re.search(rf"{f}:\s+(\d+)", status)[1]) for f in (field, "RssFile"))
        return (all_pages - files) * 1024

    def now(self):
        return self._without_files("VmRSS")

    def take_peak(self):
        peak = self._without_files("VmHWM")
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")
        return peak


def test_growing_saving_and_loading_do_not_double_memory(program, tmp_path):
    batches = 100
    with tk.LocalCluster(job_dir=tmp_path) as cluster, ThreadPoolExecutor(1) as pool:
        client = tk.connect(cluster.address)
        table = client.embedding_table("t", DIM, tk.Adagrad(lr=1))
        for number in range(batches):
            client.push({table: (batch(number), GRADIENTS)})
        shard = Shard(program, tmp_path)
        at_rest = shard.now()
        assert at_rest < 1.3 * batches * BATCH * DIM * 8
        assert shard.take_peak() < 1.1 * at_rest

        saved = pool.submit(tk.connect(cluster.address).checkpoint)
        while not saved.done():
            number = (number + 1) % batches
            client.push({table: (batch(number), GRADIENTS)})
        saved.result()
        assert shard.take_peak() < 1.5 * at_rest

        os.kill(shard.pid, signal.SIGKILL)
        assert table.count_rows() == batches * BATCH
        assert Shard(program, tmp_path).take_peak() < 1.25 * at_rest


def test_memory_is_flat_under_endless_new_ids(program, tmp_path):
    with tk.LocalCluster(job_dir=tmp_path, durability="none") as cluster:
        client = tk.connect(cluster.address)
        retention = tk.Retention(admit_after=2, max_rows=16 * BATCH, max_counters=8 * BATCH)
        table = client.embedding_table("t", DIM, tk.Adagrad(lr=1), retention=retention)
        shard = Shard(program, tmp_path)
        peaks = []
        for number in range(1, 301):
            again, once = batch(number // 2), -batch(number)
            client.push({table: [(again, GRADIENTS), (once, GRADIENTS)]})
            if number % 100 == 0:
                peaks.append(shard.take_peak())
        assert table.count_rows() == 16 * BATCH
        assert peaks[2] < 1.1 * peaks[1]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_near_its_budget_a_shard_refuses_pushes_and_still_works(program, tmp_path, mode):
    with tk.LocalCluster(ps=2, mode=mode, job_dir=tmp_path, memory_budget="256MiB") as cluster:
        client = tk.connect(cluster.address)
        table = client.embedding_table("t", DIM, tk.Adagrad(lr=1))
        with pytest.raises(tk.ResourceExhaustedError, match="short of memory.*256 MiB") as refusal:
            for pushed in range(1000):
                client.push({table: (batch(pushed), GRADIENTS)})
        assert not refusal.value.undecided
        assert pushed > 50

        newcomer = tk.connect(cluster.address)
        same = newcomer.embedding_table("t", DIM, tk.Adagrad(lr=1))
        with pytest.raises(tk.ResourceExhaustedError, match="nothing changed"):
            for pushed in range(pushed, 1000):  # noqa: B020
                newcomer.push({same: (batch(pushed), GRADIENTS)})
        assert table.count_rows() == pushed * BATCH
        assert np.allclose(table.pull(batch(pushed - 1)), -1)
        assert client.checkpoint().version == pushed

        for number in range(pushed // 2):
            client.push(delete={table: batch(number)})
        client.push({table: (batch(pushed), GRADIENTS)})
        assert Shard(program, tmp_path).take_peak() < 256 * MIB


def test_a_slow_shard_holds_large_pushes_back(program, tmp_path):
    """Twelve pushes of 48 MiB at once are more than its budget."""
    rows, dim = 12288, 1024
    gradients = np.ones((rows, dim), np.float32)
    with tk.LocalCluster(job_dir=tmp_path, memory_budget="512MiB", durability="none") as cluster:

        def push(_):
            with tk.connect(cluster.address) as client:
                table = client.embedding_table("t", dim, tk.SGD(lr=1))
                client.push({table: (np.arange(rows), gradients)})

        with ThreadPoolExecutor(12) as pool:
            list(pool.map(push, range(12)))
        assert (tk.connect(cluster.address).get_model()["t"].weights == -12).all()
        assert Shard(program, tmp_path).take_peak() < 512 * MIB


def test_bags_count_as_what_they_spread_to(program, tmp_path):
    """Each push is half a MiB on the wire, and 64 MiB of gradients."""
    bags = tk.Bags(np.arange(65536).reshape(64, 1024))
    with tk.LocalCluster(job_dir=tmp_path, memory_budget="512MiB", durability="none") as cluster:
        clients = [tk.connect(cluster.address) for _ in range(16)]
        tables = [client.embedding_table("t", 256, tk.SGD(lr=1)) for client in clients]
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda c, t: c.push({t: (bags, np.ones((64, 256)))}), clients, tables))
        assert (tables[0].pull([0]) == -16).all()
        assert Shard(program, tmp_path).take_peak() < 512 * MIB


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_push_too_large_for_one_shard_is_refused_whole(tmp_path, mode):
    with tk.LocalCluster(ps=2, mode=mode, job_dir=tmp_path, memory_budget="128MiB") as cluster:
        client = tk.connect(cluster.address, timeout=60)
        table = client.embedding_table("t", 256, tk.Adam(lr=1))
        ids = np.arange(200_000)
        ids = np.concatenate([on_shard(ids, 0)[:100], on_shard(ids, 1)[:40_000]])
        with pytest.raises(tk.ResourceExhaustedError, match="nothing changed") as refusal:
            client.push({table: (ids, np.ones((len(ids), 256), np.float32))})
        assert not refusal.value.undecided
        assert table.count_rows() == 0
        assert client.push({table: (ids[:2000], np.ones((2000, 256), np.float32))}) == 1
        assert client.checkpoint().version == 1


def test_replies_to_pulls_stay_within_the_budget(program, tmp_path):
    with tk.LocalCluster(job_dir=tmp_path, memory_budget="128MiB", durability="none") as cluster:
        clients = [tk.connect(cluster.address) for _ in range(32)]
        tables = [client.embedding_table("t", 256, tk.SGD(), tk.Constant(2)) for client in clients]
        with ThreadPoolExecutor(32) as pool:
            assert all(pool.map(lambda table: (table.pull(batch(0)) == 2).all(), tables))
        assert Shard(program, tmp_path).take_peak() < 64 * MIB


def test_a_small_table_takes_little_memory(program, tmp_path):
    with tk.LocalCluster(job_dir=tmp_path) as cluster:
        client = tk.connect(cluster.address)

        def add(numbers):
            tables = [client.embedding_table(f"t{i}", 4, tk.SGD()) for i in numbers]
            client.push({table: (np.arange(8), np.ones((8, 4))) for table in tables})
            client.checkpoint()
            return Shard(program, tmp_path).now()

        before = add(range(10))
        assert add(range(10, 2010)) - before < 2000 * 16 * 1024


@pytest.mark.parametrize("limit", ["--data", "--as"])
def test_under_a_ulimit_a_shard_refuses_pushes_and_lives(program, tmp_path, limit):
    command = ["prlimit", f"{limit}={1024 * MIB}", program, "cluster", "--mode", "async", "--json"]
    with subprocess.Popen([*command, "--job-dir", tmp_path], stdout=subprocess.PIPE) as master:
        try:
            client = tk.connect(json.loads(master.stdout.readline())["address"], timeout=60)
            tables = [client.embedding_table(f"t{i}", DIM, tk.Adagrad()) for i in range(20)]
            pid = Shard(program, tmp_path).pid
            with pytest.raises(tk.ResourceExhaustedError, match="nothing changed.*ulimit"):
                for pushed in range(1000):
                    client.push({tables[pushed % 20]: (batch(pushed), GRADIENTS)})
            assert pushed > 40
            assert sum(table.count_rows() for table in tables) == pushed * BATCH
            assert client.checkpoint().version == pushed
            assert Shard(program, tmp_path).pid == pid
        finally:
            master.kill()
