"""Reads rows for the modules, at the version that the model is at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from tensorkeep._bags import Bags, Keys, ids_of, shape_of_rows
from tensorkeep._client import Client
from tensorkeep._errors import Error, NotFoundError
from tensorkeep._tensors import EmbeddingTable, pool_rows, pull_rows
from tensorkeep.torch._common.arrays import Floats, Ids

Lookup = tuple[EmbeddingTable, Keys]
"""Its ids are flat."""


def _by_table(lookups: Sequence[Lookup]) -> dict[EmbeddingTable, Ids]:
    parts: dict[EmbeddingTable, list[Ids]] = defaultdict(list)
    for table, keys in lookups:
        parts[table].append(ids_of(keys))
    return {table: ids[0] if len(ids) == 1 else np.concatenate(ids) for table, ids in parts.items()}


def _join(parts: Sequence[Keys]) -> Keys:
    """The parts are all ids, or all bags of one mode."""
    if len(parts) == 1:
        return parts[0]
    ids = np.concatenate([ids_of(part) for part in parts])
    if not isinstance(parts[0], Bags):
        return ids
    sizes = np.concatenate([part.sizes() for part in parts if isinstance(part, Bags)])
    return Bags(ids, sizes.cumsum() - sizes, parts[0].mode)


class Prefetch:
    """Rows that are on their way."""

    def __init__(self, client: Client, lookups: Sequence[Lookup], version: int | None) -> None:
        self.version = version
        self._ids = {table: np.unique(ids) for table, ids in _by_table(lookups).items()}
        self._future = client.pull_async(self._ids, version=version)

    def find(self, table: EmbeddingTable, keys: Keys) -> Floats | None:
        """The lookup's rows, or None unless all of them were prefetched."""
        ids, known = ids_of(keys), self._ids.get(table)
        if known is None or len(known) == 0:
            return None
        places = np.searchsorted(known, ids).clip(max=len(known) - 1)
        if not np.array_equal(known[places], ids):
            return None
        rows = self._future.result()[table]
        if isinstance(keys, Bags):
            return pool_rows(table, Bags(places, keys.offsets, keys.mode), rows)
        return rows.take(places, axis=0)


class View:
    """The rows at `version`, or the latest for None.

    If the version has gone and `may_move_on` agrees, it reads the latest from then on. `exact`
    rows are not rounded to the client's transfer precision.
    """

    def __init__(
        self,
        version: int | None,
        may_move_on: Callable[[Error], bool] = lambda _: False,
        prefetch: Prefetch | None = None,
        *,
        exact: bool = False,
    ) -> None:
        self.version = version
        self.moved_on = False
        self._exact = exact
        self._may_move_on = may_move_on
        self._prefetch = prefetch if prefetch and prefetch.version == version else None

    def read(self, lookups: Sequence[Lookup]) -> list[Floats]:
        """Each lookup's rows, in one round trip at most."""
        try:
            return self._read(lookups)
        except NotFoundError as error:
            if self.version is None or not self._may_move_on(error):
                raise
        self.version, self._prefetch, self.moved_on = None, None, True
        return self._read(lookups)

    def _read(self, lookups: Sequence[Lookup]) -> list[Floats]:
        found = [self._prefetch.find(*lookup) if self._prefetch else None for lookup in lookups]
        missing = [lookup for lookup, rows in zip(lookups, found, strict=True) if rows is None]
        pulled = iter(self._pull(missing) if missing else ())
        return [next(pulled) if rows is None else rows for rows in found]

    def _pull(self, lookups: Sequence[Lookup]) -> list[Floats]:
        """Lookups of one kind make one read, so that an id that they share travels once."""
        kinds = [(table, keys.mode if isinstance(keys, Bags) else None) for table, keys in lookups]
        parts = defaultdict(list)
        for kind, (_, keys) in zip(kinds, lookups, strict=True):
            parts[kind].append(keys)
        joined = [(table, _join(keys)) for (table, _), keys in parts.items()]
        left = dict(zip(parts, pull_rows(joined, self.version, exact=self._exact), strict=True))
        rows = []
        for kind, (table, keys) in zip(kinds, lookups, strict=True):
            count, _ = shape_of_rows(keys, table.dim)
            rows.append(left[kind][:count])
            left[kind] = left[kind][count:]
        return rows
