"""Reads a checkpoint from its files, with no cluster up."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from tensorkeep import _core
from tensorkeep._arrays import ArrayLike, Floats, as_count, as_ids
from tensorkeep._errors import DataLossError, InvalidArgumentError, NotFoundError
from tensorkeep._frames import columns_of
from tensorkeep._model import Model, Rows, join_rows
from tensorkeep._search import Excluded, Neighbours, Similarity, search

INTERNAL_PREFIX = "tensorkeep:"
"""Of the tensors that the package keeps for itself."""


class SavedTable:
    """A table of an open checkpoint, made by `CheckpointReader.table`."""

    def __init__(self, native: _core.Checkpoint, name: str, dim: int) -> None:
        self._native = native
        self.name = name
        """The table's name."""
        self.dim = dim
        """The width of its rows."""

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        *,
        metric: Similarity = "inner_product",
        exclude: Excluded = None,
    ) -> Neighbours:
        """As `EmbeddingTable.search`. The last table searched stays in memory, up to 1 GiB."""
        run = partial(self._native.search, self.name)
        return search(run, self.name, self.dim, queries, k, metric, exclude)


class CheckpointReader:
    """One saved version, made by `open_checkpoint`. A running job does not prune it while open."""

    def __init__(self, native: _core.Checkpoint) -> None:
        self._native = native
        self._saved = {spec.name: (spec, blocks) for spec, blocks in native.tensors()}
        self.version = native.version
        """The checkpoint's version."""
        self.tags = tuple(native.tags)
        """The checkpoint's tags."""
        self.tables = {spec.name: spec.shape[0] for spec in self._specs(tables=True)}
        """Each table's width, by name."""
        self.dense_tensors = {spec.name: tuple(spec.shape) for spec in self._specs(tables=False)}
        """Each dense tensor's shape, by name."""

    def dense(self, name: str) -> Floats:
        """A dense tensor's values."""
        spec = self._find(name, table=False)
        values = np.empty(spec.shape, np.float32)
        self._native.read_dense(spec, values)
        return values

    def rows(self, name: str, ids: ArrayLike) -> Floats:
        """What a pull of `ids` gave at this version. An unwritten row has its first value."""
        spec = self._find(name, table=True)
        ids = as_ids(ids, name)
        rows = np.empty((*ids.shape, *spec.shape), np.float32)
        self._native.read_rows(spec, ids, rows)
        return rows

    def count_rows(self, name: str) -> int:
        """How many rows of a table had been written."""
        self._find(name, table=True)
        return self._saved[name][1]

    def scan(self, name: str) -> Iterator[Rows]:
        """Every written row of a table once, a few MiB at a time, in no set order."""
        return self._scan(self._find(name, table=True))

    def table(self, name: str) -> SavedTable:
        """A table, to search."""
        return SavedTable(self._native, name, self._find(name, table=True).shape[0])

    def predict(self, frame: Any, *, date_order: Literal["dmy", "mdy"] | None = None) -> Floats:
        """A built-in model's score for each row, as `tensorkeep predict` gives it.

        `frame` is a pandas or Arrow table, or a dict of columns. It needs `pyarrow`.
        """
        if date_order not in (None, "dmy", "mdy"):
            raise InvalidArgumentError(f"date_order must be 'dmy' or 'mdy', not {date_order!r}")
        return self._native.predict(columns_of(frame), date_order or "")

    def get_model(self) -> Model:
        """Reads the whole model into memory."""
        tensors: dict[str, Floats | Rows] = {
            name: join_rows(self.scan(name), spec.shape[0]) if spec.is_table else self.dense(name)
            for name, (spec, _) in self._saved.items()
        }
        return Model(tensors, self.version)

    def close(self) -> None:
        """Lets the job prune the version again, as the end of a `with` block does."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"CheckpointReader(version={self.version}, tensors={list(self._saved)})"

    def _specs(self, *, tables: bool) -> list[_core.TensorSpec]:
        specs = [spec for spec, _ in self._saved.values() if spec.is_table == tables]
        return [spec for spec in specs if not spec.name.startswith(INTERNAL_PREFIX)]

    def _find(self, name: str, *, table: bool) -> _core.TensorSpec:
        if name not in self._saved:
            raise NotFoundError(
                f"version {self.version} has no tensor {name!r}; it has {list(self._saved)}"
            )
        spec, _ = self._saved[name]
        if spec.is_table != table:
            kind = "a table: use rows or scan" if spec.is_table else "a dense tensor: use dense"
            raise InvalidArgumentError(f"{name!r} is {kind}")
        return spec

    def _scan(self, table: _core.TensorSpec) -> Iterator[Rows]:
        position = _core.ScanPosition()
        found = 0
        while True:
            ids, weights = self._native.scan(table, position)
            if len(ids) == 0:
                break
            found += len(ids)
            yield Rows(ids, weights.reshape(len(ids), -1))
        if found != (saved := self.count_rows(table.name)):
            raise DataLossError(
                f"{table.name!r} has {found} rows in the files of version {self.version}, and "
                f"{saved} in its manifest; run `tensorkeep checkpoint verify`"
            )


def open_checkpoint(
    job_dir: str | os.PathLike[str], version: int | str | None = None
) -> CheckpointReader:
    """Opens a version or a tag, by default the newest version. `job_dir` may be a mirror."""
    if version is not None and not isinstance(version, str):
        version = str(as_count(version, "version"))
    return CheckpointReader(_core.Checkpoint(os.fsencode(job_dir), version))
