"""The tables of one saved version, as `TableWeight` and the lookups need them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from tensorkeep._bags import Bags, Keys, ids_of
from tensorkeep._errors import StateError
from tensorkeep._model import Rows, join_rows
from tensorkeep._tensors import EmbeddingTable
from tensorkeep.torch._common.arrays import Floats
from tensorkeep.torch._common.read_only import read_only
from tensorkeep.torch._loading.entries import Entry
from tensorkeep.torch._loading.saved import Saved
from tensorkeep.torch._model.marks import marked_sizes, padding_mark_name
from tensorkeep.torch._tables.table import Table, Writes


class _Request:
    def __init__(self, reader: RowReader, table: str, keys: Keys) -> None:
        self.reader, self.table, self.keys = reader, table, keys
        self.rows: Floats | None = None

    def __call__(self) -> Floats:
        if self.rows is None:
            self.reader.fetch(self)
        assert self.rows is not None
        return _pool(self.keys, self.rows) if isinstance(self.keys, Bags) else self.rows


def _pool(bags: Bags, rows: Floats) -> Floats:
    """By torch, so that every source gives the bits of the plain module."""
    places, offsets = torch.arange(len(rows), device="cpu"), torch.from_numpy(bags.offsets)
    return functional.embedding_bag(places, torch.from_numpy(rows), offsets, mode=bags.mode).numpy()


class _Waiting(threading.local):
    def __init__(self) -> None:
        self.requests: list[weakref.ref[_Request]] = []


class RowReader:
    """Fetches all the lookups that a thread has asked for in one round trip."""

    def __init__(self, saved: Saved) -> None:
        self.saved = saved
        self._waiting = _Waiting()

    def request(self, table: str, keys: Keys) -> _Request:
        request = _Request(self, table, keys)
        self._waiting.requests.append(weakref.ref(request))
        return request

    def fetch(self, *needed: _Request) -> None:
        """Fetches this thread's requests, and `needed`, which another thread may have made."""
        asked, self._waiting.requests = self._waiting.requests, []
        every = dict.fromkeys([*needed, *(ref() for ref in asked)])
        if requests := [request for request in every if request and request.rows is None]:
            fetched = self.saved.rows([(each.table, ids_of(each.keys)) for each in requests])
            for request, rows in zip(requests, fetched, strict=True):
                request.rows = rows


class SavedTable(Table):
    is_read_only = True

    def __init__(self, reader: RowReader, name: str, entry: Entry) -> None:
        saved = reader.saved
        super().__init__(
            name,
            entry.size,
            saved.specs[name].shape[0],
            fixed_version=saved.version,
            has_padding_row=saved.has(padding_mark_name(name)),
            is_local=saved.is_local,
        )
        self._reader = reader
        self._unwritten_padding = None
        # Trained without a size, the table read its padding as zeros, and never wrote that row.
        if self.size is not None and entry.padding_idx is not None and not self.has_padding_row:
            is_sized = marked_sizes(name, saved.specs) or saved.count_rows(name) == self.size
            self._unwritten_padding = None if is_sized else entry.padding_idx

    def use(self) -> None:
        """It is always ready."""

    def declared(self) -> EmbeddingTable:
        raise StateError(
            f"the table {self.name!r} of a loaded model belongs to no client. Call its module for "
            "rows, or use tk.open_checkpoint or tk.connect"
        )

    def request(self, keys: Keys) -> Callable[[], Floats]:
        fetch, padding = self._reader.request(self.name, keys), self._unwritten_padding
        if padding is None or isinstance(keys, Bags):  # Padding is in no bag.
            return fetch
        return lambda: np.where((keys == padding)[:, None], np.float32(0), fetch())

    def whole(self, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        if not self.fits:
            raise self.refusal("this operation")
        with torch.inference_mode(False):
            rows = self.all_rows() if self.held is None else self.held
            self.held = rows = rows.to(device, dtype)
        return rows

    def all_rows(self) -> torch.Tensor:
        assert self.size is not None
        rows = np.zeros((self.size, self.dim), np.float32)
        for chunk in self.chunks(np.arange(self.size)):
            ids = (
                chunk
                if self._unwritten_padding is None
                else chunk[chunk != self._unwritten_padding]
            )
            (rows[ids],) = self._reader.saved.rows([(self.name, ids)])
        return torch.from_numpy(rows)

    def written_rows(self) -> Rows:
        return join_rows(self._reader.saved.scan(self.name), self.dim)

    def overwrite(self, writes: Writes) -> None:
        raise read_only(f"have its table {self.name!r} changed")
