"""Parquet files as a data set, through Apache Arrow's reader."""

from __future__ import annotations

import bisect
import itertools
import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from tensorkeep._errors import InvalidArgumentError
from tensorkeep.torch._files import Files

Record = dict[str, Any]
PathLike = str | os.PathLike[str]
_MOST_CACHED_BYTES = 512 << 20


def _arrow() -> Any:
    try:
        import pyarrow.fs
        import pyarrow.parquet
    except ImportError:
        raise ImportError("reading Parquet needs pyarrow: run `pip install pyarrow`") from None
    return pyarrow


def _locate(path: str) -> tuple[Any, str]:
    """The file system of a path or an address, and the path within it."""
    scheme, is_address, rest = path.partition("://")
    if not is_address:
        return _arrow().fs.LocalFileSystem(), str(Path(path).absolute())
    located: tuple[Any, str] = _arrow().fs.FileSystem.from_uri(f"{scheme}://{quote(rest)}")
    return located


def _open(path: str) -> Any:
    files, inner = _locate(path)
    return _arrow().parquet.ParquetFile(inner, filesystem=files)


def _files_under(path: str) -> Iterator[str]:
    files, inner = _locate(path)
    kinds = _arrow().fs.FileType
    if files.get_file_info(inner).type != kinds.Directory:
        yield path
        return
    entries = files.get_file_info(_arrow().fs.FileSelector(inner, recursive=True))
    found = (Path(entry.path).relative_to(inner) for entry in entries if entry.is_file)
    for entry in sorted(found):
        if not any(name.startswith((".", "_")) for name in entry.parts):
            yield f"{path.rstrip('/')}/{entry}"


def _partition_of(path: str) -> Record:
    folders = itertools.takewhile(lambda name: "=" in name, Path(path).absolute().parts[-2::-1])
    pairs = (unquote(name).split("=", 1) for name in folders)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


class _RowGroups:
    """A `Reader` that keeps the row groups that it has read last."""

    def __init__(self, columns: Sequence[str] | None) -> None:
        self._columns = columns
        self._starts: dict[str, list[int]] = {}
        self._cached: OrderedDict[tuple[str, int], Any] = OrderedDict()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cached": OrderedDict()}

    def count(self, path: str) -> int:
        with _open(path) as file:
            names = [*file.schema_arrow.names, *_partition_of(path)]
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
        if missing := [name for name in self._columns or () if name not in names]:
            raise InvalidArgumentError(f"{path} has no column {missing[0]!r}; it has {names}")
        self._starts[path] = [0, *itertools.accumulate(sizes)]
        return self._starts[path][-1]

    def read(self, path: str, start: int, stop: int) -> Iterator[Record]:
        starts = self._starts[path]
        while start < stop:
            group = bisect.bisect_right(starts, start) - 1
            end = min(stop, starts[group + 1])
            yield from (
                self._group(path, group).slice(start - starts[group], end - start).to_pylist()
            )
            start = end

    def _group(self, path: str, group: int) -> Any:
        cached = self._cached
        if (path, group) not in cached:
            cached[path, group] = self._load(path, group)
            held = sum(table.nbytes for table in cached.values())
            while held > _MOST_CACHED_BYTES and len(cached) > 1:
                held -= cached.popitem(last=False)[1].nbytes
        cached.move_to_end((path, group))
        return cached[path, group]

    def _load(self, path: str, group: int) -> Any:
        # Arrow's threads do not survive the fork of a DataLoader's worker.
        with _open(path) as file:
            table = file.read_row_group(group, self._columns, use_threads=False)
        for name, value in _partition_of(path).items():
            if name not in table.column_names:
                table = table.append_column(name, [[value] * len(table)])
        return table if self._columns is None else table.select(self._columns)


class Parquet(Files[Record]):
    """The rows of Parquet files, folders and `s3://` addresses, each a dict by column.

    It needs `pyarrow`. Folders are read recursively, without names that start with `.` or `_`.
    One that is named like `day=2024-03-04` gives its rows that column, as text.
    """

    def __init__(
        self, paths: PathLike | Iterable[PathLike], columns: Sequence[str] | None = None
    ) -> None:
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        files = [file for path in given for file in _files_under(os.fspath(path))]
        super().__init__(files, _RowGroups(None if columns is None else list(columns)))
