"""Several writers, and writers that die: an acknowledgement means applied."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from test_access import running
from test_errors import frozen, shard_pid

import tensorkeep as tk

IDS = np.arange(16)
MINUS_ONES = -np.ones((16, 1), np.float32)


def counter(client):
    return client.embedding_table("counter", 1, tk.SGD(lr=1))


@pytest.mark.parametrize("shards", [1, 2])
def test_sync_writers_without_ids_lose_no_push(shards):
    with tk.LocalCluster(ps=shards, mode="sync") as cluster:

        def write(_):
            with tk.connect(cluster.address) as client:
                table = counter(client)
                for _ in range(50):
                    client.push({table: (IDS, MINUS_ONES)})

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(4)))
        assert (counter(tk.connect(cluster.address)).pull(IDS, version=200) == 200).all()


def test_another_push_for_a_slot_raises_and_changes_nothing(sync_client):
    table = counter(sync_client)
    for _ in range(2):
        sync_client.push({table: (IDS, MINUS_ONES)}, id=tk.Slot(0))
    with pytest.raises(tk.StateError, match="nothing changed.*another push") as taken:
        sync_client.push({table: (IDS, 2 * MINUS_ONES)}, id=tk.Slot(0))
    assert isinstance(taken.value, tk.SlotTakenError)
    assert not taken.value.undecided
    for scale in (1, 5):
        sync_client.push({table: (IDS, scale * MINUS_ONES)}, id=tk.Slot(1, minibatch=True))
    assert (table.pull(IDS) == 2).all()


def test_reading_an_old_version_makes_no_push_stale(tmp_path):
    with tk.LocalCluster(job_dir=tmp_path, staleness_modulation=True) as cluster:
        client = tk.connect(cluster.address)
        table = counter(client)
        old = client.checkpoint().version
        for _ in range(10):
            table.pull(IDS)
            table.pull(IDS, version=old)
            client.push({table: (IDS, MINUS_ONES)})
        assert (table.pull(IDS) == 10).all()


def ids_by_shard(count):
    """Of two shards, as proto/shard.proto places rows."""
    ids = np.arange(count, dtype=np.uint64)
    mixed = ids + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    second = mixed >> np.uint64(63) == 1
    return ids[~second].astype(np.int64), ids[second].astype(np.int64)


def test_a_large_push_that_was_refused_never_stands_in_for_the_next(program, tmp_path):
    flags = ["--mode=async", "--ps=2", "--memory-budget=128MiB", "--heartbeat-timeout=300"]
    with running(program, "cluster", *flags, "--job-dir", tmp_path) as address:
        client = tk.connect(address, timeout=3)
        table = client.embedding_table("counter", 16, tk.SGD(lr=1))
        first, second = ids_by_shard(2_000_000)

        def count(*parts):
            ids = np.concatenate(parts)
            client.push({table: (ids, -np.ones((len(ids), 16), np.float32))})

        client.push()
        with frozen(shard_pid(program, tmp_path, 1)), pytest.raises(tk.UnavailableError):
            count(first[:100], second[:900_000])
        with pytest.raises(tk.ResourceExhaustedError, match="nothing changed"):
            client.resend()
        count(first[100:20_000], second[-20_000:])
        assert (table.pull(first[:100]) == 0).all()
        assert (table.pull(first[100:20_000]) == 1).all()
