"""A model's tensors at one saved version."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import torch
from torch import nn

from tensorkeep._errors import NotFoundError
from tensorkeep.torch._common.read_only import read_only
from tensorkeep.torch._loading.entries import Entries, Entry
from tensorkeep.torch._loading.saved import Saved, Source
from tensorkeep.torch._loading.table import RowReader, SavedTable
from tensorkeep.torch._tables.weight import TableWeight

_ATTEMPTS = 5
_SAMPLES = 2
_MOST_SAMPLE_FLOATS = 1024
# Enough to reach every shard's files.
_FIRST_IDS = np.arange(256)


class Snapshot:
    """Its dense tensors are in memory, and its tables are read as they are looked up.

    Each tensor takes its dtype, device and `requires_grad` from its counterpart in `like`.
    """

    def __init__(self, entries: Entries, saved: Saved, like: Mapping[Entry, torch.Tensor]) -> None:
        self.version = saved.version
        self.saved = saved
        self.rows = RowReader(saved)
        self.attributes: dict[object, Any] = {}
        """What modules have derived from these tensors."""
        names = entries.find_in(saved)
        tables = {entry: name for entry, name in names.items() if saved.specs[name].is_table}
        self.has_tables = bool(tables)
        # A first read opens files or declares the table, which no request should wait for.
        saved.rows([(n, _FIRST_IDS[: 1 if i else None]) for i, n in enumerate(tables.values())])
        # Inference tensors could not be used by a later call that records gradients.
        with torch.inference_mode(False):
            values = read_dense(saved, {e: names[e] for e in names if e not in tables}, like)
            for entry, name in tables.items():
                table = SavedTable(self.rows, name, entry)
                values[entry] = TableWeight.of(table, like[entry].dtype, _device_of(like[entry]))
            self.tensors = {e: _in_place_of(like[e], values.get(e), e.is_buffer) for e in entries}


def take_snapshot(
    entries: Entries,
    source: Source,
    like: Mapping[Entry, torch.Tensor],
    present: Snapshot | None = None,
) -> Snapshot:
    """The source's version, which may be `present`. It tries again if that is pruned meanwhile."""

    def attempt() -> Snapshot:
        saved = source.open()
        if present is not None and present.saved.is_same_as(saved):
            return present
        return Snapshot(entries, saved, like)

    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(NotFoundError):
            return attempt()
    return attempt()


def read_dense(
    saved: Saved, names: Mapping[Entry, str], like: Mapping[Entry, torch.Tensor]
) -> dict[Entry, torch.Tensor]:
    """Also gives `saved` its samples: of the tensors that training moves, the smallest."""
    stored = dict(zip(names, saved.dense(list(names.values())), strict=True))
    small = [entry for entry in names if math.prod(entry.shape) <= _MOST_SAMPLE_FLOATS]
    small.sort(key=lambda entry: (not like[entry].requires_grad, math.prod(entry.shape)))
    saved.samples = {names[entry]: stored[entry].copy() for entry in small[:_SAMPLES]}
    return {entry: entry.decode(values, like[entry].dtype) for entry, values in stored.items()}


def _device_of(tensor: torch.Tensor) -> torch.device:
    return torch.device("cpu") if tensor.is_meta else tensor.device


def _in_place_of(old: torch.Tensor, values: torch.Tensor | None, is_buffer: bool) -> torch.Tensor:
    if values is None:
        values = torch.empty(old.shape, device="cpu")
    values = values.to(_device_of(old), old.dtype)
    if is_buffer:
        return values
    # It keeps requires_grad, so that backward() gets as far as an error that gives the cause.
    parameter = nn.Parameter(values, values.is_floating_point())
    if parameter.requires_grad:
        parameter.register_hook(_refuse_gradient)  # type: ignore[no-untyped-call]
    return parameter.requires_grad_(old.requires_grad)


@torch.utils.hooks.unserializable_hook  # type: ignore[misc]
def _refuse_gradient(gradient: torch.Tensor) -> NoReturn:
    raise read_only("be trained")
