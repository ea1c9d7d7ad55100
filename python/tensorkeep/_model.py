"""A model's weights in memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tensorkeep import _core
from tensorkeep._arrays import Floats, Ids


class Rows(NamedTuple):
    """Some rows of a table: `weights[i]` belongs to `ids[i]`."""

    ids: Ids
    weights: Floats


class Model(Mapping[str, Floats | Rows]):
    """A mapping from name to an array, or to a table's `Rows` by id, made by `get_model`."""

    def __init__(self, tensors: dict[str, Floats | Rows], version: int) -> None:
        self._tensors = tensors
        self.version = version
        """The lowest version that any part is from."""

    def __getitem__(self, name: str) -> Floats | Rows:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"Model(version={self.version}, tensors={list(self._tensors)})"


def join_rows(parts: Iterable[Rows], dim: int) -> Rows:
    """One sorted whole, with no copy but the result."""
    parts = list(parts)
    ids = np.concatenate([np.empty(0, np.int64), *(part.ids for part in parts)])
    order = np.argsort(ids)
    places = np.empty_like(order)
    places[order] = np.arange(len(ids))
    weights = np.empty((len(ids), dim), np.float32)
    for part in parts:
        weights[places[: len(part.ids)]] = part.weights
        places = places[len(part.ids) :]
    return Rows(ids[order], weights)


def assemble(chunks: _core.ModelReader) -> Model:
    dense: dict[str, Floats] = {}
    tables: dict[str, list[Rows]] = {}
    versions = set()
    for spec, version, ids, offset, values in chunks:
        versions.add(version)
        if spec.is_table:
            tables.setdefault(spec.name, []).append(Rows(ids, values.reshape(-1, spec.shape[0])))
            continue
        if spec.name not in dense:
            dense[spec.name] = np.empty(spec.shape, np.float32)
        dense[spec.name].reshape(-1)[offset : offset + len(values)] = values
    tensors: dict[str, Floats | Rows] = dict(dense)
    while tables:
        name, parts = tables.popitem()
        tensors[name] = join_rows(parts, parts[0].weights.shape[1])
    return Model(dict(sorted(tensors.items())), min(versions))
