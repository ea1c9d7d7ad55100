"""One table as a worker has it: on the shards, and at times as a whole copy too."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np
import torch

from tensorkeep._arrays import Precision
from tensorkeep._bags import Keys
from tensorkeep._errors import StateError
from tensorkeep._initializers import Initializer, Normal
from tensorkeep._model import Rows, join_rows
from tensorkeep._retention import Retention
from tensorkeep._tensors import EmbeddingTable, pull_rows
from tensorkeep.torch._common.arrays import NO_IDS, Floats, Ids, to_floats
from tensorkeep.torch._common.update import Update

MOST_WHOLE_BYTES = 1 << 30
"""Of a table that a worker is to hold, unless the script has made it there itself."""
_CHUNK_FLOATS = 4 << 20

Writes = Callable[[], Iterable[Update]]


class Holder(Protocol):
    """The job, as a table needs it."""

    @property
    def version(self) -> int | None:
        """The version that is read, or None for the latest."""

    def use(self) -> None:
        """Comes before each read. Afterwards the table is declared."""

    def request(self, table: EmbeddingTable, keys: Keys) -> Callable[[], Floats]:
        """The first result that is asked for fetches all that have been requested."""

    def keep(self) -> int:
        """Has the job keep the version that is read, and returns it."""

    def overwrite(self, writes: Writes) -> None:
        """Has one worker make these pushes, now."""


@dataclass(eq=False)
class Table:
    name: str
    size: int | None
    """None if any int64 is an id."""
    dim: int
    initializer: Initializer | None = field(default_factory=Normal)
    """None while it is unknown."""
    storage: Precision = "float32"
    retention: Retention = field(default_factory=Retention)
    zero_rows: frozenset[int] = frozenset()
    """The rows that start as zeros, whatever the initializer."""
    held: torch.Tensor | None = None
    """All rows: the script's initial values, and later a copy that it has asked for."""
    holder: Holder | None = None
    stored: EmbeddingTable | None = None
    fixed_version: int | None = None
    """The version that a snapshot reads. A snapshot cannot be changed."""
    has_padding_row: bool = False
    """Without a size, padding reads as zeros until its row has been given other values."""
    is_read_only: ClassVar[bool] = False
    is_local: bool = False
    """Its rows take no round trip, so a lookup gains nothing by waiting for others."""

    def __post_init__(self) -> None:
        self.fits = self.held is not None or (
            self.size is not None and 4 * self.size * self.dim <= MOST_WHOLE_BYTES
        )
        self._unchanged: torch.Tensor | None = None
        self._was_asked_for = False

    def declared(self) -> EmbeddingTable:
        if self.holder is not None:
            self.holder.use()
        if self.stored is None:
            raise StateError(
                f"the table {self.name!r} is not declared: pass its model to tk.torch.prepare, or "
                "call job.optimizer(model, ...) first"
            )
        return self.stored

    def use(self) -> None:
        """Comes before each read."""
        self.declared()

    def request(self, keys: Keys) -> Callable[[], Floats]:
        stored = self.declared()
        if self.fixed_version is not None:
            return lambda: pull_rows([(stored, keys)], self.fixed_version, exact=True)[0]
        assert self.holder is not None
        return self.holder.request(stored, keys)

    def refusal(self, what: str) -> StateError:
        why = "has no number of rows" if self.size is None else "is too large for a worker"
        return StateError(
            f"{what} needs all of the table {self.name!r}, which {why}. Work on the rows that you "
            "look up, choose first values with initializer= or with nn.init.normal_ or uniform_ "
            "before the first use, or read it all with `tensorkeep checkpoint export`"
        )

    def whole(self, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        """All rows as one tensor. What the script writes to it becomes an edit."""
        if self.held is None:
            if not self.fits:
                raise self.refusal("this operation")
            with torch.inference_mode(False):
                self._unchanged = self._pull_all().to(device, dtype)
                self.held = self._unchanged.clone()
        self._was_asked_for = True
        return self.held

    def convert(self, dtype: torch.dtype, device: torch.device) -> None:
        self.held, self._unchanged = (
            None if rows is None else rows.to(device, dtype)
            for rows in (self.held, self._unchanged)
        )

    def refresh(self) -> None:
        """Follows a change of version. A copy stays only while the script has a view of it."""
        if self.held is None or not self._was_asked_for or not _has_views(self.held):
            self.held = self._unchanged = None
        else:
            self._unchanged = self._pull_all().to(self.held)
            self.held.copy_(self._unchanged)

    def edited_ids(self) -> Ids:
        if self.held is None or self._unchanged is None:
            return NO_IDS
        return (self.held != self._unchanged).any(1).nonzero()[:, 0].cpu().numpy()

    def rows_of(self, ids: Ids) -> Floats:
        assert self.held is not None
        return to_floats(self.held[torch.from_numpy(ids)])

    def initial_writes(self) -> Iterator[Update]:
        """Gives the shards the rows that they lack, so a continued job keeps those that it has."""
        assert self.stored is not None
        if self.held is not None:
            ids = np.arange(self.stored.count_rows(), len(self.held))
            yield from self.assignments(ids, self.rows_of)
        elif self.zero_rows:
            zeros = np.zeros((len(self.zero_rows), self.dim), np.float32)
            yield Update(assign={self.stored: (sorted(self.zero_rows), zeros)})

    def assignments(self, ids: Ids, rows_of: Callable[[Ids], Floats]) -> Iterator[Update]:
        for chunk in self.chunks(ids):
            yield Update(assign={self.stored: (chunk, rows_of(chunk))})

    def chunks(self, ids: Ids) -> Iterator[Ids]:
        size = max(1, _CHUNK_FLOATS // self.dim)
        return (ids[start : start + size] for start in range(0, len(ids), size))

    def snapshot(self) -> Table:
        """The table as it is now, in a version that the job keeps."""
        if self.fixed_version is not None:
            return self
        copied = copy.copy(self)
        if self.holder is not None:
            self.declared()
            copied.stored, copied.holder = self.stored, None
            copied.fixed_version = self.holder.keep()
        return copied

    def written_rows(self) -> Rows:
        stored = self.declared()
        version = self.holder.version if self.holder else self.fixed_version
        return join_rows(stored.scan(version), self.dim)

    def restore(self, snapshot: Table) -> None:
        """Loads a table's saved rows. Optimizer state stays, as under `load_state_dict`."""
        if snapshot is self:
            return
        stored, source = self.declared(), snapshot.snapshot()
        if source.declared().name != stored.name:
            raise self.refusal(f"a copy from {snapshot.name!r}")

        def writes() -> Iterator[Update]:
            for version in (None, source.fixed_version):
                for ids, _ in stored.scan(version):
                    yield from self.assignments(ids, lambda chunk: source.request(chunk)())

        self.overwrite(writes)

    def overwrite(self, writes: Writes) -> None:
        self.declared()
        if self.holder is None:
            raise StateError(
                f"a copy of the table {self.name!r} is a version that the job keeps, and cannot be "
                "changed. Only a table with a size that fits in a worker is copied into its memory"
            )
        self.holder.overwrite(writes)

    def _pull_all(self) -> torch.Tensor:
        assert self.size is not None
        return torch.from_numpy(self.request(np.arange(self.size))())


def _has_views(tensor: torch.Tensor) -> bool:
    def uses(x: torch.Tensor) -> int:
        return int(torch._C._storage_Use_Count(x.untyped_storage()._cdata))

    return uses(tensor) > uses(torch.empty(1))
