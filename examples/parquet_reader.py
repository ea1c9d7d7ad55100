"""Parquet files as a data set. Needs `pip install pyarrow`.

data = tk.torch.Files(sorted(Path("clicks").glob("*.parquet")), ParquetReader(["item", "label"]))
for batch in tk.torch.prepare(DataLoader(data, batch_size=512)):
    model(batch["item"])
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


class ParquetReader:
    """A record is a dict of `columns`, or of all. Only row groups that hold one are read."""

    def __init__(self, columns: Sequence[str] | None = None) -> None:
        self._columns = columns
        self._starts: dict[str, list[int]] = {}
        # A task's minibatches are consecutive, so the next read is usually in the same group.
        self._last: tuple[tuple[str, int], pa.Table] | None = None

    def count(self, path: str) -> int:
        return self._group_starts(path)[-1]

    def read(self, path: str, start: int, stop: int) -> Iterator[dict[str, Any]]:
        for group, (first, end) in enumerate(itertools.pairwise(self._group_starts(path))):
            if first < stop and start < end:
                yield from self._group(path, group)[
                    max(start - first, 0) : stop - first
                ].to_pylist()

    def _group_starts(self, path: str) -> list[int]:
        if path not in self._starts:
            footer = pq.read_metadata(path)
            sizes = (footer.row_group(group).num_rows for group in range(footer.num_row_groups))
            self._starts[path] = [0, *itertools.accumulate(sizes)]
        return self._starts[path]

    def _group(self, path: str, group: int) -> pa.Table:
        if self._last is None or self._last[0] != (path, group):
            with pq.ParquetFile(path) as file:
                table = file.read_row_group(group, self._columns, use_threads=False)
            self._last = (path, group), table
        return self._last[1]
