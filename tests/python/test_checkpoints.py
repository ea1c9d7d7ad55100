import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorkeep as tk

EXACT = tk.SGD(lr=1)
# Enough for several chunks and several slices.
IDS = np.arange(-20_000, 20_000) * 7919
ROWS = np.arange(len(IDS) * 64, dtype=np.float32).reshape(-1, 64)
WEIGHTS = np.arange(300_000, dtype=np.float32).reshape(500, 600)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@pytest.fixture(scope="module")
def job(folder):
    """Version 1, tagged "best", has the values above. Version 2 has changed them, and is saved."""
    with tk.LocalCluster(2, job_dir=folder / "job", checkpoint_dir=folder / "mirror") as cluster:
        client = tk.connect(cluster.address)
        users = client.embedding_table("users", 64, EXACT, tk.Uniform(-1, 1))
        weights = client.dense_tensor("weights", WEIGHTS, EXACT)
        client.embedding_table("empty", 3, EXACT)
        client.push(assign={users: (IDS, ROWS)})
        digest = client.model_digest()
        assert client.checkpoint("best") == tk.Checkpoint(1, "best")
        client.push({weights: WEIGHTS}, delete={users: IDS[1:]})
        client.checkpoint()
        assert client.model_digest(1) == digest != client.model_digest()
        yield client, users


def assert_is_version_1(model):
    assert (model.version, list(model)) == (1, ["empty", "users", "weights"])
    assert model["empty"].weights.shape == (0, 3)
    assert_array_equal(model["users"].ids, IDS)
    assert_array_equal(model["users"].weights, ROWS)
    assert_array_equal(model["weights"], WEIGHTS)


def assert_scans_version_1(scan):
    chunks = list(scan)
    assert len(chunks) > 1
    ids, rows = (np.concatenate(column) for column in zip(*chunks, strict=True))
    assert_array_equal(np.sort(ids), IDS)
    assert_array_equal(rows[np.argsort(ids)], ROWS)


def test_a_client_reads_an_old_version(job):
    client, users = job
    assert_is_version_1(client.get_model(1))
    assert_scans_version_1(users.scan(1))
    assert (users.count_rows(1), users.count_rows()) == (len(IDS), 1)


def test_get_model_reads_chosen_parts(job):
    client, _ = job
    assert list(client.get_model(tensors=["weights"])) == ["weights"]
    ids, rows = client.get_model(1, tensors={"users": IDS[[5, 3, 5]]})["users"]
    assert_array_equal(ids, IDS[[3, 5]])
    assert_array_equal(rows, ROWS[[3, 5]])
    with pytest.raises(tk.NotFoundError):
        client.get_model(tensors=["absent"])


def test_a_scan_may_be_dropped_midway(job):
    _, users = job
    assert len(next(users.scan(1)).ids) < len(IDS)
    assert users.count_rows() == 1


def test_the_files_read_as_the_cluster_does(job, folder):
    _, users = job
    with tk.open_checkpoint(folder / "job", "best") as saved:
        assert (saved.version, saved.tags) == (1, ("best",))
        assert saved.tables == {"empty": 3, "users": 64}
        assert saved.dense_tensors == {"weights": (500, 600)}
        assert_is_version_1(saved.get_model())
        assert_scans_version_1(saved.scan("users"))
        ids = np.append(IDS, [1, 2]).reshape(2, -1)  # The last two were never written.
        assert_array_equal(saved.rows("users", ids), users.pull(ids, version=1))
    with pytest.raises(tk.StateError, match="closed"):
        saved.dense("weights")


def test_a_mirror_is_read_with_no_cluster_up(tmp_path):
    with tk.LocalCluster(job_dir=tmp_path / "job", checkpoint_dir=tmp_path / "mirror") as cluster:
        client = tk.connect(cluster.address)
        client.push({client.dense_tensor("bias", [5], EXACT): [1]})
    shutil.rmtree(tmp_path / "job")
    assert tk.open_checkpoint(tmp_path / "mirror").dense("bias") == 4


def test_a_tag_moves_only_when_asked(tmp_path):
    with tk.LocalCluster(job_dir=tmp_path / "job", checkpoint_dir=tmp_path / "mirror") as cluster:
        client = tk.connect(cluster.address)
        bias = client.dense_tensor("bias", [5], EXACT)
        client.checkpoint("best")
        client.push({bias: [1]})
        with pytest.raises(tk.StateError, match="move=True"):
            client.checkpoint("best")
        assert tk.open_checkpoint(tmp_path / "job").version == 0
        assert client.checkpoint("best", move=True).version == 1
        for folder in ("job", "mirror"):
            assert tk.open_checkpoint(tmp_path / folder, "best").version == 1


def test_the_reader_names_what_is_missing(job, folder, tmp_path):
    with pytest.raises(tk.NotFoundError, match="no checkpoint"):
        tk.open_checkpoint(tmp_path)
    with pytest.raises(tk.NotFoundError, match="1, 2"):
        tk.open_checkpoint(folder / "job", 7)
    saved = tk.open_checkpoint(folder / "job")
    assert saved.version == 2
    with pytest.raises(tk.NotFoundError, match="users"):
        saved.dense("absent")
    with pytest.raises(tk.InvalidArgumentError, match="is a table"):
        saved.dense("users")


def test_a_damaged_file_is_data_loss(job, folder, tmp_path):
    shutil.copytree(folder / "job/checkpoints", tmp_path / "checkpoints")
    largest = max(tmp_path.glob("checkpoints/1/*/*.sst"), key=lambda file: file.stat().st_size)
    with largest.open("r+b") as file:
        file.seek(largest.stat().st_size // 2)
        file.write(b"damage")
    with pytest.raises(tk.DataLossError):
        tk.open_checkpoint(tmp_path, 1).get_model()
