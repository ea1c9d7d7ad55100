"""Several writers, and writers that die: an acknowledgement means applied."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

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
