"""Torch's embeddings without a size: any int64 is an id."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from tensorkeep._arrays import Precision, as_precision
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._initializers import Initializer, Normal
from tensorkeep._retention import Retention, as_retention
from tensorkeep._tensors import EmbeddingTable
from tensorkeep.torch._common.arrays import Ids, to_floats, to_ids
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._model.declarations import padding_mark
from tensorkeep.torch._tables.rows import Lookup
from tensorkeep.torch._tables.table import Table
from tensorkeep.torch._tables.weight import TableWeight

Feature = torch.Tensor | Sequence[torch.Tensor | None]
"""A module's input, or all of its arguments."""


class TableModule(nn.Module):
    """A view of one table. Modules of one name share their rows."""

    weight: Any
    padding_idx: int | None

    def _become(
        self,
        name: str,
        dim: int,
        padding_idx: int | None,
        initializer: Initializer | None,
        storage: Precision,
        retention: Retention | None,
    ) -> None:
        """Turns torch's module, of one row, into this."""
        self.name, self.padding_idx = name, padding_idx
        self.initializer = Normal(0.0, 1.0) if initializer is None else initializer
        self.storage = as_precision(storage, "storage")
        self.retention = as_retention(retention)
        table = Table(name, None, dim, self.initializer, self.storage, self.retention)
        self.weight = nn.Parameter(TableWeight.of(table, self.weight.dtype, self.weight.device))

    @property
    def handle(self) -> nn.Parameter:
        weight: nn.Parameter = self.weight
        return weight

    @property
    def table(self) -> EmbeddingTable:
        stored: EmbeddingTable = self.weight.table.declared()
        return stored

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        storage = "" if self.storage == "float32" else f", storage={self.storage!r}"
        retention = "" if self.retention == Retention() else f", retention={self.retention}"
        return f"{self.name!r}, {self.weight.shape[1]}{padding}{storage}{retention}"

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight)

    def assignments(self, ids: Ids, rows: torch.Tensor) -> Iterator[Update]:
        """The pushes that give these ids these rows."""
        table: Table = self.weight.table
        if isinstance(self, nn.Embedding) and rows[torch.from_numpy(ids == self.padding_idx)].any():
            yield padding_mark(table)
        for places in table.chunks(np.arange(len(ids))):
            yield Update(assign={table.stored: (ids[places], to_floats(rows[places]))})

    def _load_from_state_dict(
        self, state_dict: MutableMapping[str, Any], prefix: str, *rest: Any
    ) -> None:
        """Also takes a plain module's weight, and a table that has been saved to a file."""
        saved = state_dict.get(prefix + "weight")
        if saved is not None and not isinstance(saved, TableWeight):
            self._load_rows(saved)
            state_dict[prefix + "weight"] = self.weight
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _load_rows(self, saved: torch.Tensor | Mapping[str, torch.Tensor]) -> None:
        is_whole = isinstance(saved, Mapping)
        rows = saved["rows"] if isinstance(saved, Mapping) else saved
        ids = to_ids(saved["ids"]) if isinstance(saved, Mapping) else np.arange(len(rows))
        if rows.shape[1:] != self.weight.shape[1:]:
            raise InvalidArgumentError(
                f"the table {self.name!r} has {self.weight.shape[1]} columns, and cannot load a "
                f"weight of shape {tuple(rows.shape)}"
            )

        def writes() -> Iterator[Update]:
            for written, _ in self.table.scan() if is_whole else ():
                yield Update(delete={self.table: np.setdiff1d(written, ids)})
            yield from self.assignments(ids, rows)

        self.weight.table.overwrite(writes)


def _one_row(name: object, dim: int, device: Any, dtype: torch.dtype | None) -> torch.Tensor:
    if not isinstance(name, str):
        raise InvalidArgumentError(f"a table takes a name, and no number of rows: got {name!r}")
    if dim < 1:
        raise InvalidArgumentError(f"the table {name!r} needs a dim of at least 1, not {dim}")
    return torch.empty(1, dim, device=device, dtype=dtype)


