"""Reads rows for the modules, at the version that the model is at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from tensorkeep._client import Client
from tensorkeep._errors import Error, NotFoundError
from tensorkeep._tensors import EmbeddingTable
from tensorkeep.torch._arrays import Floats, Ids

Lookup = tuple[EmbeddingTable, Ids]


def _by_table(lookups: Sequence[Lookup]) -> dict[EmbeddingTable, Ids]:
    parts: dict[EmbeddingTable, list[Ids]] = defaultdict(list)
    for table, ids in lookups:
        parts[table].append(ids)
    return {table: ids[0] if len(ids) == 1 else np.concatenate(ids) for table, ids in parts.items()}


class Prefetch:
    """Rows that are on their way."""

    def __init__(self, client: Client, lookups: Sequence[Lookup], version: int | None) -> None:
        self.version = version
        self._ids = {table: np.unique(ids) for table, ids in _by_table(lookups).items()}
        self._future = client.pull_async(self._ids, version=version)

    def find(self, table: EmbeddingTable, ids: Ids) -> Floats | None:
        """None unless it has them all."""
        known = self._ids.get(table)
        if known is None or len(known) == 0:
            return None
        places = np.searchsorted(known, ids).clip(max=len(known) - 1)
        if not np.array_equal(known[places], ids):
            return None
        return self._future.result()[table].take(places, axis=0)


class View:
    """The rows at `version`, or the latest for None.

    If the version has gone and `may_move_on` agrees, it reads the latest from then on.
    """

    def __init__(
        self,
        client: Client,
        version: int | None,
        may_move_on: Callable[[Error], bool] = lambda _: False,
        prefetch: Prefetch | None = None,
    ) -> None:
        self.version = version
        self.moved_on = False
        self._client = client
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
        pulled = self._client.pull(_by_table(lookups), version=self.version)
        used: dict[EmbeddingTable, int] = defaultdict(int)
        rows = []
        for table, ids in lookups:
            rows.append(pulled[table][used[table] : used[table] + len(ids)])
            used[table] += len(ids)
        return rows
