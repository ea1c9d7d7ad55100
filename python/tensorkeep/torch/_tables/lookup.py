"""`embedding` and `embedding_bag` on a table.

A lookup only asks for its rows. They are fetched when something first computes with them, in one
round trip with all others that have been asked for by then.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn import functional

from tensorkeep._arrays import as_integers
from tensorkeep._bags import Bags, Keys
from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep.torch._common.arrays import Floats, Ids, to_ids
from tensorkeep.torch._tables.gradient import RowGradient
from tensorkeep.torch._tables.proxy import Proxy
from tensorkeep.torch._tables.table import Table

Mask = npt.NDArray[np.bool_]
_TRACED = FakeTensor | FunctionalTensor


class PendingRows(Proxy):
    """A lookup's result."""

    _fetch: Callable[[], Floats] | None
    _rows: torch.Tensor

    def resolve(self) -> torch.Tensor:
        if self._fetch is not None:
            with self.own_inference_mode():
                rows = torch.from_numpy(self._fetch().reshape(self.shape))
                self._rows, self._fetch = rows.to(self.device, self.dtype), None
        return self._rows


@dataclass(slots=True)
class _Read:
    table: Table
    keys: Keys
    shape: tuple[int, ...]
    """The result's shape, without its last dimension."""
    is_padding: Mask | None = None
    """Which ids get no gradient."""

    def request(self) -> Callable[[], Floats]:
        table, is_padding = self.table, self.is_padding
        if table.held is not None:
            assert not isinstance(self.keys, Bags)
            rows = table.rows_of(self.keys)
            return lambda: rows
        fetch = table.request(self.keys)
        if is_padding is None or table.size is not None or table.has_padding_row:
            return fetch
        return lambda: np.where(is_padding[:, None], np.float32(0), fetch())


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: torch.Tensor, read: _Read, fetch: Callable[[], Floats], eager: bool
    ) -> torch.Tensor:
        _, dtype, device = ctx.form = weight.shape, weight.dtype, weight.device
        ctx.read = read
        rows = PendingRows.shaped((*read.shape, read.table.dim), dtype, device)
        rows._fetch = fetch
        return rows.resolve() if eager else rows

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        read: _Read = ctx.read
        if gradients[0].requires_grad and torch.is_grad_enabled():
            raise StateError(
                f"the table {read.table.name!r} has no second derivative: take it with respect to "
                "the rows that were looked up"
            )
        keys = read.keys
        values = torch.empty(
            math.prod(read.shape), read.table.dim, dtype=torch.float32, device="cpu"
        )
        (values if len(read.shape) == 1 else values.view(gradients[0].shape)).copy_(gradients[0])
        if isinstance(keys, Bags):
            # An empty bag's gradient reaches no row. It may be a NaN, as that of a length is at 0.
            values.numpy()[keys.sizes() == 0] = 0
        elif read.is_padding is not None:
            keys, values = keys[~read.is_padding], values[torch.from_numpy(~read.is_padding)]
        return RowGradient.with_form(ctx.form, read.table, (keys, values)), None, None, None


def _look_up(weight: torch.Tensor, read: _Read, eager: bool) -> torch.Tensor:
    rows: torch.Tensor = _Rows.apply(weight, read, read.request(), eager or read.table.is_local)
    return rows


def untraceable(what: str) -> StateError:
    return StateError(
        f"{what} is kept by Tensorkeep, and so cannot be traced or exported. Load the model's "
        "state_dict() into one that is not prepared or loaded, and use that"
    )


def _parse(table: Table, input: torch.Tensor, padding_idx: int | None) -> tuple[Ids, Mask | None]:
    """The flat ids, and which of them are padding, unless none is."""
    if torch._C._is_tracing() or isinstance(input, _TRACED):
        raise untraceable(f"the table {table.name!r}")
    ids = to_ids(input)
    table.use()
    if table.size is not None:
        if len(ids) > 0 and ids.view(np.uint64).max() >= table.size:
            raise IndexError(f"index out of range in the {table.size} rows of {table.name!r}")
        padding_idx = None if padding_idx is None else padding_idx % table.size
    if padding_idx is None or not (is_padding := ids == padding_idx).any():
        return ids, None
    return ids, is_padding


def embedding(
    table: Table, weight: torch.Tensor, input: torch.Tensor, padding_idx: int | None, *, eager: bool
) -> torch.Tensor:
    ids, is_padding = _parse(table, input, padding_idx)
    return _look_up(weight, _Read(table, ids, tuple(input.shape), is_padding), eager)


def embedding_bag(
    table: Table,
    weight: torch.Tensor,
    input: torch.Tensor,
    offsets: torch.Tensor | None,
    mode: Any,
    per_sample_weights: torch.Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
    *,
    eager: bool,
) -> torch.Tensor:
    """Sums and means are pooled before they reach torch, and stepped as whole bags."""
    ids, is_padding = _parse(table, input, padding_idx)
    if mode in ("sum", "mean") and per_sample_weights is None and table.held is None:
        bags = _bags(table, ids.reshape(input.shape), offsets, mode, include_last_offset)
        if is_padding is not None:
            is_real = ~is_padding[: len(bags.ids)]
            bags = Bags(bags.ids[is_real], np.append(0, is_real.cumsum())[bags.offsets], mode)
        return _look_up(weight, _Read(table, bags, bags.offsets.shape), eager)

    places = np.arange(len(ids))
    if is_padding is not None:
        ids = ids[~is_padding]
        places = np.where(is_padding, len(ids), (~is_padding).cumsum() - 1)
    rows = _look_up(weight, _Read(table, ids, ids.shape), eager=True)
    return functional.embedding_bag(
        torch.from_numpy(places).to(rows.device).view(input.shape),
        rows if is_padding is None else functional.pad(rows, (0, 0, 0, 1)),
        None if offsets is None else offsets.to(rows.device, torch.int64),
        mode=mode,
        per_sample_weights=None if per_sample_weights is None else per_sample_weights.to(rows),
        include_last_offset=include_last_offset,
        padding_idx=None if is_padding is None else len(ids),
    )


def _bags(
    table: Table, ids: Ids, offsets: torch.Tensor | None, mode: Any, include_last_offset: bool
) -> Bags:
    starts = None if offsets is None else as_integers(offsets.cpu(), "the offsets of bags").copy()
    if include_last_offset and starts is not None and starts.ndim == ids.ndim == 1:
        if len(starts) == 0 or not 0 <= starts[-1] <= len(ids):
            raise InvalidArgumentError(
                "with include_last_offset, the offsets must end where the last bag does, "
                f"within the {len(ids)} ids for {table.name!r}"
            )
        ids, starts = ids[: starts[-1]], starts[:-1]
    return Bags(ids, starts, mode)
