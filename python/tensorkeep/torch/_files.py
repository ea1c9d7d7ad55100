"""Files of records as one data set, through the user's reader."""

from __future__ import annotations

import bisect
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar

from tensorkeep._errors import InvalidArgumentError

Record_co = TypeVar("Record_co", covariant=True)


class Reader(Protocol[Record_co]):
    """Reads one file format. DataLoader workers each get a copy, so open files on first use."""

    def count(self, path: str, /) -> int:
        """How many records the file has."""

    def read(self, path: str, start: int, stop: int, /) -> Iterable[Record_co]:
        """The file's records from `start` up to, but without, `stop`."""


class Files(Generic[Record_co]):
    """The files' records end to end, in the order given, which must be every worker's."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]], reader: Reader[Record_co]) -> None:
        if isinstance(paths, str | os.PathLike):
            raise InvalidArgumentError(f"give a list of paths, not the one path {paths!r}")
        self._paths = [os.fspath(path) for path in paths]
        self._reader = reader
        self._starts = [0, *itertools.accumulate(reader.count(path) for path in self._paths)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Record_co:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Record_co]:
        """Reads each run of consecutive records with one call a file."""
        records: list[Record_co] = []
        for start, stop in _runs(indices):
            if start < 0 or stop > len(self):
                raise IndexError(f"the files have {len(self)} records, and not [{start}, {stop})")
            records += self._read(start, stop)
        return records

    def _read(self, start: int, stop: int) -> Iterator[Record_co]:
        while start < stop:
            file = bisect.bisect_right(self._starts, start) - 1
            path, first = self._paths[file], self._starts[file]
            end = min(stop, self._starts[file + 1])
            records = list(self._reader.read(path, start - first, end - first))
            if len(records) != end - start:
                raise InvalidArgumentError(
                    f"the reader gave {len(records)} records "
                    f"for [{start - first}, {end - first}) of {path}"
                )
            yield from records
            start = end


def _runs(indices: Sequence[int]) -> Iterator[tuple[int, int]]:
    for _, run in itertools.groupby(enumerate(indices), key=lambda pair: pair[1] - pair[0]):
        members = [index for _, index in run]
        yield members[0], members[-1] + 1
