import os
from collections.abc import Iterator
from pathlib import Path

import pytest

import tensorkeep as tk
from tensorkeep._cluster import PROGRAM


@pytest.fixture(scope="session")
def program() -> Path:
    """The `tensorkeep` command."""
    return PROGRAM


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The folder of real data sets. Skips the test if there is none."""
    folder = os.environ.get("TENSORKEEP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set TENSORKEEP_TEST_DATA to the folder of real data sets")
    return Path(folder)


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[tk.LocalCluster]:
    """Two shards in async mode, with their job in tmp_path / "job"."""
    with tk.LocalCluster(ps=2, mode="async", job_dir=tmp_path / "job") as started:
        yield started


@pytest.fixture
def client(cluster: tk.LocalCluster) -> tk.Client:
    return tk.connect(cluster.address, timeout=60)


@pytest.fixture
def sync_cluster(tmp_path: Path) -> Iterator[tk.LocalCluster]:
    """Two shards in sync mode, with their job in tmp_path / "sync-job"."""
    with tk.LocalCluster(ps=2, mode="sync", job_dir=tmp_path / "sync-job") as started:
        yield started


@pytest.fixture
def sync_client(sync_cluster: tk.LocalCluster) -> tk.Client:
    return tk.connect(sync_cluster.address, timeout=60)