class Embedding(TableModule, nn.Embedding):
    """`torch.nn.Embedding` over any int64 ids. The id `padding_idx` starts as zeros."""

    def __init__(
        self,
        name: str,
        dim: int,
        *,
        padding_idx: int | None = None,
        initializer: Initializer | None = None,
        storage: Precision = "float32",
        retention: Retention | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        nn.Embedding.__init__(self, 1, dim, _weight=_one_row(name, dim, device, dtype))
        del self.num_embeddings
        self._become(name, dim, padding_idx, initializer, storage, retention)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_nested:
            return super().forward(input)
        jagged: Any = input
        rows = super().forward(jagged.values()).clone()
        return torch.nested.nested_tensor_from_jagged(rows, jagged.offsets(), jagged.lengths())


class EmbeddingBag(TableModule, nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag` over any int64 ids. The id `padding_idx` is in no bag."""

    def __init__(
        self,
        name: str,
        dim: int,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        initializer: Initializer | None = None,
        storage: Precision = "float32",
        retention: Retention | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgumentError(f"a bag's mode is 'sum', 'mean' or 'max', not {mode!r}")
        row = _one_row(name, dim, device, dtype)
        nn.EmbeddingBag.__init__(
            self, 1, dim, mode=mode, include_last_offset=include_last_offset, _weight=row
        )
        del self.num_embeddings
        self._become(name, dim, padding_idx, initializer, storage, retention)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


class EmbeddingCollection(nn.ModuleDict):
    """An `Embedding` or an `EmbeddingBag` for each feature, all fetched in one round trip."""

    def forward(self, features: Mapping[str, Feature]) -> dict[str, torch.Tensor]:
        """A feature is its ids or, for a bag, a tuple (ids, offsets[, per_sample_weights])."""
        outputs = [module(*arguments) for module, arguments in self._resolve(features)]
        return dict(zip(features, outputs, strict=True))

    def _resolve(self, features: Mapping[str, Feature]) -> list[tuple[TableModule, Sequence[Any]]]:
        resolved = []
        for name, feature in features.items():
            module = self._modules.get(name)
            if not isinstance(module, TableModule):
                raise InvalidArgumentError(
                    f"the collection has no Embedding or EmbeddingBag for {name!r}: "
                    f"its features are {list(self)}"
                )
            resolved.append((module, _arguments(feature)))
        return resolved


def _arguments(feature: Feature) -> Sequence[Any]:
    return feature if isinstance(feature, tuple | list) else (feature,)


def share_weights(model: nn.Module) -> dict[int, nn.Parameter]:
    """Ties the modules that name one table. Returns the weight that replaces each, by its `id`."""
    first: dict[str, TableModule] = {}
    replaced = {}
    for module in model.modules():
        if not isinstance(module, TableModule):
            continue
        leader = first.setdefault(module.name, module)
        ours, theirs = (m.weight.table for m in (module, leader))
        for setting in ("dim", "initializer", "storage", "retention"):
            if getattr(ours, setting) != getattr(theirs, setting):
                raise InvalidArgumentError(
                    f"the modules that share the table {module.name!r} differ in {setting}"
                )
        replaced[id(module.weight)] = module.weight = leader.weight
    return replaced


def lookups_of(inputs: Mapping[nn.Module, Any]) -> list[Lookup]:
    """The ids that each module would read if it were called with its input."""
    features: list[tuple[TableModule, Sequence[Any]]] = []
    for module, given in inputs.items():
        if isinstance(module, EmbeddingCollection):
            features += module._resolve(given)
        elif isinstance(module, TableModule):
            features.append((module, _arguments(given)))
        else:
            raise InvalidArgumentError(f"a {type(module).__name__} has no rows to prefetch")
    ids = [(module, to_ids(arguments[0])) for module, arguments in features]
    return [(m.table, np.unique(x) if isinstance(m, EmbeddingBag) else x) for m, x in ids]
