"""Reads rows for the modules, at the version that the model is at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from tensorkeep._bags import Bags, Keys, ids_of, native_keys, shape_of_rows
from tensorkeep._client import Client
from tensorkeep._errors import Error, NotFoundError
from tensorkeep._tensors import EmbeddingTable, StartedPull, pool_rows, pull_rows
from tensorkeep.torch._common.arrays import NO_IDS, Floats

Lookup = tuple[EmbeddingTable, Keys]
"""Its ids are flat."""


def _join(parts: Sequence[Keys]) -> Keys:
    """The parts are all ids, or all bags of one mode."""
    if len(parts) == 1:
        return parts[0]
    ids = np.concatenate([ids_of(part) for part in parts])
    if not isinstance(parts[0], Bags):
        return ids
    sizes = np.concatenate([part.sizes() for part in parts if isinstance(part, Bags)])
    return Bags(ids, sizes.cumsum() - sizes, parts[0].mode)


def _are_same(one: Keys, other: Keys) -> bool:
    if isinstance(one, Bags) and isinstance(other, Bags):
        same_cuts = one.mode == other.mode and _are_same(one.offsets, other.offsets)
        return same_cuts and _are_same(one.ids, other.ids)
    return (
        isinstance(one, np.ndarray)
        and isinstance(other, np.ndarray)
        and one.tobytes() == other.tobytes()
    )


class Prefetch:
    """Rows that are on their way. Nothing may change the lookups' ids meanwhile."""

    def __init__(self, client: Client, lookups: Sequence[Lookup], version: int | None) -> None:
        self.version = version
        self._fetched: dict[EmbeddingTable, list[tuple[Keys, Floats]]] = defaultdict(list)
        self._claimed: set[tuple[EmbeddingTable, int]] = set()
        reads = []
        for table, keys in lookups:
            rows = np.empty(shape_of_rows(keys, table.dim), np.float32)
            reads.append((table._native, *native_keys(keys), rows))
            self._fetched[table].append((keys, rows))
        self._pull: StartedPull | None = StartedPull(client._native, reads, [], version)

    def find(self, table: EmbeddingTable, keys: Keys) -> Floats | None:
        """The lookup's rows, or None unless all of them were prefetched."""
        fetched = self._fetched[table]
        for place, (known, rows) in enumerate(fetched):
            if _are_same(known, keys):
                self._wait()
                self._claimed.add((table, place))
                return rows.copy()  # The script may change them, and look them up again.
        plain = [(known, rows) for known, rows in fetched if isinstance(known, np.ndarray)]
        ids, known = ids_of(keys), np.concatenate([NO_IDS, *(known for known, _ in plain)])
        if len(known) == 0:
            return None
        order = np.argsort(known, kind="stable")
        places = order[np.searchsorted(known, ids, sorter=order).clip(max=len(known) - 1)]
        if not np.array_equal(known[places], ids):
            return None
        self._wait()
        rows = plain[0][1] if len(plain) == 1 else np.concatenate([rows for _, rows in plain])
        if isinstance(keys, Bags):
            return pool_rows(table, Bags(places, keys.offsets, keys.mode), rows)
        taken: Floats = rows.take(places, axis=0)
        return taken

    def unclaimed_tables(self) -> set[EmbeddingTable]:
        """Those for which no lookup has come with just the ids that were fetched."""
        places = ((table, at) for table, got in self._fetched.items() for at in range(len(got)))
        return {table for table, at in places if (table, at) not in self._claimed}

    def _wait(self) -> None:
        if self._pull is not None:
            self._pull.wait()
            self._pull = None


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
        self.lookups: list[Lookup] | None = None
        """If it is set to a list, that gets every lookup that is read."""
        self._exact = exact
        self._may_move_on = may_move_on
        self.expect(prefetch)

    def expect(self, prefetch: Prefetch | None) -> None:
        """Has lookups take their rows from there, where it has them."""
        self._prefetch = prefetch if prefetch and prefetch.version == self.version else None

    def read(self, lookups: Sequence[Lookup]) -> list[Floats]:
        """Each lookup's rows, in one round trip at most."""
        if self.lookups is not None:
            self.lookups += lookups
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
        if len(set(kinds)) == len(kinds):
            return pull_rows(lookups, self.version, exact=self._exact)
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
