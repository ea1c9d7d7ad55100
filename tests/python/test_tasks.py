"""The stages without PyTorch: the order of records, and what outlives workers and masters."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk
from tensorkeep._order import Order, permute
from tensorkeep._worker import Worker

# Each record takes 1 from its own row. Whoever first meets a marked record kills its victim.
COUNTING_SCRIPT = """
import os, pathlib, signal, sys
import numpy as np
import tensorkeep as tk
from tensorkeep._worker import Worker

worker = Worker()
counts = worker.client.embedding_table("counts", 1, tk.SGD(1.0))
for epoch in range(2):
    stage = worker.train(200, 5, shuffle="records", batches_per_step=1, batches_per_task=3)
    while batch := stage.take():
        try:
            worker.client.push({counts: (batch.indices, np.ones((5, 1)))}, id=batch.push_id)
        except tk.Error as error:
            assert stage.is_done_already(batch, error)
        mark = pathlib.Path(sys.argv[1], f"died-{epoch}")
        if batch.index == 19 and not mark.exists():
            mark.touch()
            os.kill(os.getppid() if epoch else os.getpid(), signal.SIGKILL)
        stage.finish(batch, loss=1.0)
    stage = worker.read(200, 16)
    while batch := stage.take():
        rows = counts.pull(batch.indices, version=batch.version)
        stage.finish(batch, sums={"exact": (rows == -1 - epoch).sum()})
    stage.publish({f"exact-{epoch}": float(stage.sums["exact"])})
"""


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000])
def test_a_permutation_has_each_position_once(size):
    assert sorted(permute(np.arange(size), size, seed=5)) == list(range(size))


def test_a_permutation_of_a_trillion_needs_no_memory():
    assert len(set(permute(np.arange(1000), 10**12, seed=1))) == 1000


@pytest.mark.parametrize("shuffle", ["none", "records", "tasks"])
def test_each_epoch_has_each_record_once_in_an_order_of_its_own(shuffle):
    order = Order(size=103, batch_size=4, shuffle=shuffle, batches_per_task=3, seed=9)
    epochs = [[order.indices(e, b) for b in range(order.batches)] for e in range(2)]
    first, second = (np.concatenate(batches).tolist() for batches in epochs)
    assert sorted(first) == sorted(second) == list(range(103))
    assert (first == second) == (shuffle == "none")
    assert all((np.diff(batch) == 1).all() for batch in epochs[0]) == (shuffle != "records")


def test_the_order_never_changes_as_resumed_jobs_depend_on_it():
    assert Order(1000, 5, "records", 0, seed=9).indices(1, 2).tolist() == [557, 68, 398, 257, 72]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_record_counts_once_through_a_killed_worker_and_master(program, tmp_path: Path, mode):
    command = [program, "train", "--json", "--mode", mode, "--ps", "2"]
    command += [
        "--job-dir",
        tmp_path / "job",
        "--",
        sys.executable,
        "-c",
        COUNTING_SCRIPT,
        tmp_path,
    ]
    assert subprocess.run(command, capture_output=True, check=False).returncode == -9
    for _ in range(2):  # Once it has finished, it only gives the results again.
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        result = json.loads(done.stdout)
        assert (result["version"], result["records"]) == (80, 400)
        metrics = [evaluation["metrics"] for evaluation in result["evaluations"]]
        assert metrics == [{"exact-0": 200}, {"exact-1": 200}]

    # `evaluate` leaves the training out, so both passes see the last version.
    command[1:5] = ["evaluate", "--json"]
    scored = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert scored["metrics"] == {"exact-1": 200}


def test_an_external_worker_that_leaves_gives_its_task_back(sync_cluster: tk.LocalCluster):
    first, second = Worker(sync_cluster.address), Worker(sync_cluster.address)
    assert first.read(2, 1).take().index == 0
    first.close()
    assert second.read(2, 1).take().index == 0
    with pytest.raises(tk.StateError, match="batch_size=1.*batch_size=2"):
        Worker(sync_cluster.address).read(2, 2)
