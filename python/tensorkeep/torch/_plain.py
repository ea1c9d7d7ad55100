"""Copies between a model and its plain twin, which has torch's own embeddings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from tensorkeep._errors import InvalidArgumentError
from tensorkeep.torch._arrays import Ids, to_floats, to_ids
from tensorkeep.torch._cursor import Cursor
from tensorkeep.torch._embedding import TableModule
from tensorkeep.torch._update import Update

_CHUNK_FLOATS = 4 << 20


class Twins:
    """A model and a plain state dict, checked against each other before anything is copied."""

    def __init__(
        self,
        model: nn.Module,
        plain: nn.Module | Mapping[str, Any],
        ids: Mapping[str, torch.Tensor],
    ) -> None:
        self._model = model
        self._dense = dict(plain.state_dict() if isinstance(plain, nn.Module) else plain)
        self._ids = {name: to_ids(values) for name, values in ids.items()}
        self._tables = [
            (module, self._take_weight(path, module))
            for path, module in model.named_modules(remove_duplicate=False)
            if isinstance(module, TableModule)
        ]
        if unknown := ids.keys() - {module.name for module, _ in self._tables}:
            raise InvalidArgumentError(f"ids are given for {min(unknown)!r}, which is no table")
        self._check_dense()

    def load(self, cursor: Cursor) -> Iterator[Update]:
        """The pushes that give the job the twin's values."""
        tables: dict[str, tuple[TableModule, torch.Tensor]] = {}
        for module, weight in self._tables:
            _, first = tables.setdefault(module.name, (module, weight))
            if first is not weight and not torch.equal(first, weight):
                raise InvalidArgumentError(
                    f"the modules that share the table {module.name!r} have different weights in "
                    "the plain model"
                )
        self._model.load_state_dict(self._dense)
        return self._assignments(cursor, tables.values())

    def _assignments(
        self, cursor: Cursor, tables: Iterable[tuple[TableModule, torch.Tensor]]
    ) -> Iterator[Update]:
        for dense in cursor.dense if self._dense else ():
            yield from dense.assignments()
        for module, weight in tables:
            for ids, rows in self._chunks(module, weight):
                yield Update(assign={module.table: (ids, to_floats(rows))})

    def save(self, plain: nn.Module, cursor: Cursor) -> None:
        plain.load_state_dict(self._model.state_dict(), strict=False)
        for module, weight in self._tables:
            for ids, rows in self._chunks(module, weight):
                (pulled,) = cursor.read([(module.table, ids)])
                if module.padding_idx is not None:
                    pulled[ids == module.padding_idx] = 0
                rows.copy_(torch.from_numpy(pulled))

    def _chunks(self, module: TableModule, weight: torch.Tensor) -> Iterator[tuple[Ids, Any]]:
        size = max(1, _CHUNK_FLOATS // module.embedding_dim)
        given = self._ids.get(module.name)
        for start in range(0, len(weight), size):
            stop = min(start + size, len(weight))
            ids = np.arange(start, stop, dtype=np.int64) if given is None else given[start:stop]
            yield ids, weight[start:stop]

    def _take_weight(self, path: str, module: TableModule) -> torch.Tensor:
        key = f"{path}.weight" if path else "weight"
        weight = self._dense.pop(key, None)
        if not isinstance(weight, torch.Tensor) or weight.shape[1:] != (module.embedding_dim,):
            raise InvalidArgumentError(
                f"for the table {module.name!r}, the plain model needs {key!r} "
                f"with {module.embedding_dim} columns"
            )
        if len(self._ids.get(module.name, weight)) != len(weight):
            raise InvalidArgumentError(f"give one id for each of the {len(weight)} rows of {key!r}")
        return weight

    def _check_dense(self) -> None:
        own = self._model.state_dict()
        if different := own.keys() ^ self._dense.keys():
            raise InvalidArgumentError(f"only one of the two models has {sorted(different)}")
        for key, values in own.items():
            if isinstance(values, torch.Tensor) and values.shape != self._dense[key].shape:
                raise InvalidArgumentError(
                    f"{key!r} has the shape {tuple(values.shape)}, "
                    f"but {tuple(self._dense[key].shape)} in the plain model"
                )
