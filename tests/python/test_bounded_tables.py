"""Admission, eviction and dropping, on real processes."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk

GOLDEN = Path(__file__).parents[1] / "checkpoint/golden/format-1-bounded"
SUBTRACT = tk.SGD(lr=1)


def add_one(client, table, ids):
    client.push({table: (ids, -np.ones((len(ids), table.dim)))})


def rows_of(source, name):
    rows = source.get_model()[name]
    return dict(zip(rows.ids.tolist(), rows.weights[:, 0].tolist(), strict=True))


def test_ids_are_admitted_and_evicted(client):
    retention = tk.Retention(admit_after=2, evict_after=3)
    table = client.embedding_table("t", 2, SUBTRACT, retention=retention)
    add_one(client, table, [1, 1, 2])
    assert table.count_rows() == 0
    add_one(client, table, [1, 3])
    add_one(client, table, [2])
    assert rows_of(client, "t") == {1: 1, 2: 1}
    client.push()
    add_one(client, table, [3])  # The version that would have evicted its counter.
    assert rows_of(client, "t") == {2: 1, 3: 1}
    with pytest.raises(tk.StateError, match="retention is admit_after=2, evict_after=3, not none"):
        client.embedding_table("t", 2, SUBTRACT)


@pytest.mark.parametrize(
    "bad",
    [
        {"admit_after": 0},
        {"evict_after": 0},
        {"max_rows": 1023},
        {"max_counters": 2048},
        {"max_rows": 1e6},
    ],
)
def test_a_bad_retention_names_its_setting(bad):
    with pytest.raises(tk.InvalidArgumentError, match=next(iter(bad))):
        tk.Retention(**bad)


def test_a_dropped_table_frees_its_name(cluster, client):
    other = tk.connect(cluster.address)
    table, stale = (each.embedding_table("t", 2, SUBTRACT) for each in (client, other))
    kept = other.embedding_table("kept", 1, SUBTRACT)
    add_one(client, table, [1, 2])
    version = client.checkpoint().version
    client.drop_table("t")
    with pytest.raises(tk.NotFoundError, match="dropped"):
        table.pull([1])
    with pytest.raises(tk.InvalidArgumentError, match="dropped"):
        add_one(client, table, [1])
    with pytest.raises(tk.StateError, match="'t' was dropped after version 1"):
        client.checkpoint()

    wider = client.embedding_table("t", 3, SUBTRACT)
    other.push({stale: ([1], [[1, 1]]), kept: ([1], [[-1]])})  # It has not heard of the drop.
    with pytest.raises(tk.InvalidArgumentError, match="dropped"):
        add_one(other, stale, [1])
    with pytest.raises(tk.Error, match="dropped"):
        stale.pull([1])
    assert (wider.count_rows(), kept.count_rows()) == (0, 1)
    assert client.get_model(version)["t"].weights.shape == (2, 2)
    assert client.get_model(client.checkpoint().version)["t"].weights.shape == (0, 3)


def test_a_saved_step_keeps_a_table_that_is_dropped_before_the_next(sync_client):
    old = sync_client.embedding_table("t", 1, SUBTRACT)
    add_one(sync_client, old, [1])
    version, digest = sync_client.checkpoint().version, sync_client.model_digest()
    sync_client.drop_table("t")
    new = sync_client.embedding_table("t", 2, SUBTRACT)
    assert sync_client.model_digest(version) == digest
    assert sync_client.get_model(version, tensors={"t": [1]})["t"].weights.tolist() == [[1]]
    assert old.pull([1], version=version).tolist() == [[1]]
    assert new.pull([1], version=version).tolist() == [[0, 0]]


def test_only_a_table_can_be_dropped(client):
    client.dense_tensor("bias", [0], SUBTRACT)
    with pytest.raises(tk.InvalidArgumentError, match="dense"):
        client.drop_table("bias")
    with pytest.raises(tk.NotFoundError, match="no table is named 'absent'"):
        client.drop_table("absent")


def test_a_drop_that_is_a_jobs_last_change_is_kept(tmp_path):
    with tk.LocalCluster(ps=2, job_dir=tmp_path) as cluster:
        client = tk.connect(cluster.address)
        for name in ("old", "kept"):
            add_one(client, client.embedding_table(name, 1, SUBTRACT), [1])
    with tk.LocalCluster(ps=2, job_dir=tmp_path) as cluster:
        tk.connect(cluster.address).drop_table("old")
    with tk.LocalCluster(ps=2, job_dir=tmp_path) as cluster:
        assert list(tk.connect(cluster.address).get_model()) == ["kept"]


def test_counters_and_ages_go_through_restore_to_other_shards(program, tmp_path):
    retention = tk.Retention(admit_after=2, evict_after=2)
    with tk.LocalCluster(ps=2, job_dir=tmp_path / "a") as cluster:
        client = tk.connect(cluster.address)
        table = client.embedding_table("t", 1, SUBTRACT, retention=retention)
        add_one(client, table, range(50))
        add_one(client, table, range(100))
    for words in (["verify"], ["restore", "--to", tmp_path / "b", "--ps", "3"]):
        subprocess.run([program, "checkpoint", *words, "--job-dir", tmp_path / "a"], check=True)
    with tk.LocalCluster(ps=3, job_dir=tmp_path / "b") as cluster:
        client = tk.connect(cluster.address)
        table = client.embedding_table("t", 1, SUBTRACT, retention=retention)
        add_one(client, table, range(50, 200))
        assert table.count_rows() == 100
        client.push()
        assert rows_of(client, "t") == dict.fromkeys(range(50, 100), 1)


def test_the_golden_job_with_counters_ages_and_drops_goes_on(tmp_path):
    """Version 2 has row 1, counters for 2 and 3, and 'old'. The log drops that, and pushes 2."""
    shutil.copytree(GOLDEN, tmp_path / "job")
    with tk.open_checkpoint(tmp_path / "job") as saved:
        assert (saved.version, sorted(saved.tables), rows_of(saved, "t")) == (
            2,
            ["old", "t"],
            {1: 1},
        )
    with tk.LocalCluster(job_dir=tmp_path / "job", durability="disk") as cluster:
        client = tk.connect(cluster.address)
        assert list(client.get_model()) == ["t"]
        retention = tk.Retention(admit_after=2, evict_after=3)
        table = client.embedding_table("t", 1, SUBTRACT, retention=retention)
        add_one(client, table, [3])
        assert rows_of(client, "t") == {1: 1, 2: 1, 3: 1}
        client.push()
        assert rows_of(client, "t") == {2: 1, 3: 1}


def test_the_flags_bound_a_built_in_model_and_are_fixed_for_its_job(program, tmp_path):
    data = tmp_path / "clicks.svm"
    data.write_text("".join(f"{i % 2} {i % 2}:1 {10 + i}:1\n" for i in range(3000)))

    def train(name, *flags):
        command = [program, "train", "--data", data, "--epochs", "1", "--job-dir", tmp_path / name]
        return subprocess.run([*command, "--json", *flags], capture_output=True, text=True)

    for name, flags, least, most in [
        ("all", [], 3002, 3002),
        ("frequent", ["--admit-after", "2"], 2, 2),
        ("few", ["--max-rows", "1024"], 900, 1024),
    ]:
        assert train(name, *flags).returncode == 0
        assert least <= tk.open_checkpoint(tmp_path / name).count_rows("weights") <= most
    refused = train("few", "--max-rows", "2048", "--continue")
    assert refused.returncode == 2
    assert "--max-rows" in json.loads(refused.stdout)["error"]
