"""With --spill-dir a shard keeps within its budget, and nothing else changes."""

import contextlib
import json
import os
import re
import resource
import shutil
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from jobs import wait_for

import tensorkeep as tk
from tensorkeep._cluster import PROGRAM

WIDTH = 256
BATCH = 1000


@pytest.fixture
def spill(tmp_path):
    return tmp_path / "spill"


def declare(client):
    return client.embedding_table("t", WIDTH, tk.SGD(lr=1.0), initializer=tk.Zeros())


class Counts:
    """A table in which each row is its id, less the number of its pushes."""

    def __init__(self, job, rows):
        self.client = tk.connect(job.status()["address"], timeout=120)
        self.table = declare(self.client)
        self.expected = np.zeros(rows, np.float32)
        self._random = np.random.default_rng(0)

    def subtract(self, ids, amounts):
        gradients = np.broadcast_to(np.float32(amounts)[..., None], (len(ids), WIDTH))
        self.client.push({self.table: (ids, np.ascontiguousarray(gradients))})
        self.expected[ids] -= amounts

    def fill(self):
        for ids in np.arange(len(self.expected)).reshape(-1, BATCH):
            self.subtract(ids, -ids)
        return self

    def train(self, steps):
        for _ in range(steps):
            ids = self._random.choice(len(self.expected), BATCH, replace=False)
            self.check(self.table.pull(ids), ids)
            self.subtract(ids, 1)

    def check(self, weights, ids):
        np.testing.assert_array_equal(weights[:, [0, -1]].T, [self.expected[ids]] * 2)

    def check_all(self, chunks=None):
        seen = 0
        for ids, weights in chunks or self.table.scan():
            self.check(weights, ids)
            seen += len(ids)
        assert seen == len(self.expected)


def peak_bytes(pid):
    """Without the program's own mapped files, which the budget does not count."""
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
    return (int(sizes["VmHWM"]) - int(sizes["RssFile"])) << 10


