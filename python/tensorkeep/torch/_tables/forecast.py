"""Guesses which rows a batch will need, from where earlier batches had their ids.

A guess only starts a fetch early. A lookup takes those rows if it has the very same ids.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
import torch

from tensorkeep._bags import Bags, Keys
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._tensors import EmbeddingTable
from tensorkeep.torch._common.arrays import Ids
from tensorkeep.torch._tables.rows import Lookup, Prefetch

_Path = tuple[Hashable, ...]
"""The keys that lead from a batch to one of its tensors."""


@dataclass(frozen=True)
class _Place:
    """A tensor of a batch, or one of its columns."""

    path: _Path
    column: int | None = None

    def values(self, batch: Any) -> Ids:
        array = functools.reduce(operator.getitem, self.path, batch).numpy()
        part: npt.NDArray[Any] = array if self.column is None else array[:, self.column]
        return part.astype(np.int64, order="C")


@dataclass(frozen=True)
class _Source:
    """Where one lookup's keys come from."""

    table: EmbeddingTable
    ids: _Place
    mode: Literal["sum", "mean"] | None = None
    offsets: _Place | None = None
    """Without them, each row of the ids is a bag."""

    def keys(self, batch: Any) -> Keys:
        ids = self.ids.values(batch)
        if self.mode is None:
            return ids.reshape(-1)
        return Bags(ids, self.offsets.values(batch) if self.offsets else None, self.mode)


def _may_hold_ids(part: Any) -> bool:
    plain = type(part) is torch.Tensor and part.layout is torch.strided and not part.is_nested
    return plain and part.is_cpu and part.dtype in (torch.int64, torch.int32)


def _places(part: Any, path: _Path = ()) -> Iterator[_Place]:
    if isinstance(part, Mapping | list | tuple):
        for key, item in part.items() if isinstance(part, Mapping) else enumerate(part):
            yield from _places(item, (*path, key))
    elif _may_hold_ids(part):
        yield _Place(path)
        yield from (_Place(path, at) for at in range(part.shape[1] if part.dim() > 1 else 0))


class Forecast:
    """Studies a loop's 1st, 2nd, 4th, 8th... batch, so that a script it cannot read pays little."""

    def __init__(self) -> None:
        self._sources: list[_Source] = []
        self._batches = 0

    def lookups(self, batch: Any) -> list[Lookup]:
        try:
            return [(source.table, source.keys(batch)) for source in self._sources]
        except (LookupError, TypeError, AttributeError, RuntimeError, InvalidArgumentError):
            return []  # This batch is built differently.

    def review(self, batch: Any, lookups: Sequence[Lookup], guess: Prefetch | None) -> None:
        """Takes note of a batch's real lookups, and of what had been fetched for it."""
        self._batches += 1
        if self._batches.bit_count() > 1:
            wasted = guess.unclaimed_tables() if guess else set()
            self._sources = [source for source in self._sources if source.table not in wasted]
            return
        places = {place.values(batch).tobytes(): place for place in _places(batch) if lookups}
        self._sources = []
        for table, keys in lookups:
            if not isinstance(keys, Bags):
                if ids := places.get(keys.tobytes()):
                    self._sources.append(_Source(table, ids))
            elif ids := places.get(keys.ids.tobytes()):
                offsets = places.get(keys.offsets.tobytes())
                if ids.values(batch).ndim == (2 if offsets is None else 1):
                    self._sources.append(_Source(table, ids, keys.mode, offsets))
