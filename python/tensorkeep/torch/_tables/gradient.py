"""A table's gradient: a tensor of the table's shape that holds only the rows that were read."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tensorkeep._bags import Bags, Keys, ids_of
from tensorkeep._errors import InvalidArgumentError
from tensorkeep.torch._common.arrays import Ids
from tensorkeep.torch._tables.proxy import Operator, Proxy, on_values, writes_to_first
from tensorkeep.torch._tables.table import Table

aten = torch.ops.aten
NO_SCALING = "a GradScaler's scale is each worker's own: use bfloat16"
Part = tuple[Keys, torch.Tensor]
"""A row for each id or bag, on the CPU. It is shared, and so never changed."""
Form = tuple[torch.Size, torch.dtype, torch.device]

_ALIASES = (aten.detach.default, aten.alias.default)
# Reductions to which the other rows add nothing if they are zeros, and those that see them once.
_SUMS = (aten.sum.default, aten.linalg_vector_norm.default, aten.count_nonzero.default)
_EXTREMES = (aten.max.default, aten.min.default, aten.any.default, aten.all.default)


@dataclass(slots=True)
class _Contents:
    """What a gradient shares with its aliases."""

    parts: tuple[Part, ...] = ()
    rest: torch.Tensor | None = None
    """The value of every row that is in no part, unless that is zero."""
    whole: torch.Tensor | None = None
    """The dense gradient, once an operation has needed it. It replaces the parts and `rest`."""


class RowGradient(Proxy):
    table: Table
    _contents: _Contents

    @classmethod
    def of(cls, like: torch.Tensor, table: Table, *parts: Part) -> RowGradient:
        """The sum of the parts, with the shape, dtype and device of `like`."""
        return cls.with_form((like.shape, like.dtype, like.device), table, *parts)

    @classmethod
    def with_form(cls, form: Form, table: Table, *parts: Part) -> RowGradient:
        made = cls.shaped(*form)
        made.table, made._contents = table, _Contents(parts)
        return made

    def sparse_parts(self) -> Sequence[Part] | None:
        """None if more than some rows differ from zero."""
        contents = self._contents
        return contents.parts if contents.whole is None and contents.rest is None else None

    def coalesced(self) -> tuple[Ids, torch.Tensor]:
        """The parts as one, with ascending ids."""
        parts = self._contents.parts
        every_id = np.concatenate([np.empty(0, np.int64), *(ids_of(keys) for keys, _ in parts)])
        if len(parts) == 1 and isinstance(parts[0][0], np.ndarray) and _ascend(every_id):
            return every_id, parts[0][1]
        ids, places = np.unique(every_id, return_inverse=True)
        sums = torch.zeros(len(ids), self.shape[1])
        if parts:
            rows = torch.cat([_row_for_each_id(*part) for part in parts])
            sums.index_add_(0, torch.from_numpy(places), rows)
        self._contents.parts = ((ids, sums),)
        return ids, sums

    def resolve(self) -> torch.Tensor:
        contents = self._contents
        if contents.whole is None:
            if not self.table.fits:
                raise self.table.refusal("this operation on its gradient")
            contents.whole = self._rows_at(np.arange(self.shape[0]))[:-1].to(
                self.device, self.dtype
            )
        return contents.whole

    def __repr__(self) -> str:  # type: ignore[override]
        if self.table.fits:
            return super().__repr__()
        return f"RowGradient({self.table.name!r}, {len(self.coalesced()[0])} rows)"

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        first, kwargs = args[0], kwargs or {}
        if func in _ALIASES:
            return first._with(first._contents)
        if func is aten._amp_foreach_non_finite_check_and_unscale_.default:
            raise InvalidArgumentError(NO_SCALING)
        if isinstance(first, RowGradient) and first._contents.whole is None:
            result = first._on_rows(func, args, kwargs)
            if result is not None:
                return result
        return on_values(func, args, kwargs)

    def _on_rows(self, func: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Runs an operator on the stored rows alone. None if it needs the whole gradient."""
        other = args[1] if len(args) > 1 else None
        if func is aten.clone.default:
            return self._with(dataclasses.replace(self._contents))
        if func is aten._to_copy.default and not self.table.fits:  # As by `module.to`.
            dtype, device = kwargs.get("dtype") or self.dtype, kwargs.get("device") or self.device
            moved = self.of(self.shaped(self.shape, dtype, device), self.table)
            moved._contents = dataclasses.replace(self._contents)
            return moved if dtype.is_floating_point else None
        if func is aten.zero_.default:
            return self._result(func, _Contents())
        if func in (aten.zeros_like.default, aten.new_empty_strided.default):
            return self._with(_Contents()) if kwargs.get("dtype") in (None, self.dtype) else None
        if isinstance(other, RowGradient) and self._is_like(other):
            if func is aten.copy_.default and other.dtype == self.dtype:
                return self._result(func, dataclasses.replace(other._contents))
            ours, theirs = self.sparse_parts(), other.sparse_parts()
            adds = func in (aten.add.Tensor, aten.add_.Tensor) and kwargs.get("alpha", 1) == 1
            if adds and ours is not None and theirs is not None and self.dtype == other.dtype:
                return self._result(func, _Contents((*ours, *theirs)))
        if torch.Tag.pointwise in func.tags and "out" not in kwargs:
            return self._pointwise(func, args, kwargs)
        if func in _EXTREMES or (func in _SUMS and self._sums_all(args[1:], kwargs)):
            ids, _ = self.coalesced()
            rows = self._rows_at(ids)[: self.table.size]
            return func(rows.to(self.device, self.dtype), *args[1:], **kwargs)
        return None

    def _sums_all(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        order, dims = (*args, *(2, None)[len(args) :])[:2]
        return self._contents.rest is None and dims is None and (order is None or order > 0)

    def _pointwise(self, func: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Runs an operator on the rows that any operand has, and on one more for the rest."""
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        gradients = [x for x in tensors if isinstance(x, RowGradient) and self._is_like(x)]
        for_each_row = [x for x in tensors if x.dim() < 2 and x.numel() in (1, self.shape[1])]
        if len(gradients) + len(for_each_row) < len(tensors):
            return None
        ids = np.unique(np.concatenate([gradient.coalesced()[0] for gradient in gradients]))

        def compact(x: torch.Tensor) -> torch.Tensor:
            is_ours = isinstance(x, RowGradient) and self._is_like(x)
            return x._rows_at(ids).to(x.dtype) if is_ours else x.cpu()  # type: ignore[attr-defined]

        args, kwargs = tree_map_only(torch.Tensor, compact, (args, kwargs))
        rows = func(*args, **kwargs)
        if not isinstance(rows, torch.Tensor) or not _fits_float32(rows):
            return None
        floats = rows.float()
        contents = _Contents(((ids, floats[:-1]),), floats[-1] if floats[-1].any() else None)
        return self._result(func, contents, rows.dtype)

    def _rows_at(self, ids: Ids) -> torch.Tensor:
        """The rows of ascending ids that include the gradient's own, then the rest's row."""
        own_ids, values = self.coalesced()
        rows = torch.zeros(len(ids) + 1, self.shape[1])
        if self._contents.rest is not None:
            rows[:] = self._contents.rest
        rows[torch.from_numpy(np.searchsorted(ids, own_ids))] = values
        return rows

    def _is_like(self, other: RowGradient) -> bool:
        return other.table is self.table and other._contents.whole is None

    def _result(
        self, func: Operator, contents: _Contents, dtype: torch.dtype | None = None
    ) -> RowGradient:
        if not writes_to_first(func):
            return self._with(contents, dtype)
        self._contents.parts, self._contents.rest = contents.parts, contents.rest
        return self

    def _with(self, contents: _Contents, dtype: torch.dtype | None = None) -> RowGradient:
        with self.own_inference_mode():
            made = self.shaped(self.shape, dtype or self.dtype, self.device)
        made.table, made._contents = self.table, contents
        return made


def parts_of(gradient: torch.Tensor) -> Sequence[Part]:
    """The ids and rows of whatever a script has left in a table's `grad`."""
    if isinstance(gradient, RowGradient) and (parts := gradient.sparse_parts()) is not None:
        return parts
    values = gradient.resolve() if isinstance(gradient, Proxy) else gradient
    values = values.detach().to_dense().to("cpu", torch.float32)
    ids = (values != 0).any(1).nonzero()[:, 0]
    return [(ids.contiguous().numpy(), values[ids])]


def _ascend(ids: Ids) -> bool:
    return bool((ids[1:] > ids[:-1]).all())


def _fits_float32(values: torch.Tensor) -> bool:
    return values.dtype in (torch.float32, torch.float16, torch.bfloat16, torch.bool)


def _row_for_each_id(keys: Keys, values: torch.Tensor) -> torch.Tensor:
    if not isinstance(keys, Bags):
        return values
    sizes = torch.from_numpy(keys.sizes())
    if keys.mode == "mean":
        values = values / sizes[:, None]
    return values.repeat_interleave(sizes, dim=0)
