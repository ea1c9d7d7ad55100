"""Reads the safetensors files of `tensorkeep checkpoint export`."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorkeep._arrays import Floats, Ids
from tensorkeep._errors import DataLossError, InvalidArgumentError, NotFoundError
from tensorkeep._model import Rows
from tensorkeep.torch._loading.saved import Saved, Spec

_DTYPES = {"F32": "<f4", "I64": "<i8"}
_Array = npt.NDArray[Any]


class Export(Saved):
    """`path` is the one file, or the index of several. Rows that were never written are absent."""

    def __init__(self, path: Path) -> None:
        self._parts: dict[str, list[_Array]] = defaultdict(list)
        try:
            if path.suffix == ".json":
                files = [path.parent / name for name in json.loads(path.read_bytes())["files"]]
            else:
                files = [path]
            metadata = [self._map(file) for file in files]
            (version,) = {int(each["version"]) for each in metadata}
            specs = self._specs()
        except FileNotFoundError as error:
            raise NotFoundError(f"the export has no file {error.filename}") from None
        except (KeyError, TypeError, ValueError) as error:
            raise DataLossError(
                f"{path} is not a whole export of `tensorkeep checkpoint export`: {error!r}"
            ) from error
        if "since" in metadata[0]:
            raise InvalidArgumentError(f"{path} has only changes; export it without --since")
        super().__init__(str(path), version, specs)

    def dense(self, names: Sequence[str]) -> list[Floats]:
        return [np.array(self._whole(name), np.float32) for name in names]

    def rows(self, lookups: Sequence[tuple[str, Ids]]) -> list[Floats]:
        return [self._rows(table, ids) for table, ids in lookups]

    def count_rows(self, table: str) -> int:
        return sum(map(len, self._parts[f"{table}/ids"]))

    def scan(self, table: str) -> Iterator[Rows]:
        yield Rows(self._whole(f"{table}/ids"), self._whole(f"{table}/weight"))

    def _rows(self, table: str, ids: Ids) -> Floats:
        ((written, weights),) = self.scan(table)
        places = np.searchsorted(written, ids)
        is_found = places < len(written)
        is_found[is_found] = written[places[is_found]] == ids[is_found]
        if not is_found.all():
            raise NotFoundError(
                f"{self.origin} has {len(written)} rows of {table!r}, and not row "
                f"{ids[~is_found][0]}. Either the model has another number of rows, or that row "
                "was never trained: then read the job directory, which knows its first value"
            )
        return np.asarray(weights[places])

    def _whole(self, name: str) -> _Array:
        parts = self._parts[name]
        if len(parts) > 1:
            parts[:] = [np.concatenate(parts)]
        return parts[0]

    def _map(self, file: Path) -> dict[str, str]:
        """Adds a file's arrays without reading them, and returns its metadata."""
        content = np.memmap(file, np.uint8, "r")
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        if start > len(content):
            raise ValueError(f"{file.name} ends within its header")
        header = json.loads(content[8:start].tobytes())
        metadata: dict[str, str] = header.pop("__metadata__")
        for name, array in header.items():
            begin, end = (start + offset for offset in array["data_offsets"])
            values = content[begin:end].view(_DTYPES[array["dtype"]])
            self._parts[name].append(values.reshape(array["shape"]))
        return metadata

    def _specs(self) -> dict[str, Spec]:
        specs = {}
        for name, parts in self._parts.items():
            table, slash, kind = name.partition("/")
            if not slash:
                specs[name] = Spec(False, self._whole(name).shape)
            elif kind == "weight":
                specs[table] = Spec(True, parts[0].shape[1:])
        return specs