def disk_bytes(folder):
    total = 0
    for file in folder.glob("*/*"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_blocks * 512
    return total


@contextlib.contextmanager
def serving(job, flag):
    serve = [PROGRAM, "serve", f"--job-dir={job.folder}", flag]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield declare(tk.connect(server.stdout.readline().strip())), server.pid
        finally:
            server.terminate()


def test_a_table_of_four_times_the_budget(job, spill):
    job.start("cluster", "--mode=async", "--memory-budget=64MiB", f"--spill-dir={spill}")
    counts = Counts(job, 260_000).fill()
    counts.train(20)
    counts.client.checkpoint()
    counts.train(5)
    assert peak_bytes(job.pid("ps")) < 64 << 20
    assert disk_bytes(spill) < 2 * 260_000 * WIDTH * 4

    job.replace("ps")
    counts.train(10)
    counts.client.checkpoint()
    counts.train(2)
    counts.client.checkpoint()
    counts.check_all()
    assert peak_bytes(job.pid("ps")) < 64 << 20
    top = counts.table.search(np.ones(WIDTH), k=1)
    assert counts.expected[top.ids[0]] == counts.expected.max()
    with tk.open_checkpoint(job.folder) as reader:
        counts.check_all(reader.scan("t"))
    with serving(job, "--memory-budget=64MiB") as (served, pid):
        counts.check(served.pull(np.arange(BATCH)), np.arange(BATCH))
        assert peak_bytes(pid) < 64 << 20

    (shard,) = job.nodes("ps")
    assert shard["rows"] > shard["spill"]["rows_on_disk"] > 200_000
    assert shard["spill"]["hit_rate"] < 0.3
    assert shard["spill"]["read_seconds"] > 0
    assert "ROWS ON DISK" in job.command("status").stdout
    with urllib.request.urlopen(job.status()["page"] + "page.json") as page:
        assert "rows_on_disk" in page.read().decode()

    counts.client.drop_table("t")
    wait_for(lambda: disk_bytes(spill) < 1 << 20, "the dropped table's space")
    assert job.command("stop").returncode == 0
    assert not list(spill.iterdir())


def test_the_refusal_for_memory_names_the_flag(job):
    job.start("cluster", "--mode=async", "--memory-budget=64MiB")
    with pytest.raises(tk.Error, match="--spill-dir"):
        Counts(job, 100_000).fill()


def test_a_large_deletion_keeps_within_the_budget(job, spill):
    job.start("cluster", "--mode=async", "--memory-budget=64MiB", f"--spill-dir={spill}")
    counts = Counts(job, 100_000).fill()
    counts.client.push(delete={counts.table: np.arange(100_000)})
    counts.subtract(np.arange(BATCH), 1)
    assert counts.table.count_rows() == BATCH
    assert peak_bytes(job.pid("ps")) < 64 << 20


def test_in_sync_mode_a_deletion_is_refused_if_its_old_rows_would_not_fit(job, spill):
    job.start("cluster", "--mode=sync", "--ps=2", "--memory-budget=64MiB", f"--spill-dir={spill}")
    counts = Counts(job, 150_000).fill()
    with pytest.raises(tk.ResourceExhaustedError, match="nothing changed"):
        counts.client.push(delete={counts.table: np.arange(150_000)})
    counts.client.push(delete={counts.table: np.arange(10_000)})
    assert counts.table.count_rows() == 140_000


@pytest.mark.parametrize("retention", [None, tk.Retention(evict_after=10**8)], ids=["all", "aged"])
def test_narrow_rows_keep_within_the_budget_through_a_restart_and_a_move(job, spill, retention):
    job.start("cluster", "--mode=async", "--memory-budget=96MiB", f"--spill-dir={spill}")
    client = tk.connect(job.status()["address"], timeout=120)
    table = client.embedding_table("t", 2, tk.SGD(1.0), initializer=tk.Zeros(), retention=retention)
    batches = np.arange(2_500_000).reshape(-1, 10_000)
    ones = np.ones((10_000, 2), np.float32)
    for ids in batches:
        client.push({table: (ids, ones)})
    client.checkpoint()
    for times, disturb in enumerate([list, lambda: job.replace("ps"), lambda: job.scale(2)], 2):
        disturb()
        client.push({table: (batches[0], ones)})
        assert (table.pull(batches[0]) == -times).all()
        assert peak_bytes(job.pid("ps")) < 96 << 20
    assert table.count_rows() == batches.size


def test_a_checkpoint_that_is_found_damaged_while_serving_gives_way_to_the_mirror(job, spill):
    mirror = f"--checkpoint-dir={spill.parent / 'mirror'}"
    words = ["cluster", "--mode=async", "--cache-bytes=1MiB", f"--spill-dir={spill}", mirror]
    counts = Counts(job.start(*words), 10_000).fill()
    assert job.command("stop").returncode == 0
    job.result()
    largest = max(job.folder.glob("checkpoints/*/*/*.sst"), key=lambda file: file.stat().st_size)
    damaged = bytearray(largest.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    largest.unlink()  # The mirror may have a link to it.
    largest.write_bytes(damaged)
    job.start(*words)
    counts.check_all(declare(tk.connect(job.status()["address"], timeout=120)).scan())


def test_a_cold_row_that_overflowed_can_be_mended(job, spill):
    job.start("cluster", "--mode=async", "--cache-bytes=1MiB", f"--spill-dir={spill}")
    counts = Counts(job, 10_000)
    stray = np.array([-1])
    for _ in range(2):
        counts.client.push({counts.table: (stray, np.full((1, WIDTH), 3e38, np.float32))})
    for _ in range(4):
        counts.fill()
    with pytest.raises(tk.Error, match="diverged"):
        counts.client.checkpoint()
    counts.client.push(assign={counts.table: (stray, np.zeros((1, WIDTH), np.float32))})
    counts.client.checkpoint()


def scribble(spill, _shard):
    for file in spill.glob("*/*"):
        with contextlib.suppress(FileNotFoundError), file.open("r+b") as opened:
            for offset in range(100, file.stat().st_size, 4096):
                os.pwrite(opened.fileno(), b"damage", offset)


def delete(spill, _shard):
    shutil.rmtree(spill)


def leave_no_room(spill, shard):
    """As on a full disk, writes to the file of rows fail. The log's files are still far shorter."""
    resource.prlimit(shard, resource.RLIMIT_FSIZE, (disk_bytes(spill) // 2,) * 2)


@pytest.mark.parametrize("harm", [scribble, delete, leave_no_room])
def test_a_shard_recovers_from_the_loss_of_its_spill_directory(job, spill, harm):
    job.start("cluster", "--mode=async", "--memory-budget=64MiB", f"--spill-dir={spill}")
    counts = Counts(job, 60_000).fill()
    counts.client.checkpoint()
    counts.train(3)
    first = job.pid("ps")
    harm(spill, first)
    wait_for(lambda: counts.train(1) or job.pid("ps") not in (first, None), "another shard")
    counts.check_all()
    assert "could not use its --spill-dir" in json.dumps(job.status()["events"])
    assert f"cannot use --spill-dir {spill}" in (job.folder / "logs/ps-0.log").read_text()
    assert "RolledBack" not in job.reasons()


def test_a_spill_directory_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "file").touch()
    words = ["cluster", "--mode=sync", "--temporary", f"--spill-dir={tmp_path}/file/spill"]
    done = subprocess.run([PROGRAM, *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert f"cannot write in --spill-dir {tmp_path}/file/spill" in done.stderr


def test_standbys_moves_and_serve(job, spill):
    flags = ["--standbys=1", "--memory-budget=128MiB", "--cache-bytes=1MiB"]
    job.start("cluster", "--mode=sync", f"--spill-dir={spill}", *flags).await_standbys()
    counts = Counts(job, 30_000).fill()
    counts.client.checkpoint()
    with serving(job, "--follow") as (served, _):
        for disturb in [list, lambda: job.replace("ps"), lambda: job.scale(3), list]:
            counts.train(2)
            disturb()
            counts.train(2)
            version = counts.client.checkpoint().version
            ids = np.arange(30_000)
            counts.check(served.pull(ids, min_version=version), ids)
    counts.check_all()
    assert "StandbyPromoted" in job.reasons()
    assert all(shard["spill"]["rows_on_disk"] > 5000 for shard in job.nodes("ps"))


def test_a_partition_that_is_searched_in_pieces(job, spill):
    job.start("cluster", "--mode=async", "--cache-bytes=1MiB", f"--spill-dir={spill}")
    client = tk.connect(job.status()["address"], timeout=120)
    table = client.embedding_table("wide", 1 << 15, tk.SGD(lr=1.0), initializer=tk.Zeros())
    for ids in np.arange(1500).reshape(-1, 50):
        client.push({table: (ids, np.repeat(np.float32(-ids)[:, None], table.dim, axis=1))})
    saved = client.checkpoint().version
    for version in [None, saved]:
        nearest = table.search(np.ones(table.dim), k=1000, version=version)
        assert nearest.ids.tolist() == list(range(1499, 499, -1))
