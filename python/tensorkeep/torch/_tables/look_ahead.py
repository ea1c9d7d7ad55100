"""Tells the shards the next batch's rows, so that they read the cold ones during this batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from tensorkeep._bags import ids_of
from tensorkeep._client import Client
from tensorkeep.torch._tables.rows import Lookup

T = TypeVar("T")

_PAUSE_IN_BATCHES = 64


def _announce(client: Client, lookups: Sequence[Lookup]) -> bool:
    """Returns whether any of their shards has rows on disk."""
    return client._native.look_ahead([(table._native, ids_of(keys)) for table, keys in lookups])


class LookAhead(Iterator[T]):
    """Gives what `batches` does. While any shard has rows on disk, it loads them one early."""

    def __init__(
        self, client: Client, batches: Iterator[T], lookups_in: Callable[[T], Sequence[Lookup]]
    ) -> None:
        self._client = client
        self._batches = batches
        self._lookups_in = lookups_in
        self._early: Future[T] | None = None
        self._has_cold_rows = False
        self._pause = 0

    def __next__(self) -> T:
        early, self._early = self._early, None
        return early.result() if early else next(self._batches)

    def before(self, batch: T) -> None:
        """Call it before the work on the batch that was taken last."""
        self._pause -= 1
        if self._has_cold_rows:
            self._early = Future()
            try:
                batch = next(self._batches)
            except Exception as error:  # It waits for its turn, as does the end.
                self._early.set_exception(error)
                return
            self._early.set_result(batch)
        elif self._pause > 0:
            return
        try:
            lookups = self._lookups_in(batch)
        except Exception:  # The batch's own turn raises it again.
            return
        if lookups:
            self._has_cold_rows = _announce(self._client, lookups)
            self._pause = _PAUSE_IN_BATCHES
