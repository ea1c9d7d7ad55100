"""Reads the checkpoints of a job directory, a mirror or a bucket."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from tensorkeep._arrays import Floats, Ids
from tensorkeep._checkpoint import CheckpointReader, open_checkpoint
from tensorkeep._model import Rows
from tensorkeep.torch._loading.saved import Saved, Spec

BUCKET = "s3://"


class Directory:
    survives_fork = True

    def __init__(self, path: str, version: int | str | None) -> None:
        self.period = 2.0 if path.startswith(BUCKET) else 0.2
        self._path, self._version = path, version

    def open(self) -> Saved:
        return _Checkpoint(self._path, open_checkpoint(self._path, self._version))


class _Checkpoint(Saved):
    def __init__(self, path: str, reader: CheckpointReader) -> None:
        specs = {name: Spec(s.is_table, tuple(s.shape)) for name, (s, _) in reader._saved.items()}
        super().__init__(path, reader.version, specs)
        self._opened = os.getpid(), reader

    def dense(self, names: Sequence[str]) -> list[Floats]:
        return list(map(self._reader().dense, names))

    def rows(self, lookups: Sequence[tuple[str, Ids]]) -> list[Floats]:
        reader = self._reader()
        return [reader.rows(table, ids) for table, ids in lookups]

    def count_rows(self, table: str) -> int:
        return self._reader().count_rows(table)

    def scan(self, table: str) -> Iterator[Rows]:
        return self._reader().scan(table)

    def _reader(self) -> CheckpointReader:
        """A forked child cannot use its parent's, and opens the same version again."""
        owner, reader = self._opened
        if owner != os.getpid():
            reader = open_checkpoint(self.origin, self.version)
            if not self.is_same_as(_Checkpoint(self.origin, reader)):
                raise self._replaced()
            self._opened = os.getpid(), reader
        return reader
