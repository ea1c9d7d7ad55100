from collections.abc import Iterator

import pytest

import tensorkeep as tk


@pytest.fixture
def job(sync_cluster: tk.LocalCluster) -> Iterator[tk.torch.Job]:
    """The only worker of a job with two shards in sync mode."""
    with tk.torch.Job(sync_cluster.address) as joined:
        yield joined


@pytest.fixture
def async_job(cluster: tk.LocalCluster) -> Iterator[tk.torch.Job]:
    with tk.torch.Job(cluster.address) as joined:
        yield joined


@pytest.fixture(params=["job", "async_job"], ids=["sync", "async"])
def either_job(request: pytest.FixtureRequest) -> tk.torch.Job:
    joined: tk.torch.Job = request.getfixturevalue(request.param)
    return joined
