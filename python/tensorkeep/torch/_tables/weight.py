"""The parameter that stands for a whole table, under torch's name and shape."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch._compile import _disable_dynamo
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from tensorkeep._initializers import Constant, Initializer, Normal, Uniform
from tensorkeep.torch._common.read_only import read_only
from tensorkeep.torch._tables import lookup
from tensorkeep.torch._tables.gradient import RowGradient
from tensorkeep.torch._tables.proxy import Operator, Proxy, on_values, writes_to_first
from tensorkeep.torch._tables.table import Table

aten = torch.ops.aten
GRAD: Any = torch.Tensor.grad

_INITIALIZERS: dict[Operator, Callable[..., Initializer]] = {
    aten.normal_.default: Normal,
    aten.uniform_.default: Uniform,
    aten.fill_.Scalar: Constant,
    aten.zero_.default: lambda: Constant(0.0),
}


class TableWeight(Proxy):
    """A table without a size shows one row, so that nothing takes it for empty and skips it."""

    table: Table

    @classmethod
    def of(cls, table: Table, dtype: torch.dtype, device: torch.device) -> TableWeight:
        made = TableWeight.shaped((table.size or 1, table.dim), dtype, device)
        made.table = table
        return made

    def resolve(self) -> torch.Tensor:
        return self.table.whole(self.dtype, self.device)

    @classmethod
    def __torch_function__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_compiling():
            return _call_outside_graph(func, args, kwargs or {}, eager=True)
        return _call(func, args, kwargs or {}, eager=False)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(args[0], TableWeight):
            if args[0].table.is_read_only and writes_to_first(func):
                raise read_only(f"have its table {args[0].table.name!r} changed")
            result = args[0]._without_rows(func, args[1:], kwargs)
            if result is not None:
                return result
        for weight in tree_leaves((args, kwargs)):
            if not isinstance(weight, TableWeight):
                continue
            if not weight.table.fits:
                raise weight.table.refusal(f"`{func.overloadpacket.__name__}`")
            # Until the table is declared, what the script writes is its initial values.
            if weight is not args[0] or not (func.is_view or writes_to_first(func)):
                weight.table.use()
        return on_values(func, args, kwargs)

    def _without_rows(self, func: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Runs an operator that needs no rows. None if it does need them."""
        table = self.table
        dtype, device = kwargs.get("dtype") or self.dtype, kwargs.get("device") or self.device
        if func in (aten.detach.default, aten.alias.default):
            with self.own_inference_mode():
                return self.of(table, dtype, device)
        if func is aten.zeros_like.default and (dtype, device) == (self.dtype, self.device):
            return RowGradient.of(self, table)
        if func is aten.full_like.default and not table.fits:  # As by Adagrad's constructor.
            zeros: torch.Tensor = RowGradient.of(self, table)
            return zeros.add_(args[0])
        if func in _INITIALIZERS and table.held is None and table.stored is None:
            table.initializer, table.zero_rows = _INITIALIZERS[func](*args), frozenset()
            return self
        stays_away = table.is_read_only or not table.fits
        if func is aten._to_copy.default and isinstance(self, nn.Parameter) and stays_away:
            return self.of(table, dtype, device)  # As by `module.to`.
        if func in (aten.clone.default, aten._to_copy.default) and not table.fits:
            return self.of(table.snapshot(), dtype, device)
        if func is aten.copy_.default and isinstance(args[0], TableWeight) and not table.fits:
            table.restore(args[0].table)
            return self
        return None

    # Every step reads and sets this for every table, and __torch_function__ is a long way round.
    @property
    def grad(self) -> torch.Tensor | None:
        with torch._C.DisableTorchFunctionSubclass():
            gradient: torch.Tensor | None = GRAD.__get__(self)
        return gradient

    @grad.setter
    def grad(self, gradient: torch.Tensor | None) -> None:
        with torch._C.DisableTorchFunctionSubclass():
            GRAD.__set__(self, gradient)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    @property
    def data(self) -> torch.Tensor:
        alias: torch.Tensor = torch.Tensor.data.__get__(self)  # type: ignore[attr-defined]
        return alias

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if values.shape != self.shape:
            raise self.table.refusal("a change of shape")
        self.table.convert(values.dtype, values.device)
        converted = self.of(self.table, values.dtype, values.device)
        torch.Tensor.data.__set__(self, converted)  # type: ignore[attr-defined]
        if not (isinstance(values, TableWeight) and values.table is self.table):
            converted.copy_(values.detach())

    def size(self, dim: int | None = None) -> Any:
        if self.table.size is None and dim in (0, -2):
            raise self.table.refusal("whatever goes by its number of rows")
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        rows: int = self.size(0)
        return rows

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copied = self.detach().clone()
        is_parameter = isinstance(self, nn.Parameter)
        return nn.Parameter(copied, self.requires_grad) if is_parameter else copied

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A plain tensor, or for a table without a size its written "ids" and "rows"."""
        if self.table.size is None:
            ids, rows = map(torch.from_numpy, self.table.written_rows())
            return OrderedDict, (), None, None, iter([("ids", ids), ("rows", rows)])
        self.table.use()
        values = self.resolve().detach()
        plain = (
            nn.Parameter(values, self.requires_grad) if isinstance(self, nn.Parameter) else values
        )
        return plain.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __repr__(self) -> str:  # type: ignore[override]
        table = self.table
        return f"TableWeight({table.name!r}, rows={table.size or 'any'}, dim={table.dim})"


def _call(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], *, eager: bool) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        if func is functional.embedding or func is functional.embedding_bag:
            ids, weight = args
            plain = kwargs["max_norm"] is None and not kwargs["scale_grad_by_freq"]
            if plain and isinstance(weight, TableWeight):
                return _look_up(func, ids, weight, kwargs, eager)
        elif func is torch.Tensor.__getitem__ and _is_gather(*args):
            weight, ids = args
            ids = ids if weight.table.size is None else ids + weight.table.size * (ids < 0)
            return lookup.embedding(weight.table, weight, ids, None, eager=eager)
        return func(*args, **kwargs)


_call_outside_graph = _disable_dynamo(_call)


def _is_gather(weight: object, index: object) -> bool:
    is_ids = isinstance(index, torch.Tensor) and index.dtype == torch.int64 and index.dim() > 0
    return is_ids and isinstance(weight, TableWeight)


def _look_up(
    func: Any, ids: torch.Tensor, weight: TableWeight, options: Mapping[str, Any], eager: bool
) -> torch.Tensor:
    if func is functional.embedding:
        return lookup.embedding(weight.table, weight, ids, options["padding_idx"], eager=eager)
    names = ("offsets", "mode", "per_sample_weights", "include_last_offset", "padding_idx")
    chosen = {name: options[name] for name in names}
    return lookup.embedding_bag(weight.table, weight, ids, **chosen, eager=eager)
