from collections.abc import Iterator
from typing import Any

import pytest

import tensorkeep as tk
from tensorkeep.torch._tables import rows as table_rows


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


@pytest.fixture
def row_pulls(monkeypatch: pytest.MonkeyPatch) -> list[Any]:
    """For each round trip that the modules make, the table and the kind of each of its reads."""
    pulls, pull = [], table_rows.pull_rows

    def counted(lookups: Any, *arguments: Any, **options: Any) -> Any:
        kinds = [(table.name, getattr(keys, "mode", "rows")) for table, keys in lookups]
        pulls.append(sorted(kinds))
        return pull(lookups, *arguments, **options)

    monkeypatch.setattr(table_rows, "pull_rows", counted)
    return pulls
