"""Copies between a model and its plain twin, which has torch's own embeddings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tensorkeep._errors import InvalidArgumentError
from tensorkeep.torch._common.arrays import Ids, to_ids
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._embedding import TableModule
from tensorkeep.torch._job.cursor import Cursor
from tensorkeep.torch._tables.weight import TableWeight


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
        self._model.load_state_dict(self._dense, strict=False)
        return self._assignments(cursor, tables.values())

    def _assignments(
        self, cursor: Cursor, tables: Iterable[tuple[TableModule, torch.Tensor]]
    ) -> Iterator[Update]:
        for dense in cursor.models.dense if self._dense else ():
            yield from dense.assignments()
        for module, weight in tables:
            yield from module.assignments(self._ids_of(module, weight), weight)

    @torch.no_grad()
    def save(self, plain: nn.Module) -> None:
        plain.load_state_dict(self._own_dense(), strict=False)
        for module, weight in self._tables:
            ids = torch.from_numpy(self._ids_of(module, weight))
            for places in module.weight.table.chunks(np.arange(len(ids))):
                weight[places] = functional.embedding(
                    ids[places], module.weight, module.padding_idx
                ).to(weight)

    def _ids_of(self, module: TableModule, weight: torch.Tensor) -> Ids:
        return self._ids.get(module.name, np.arange(len(weight)))

    def _own_dense(self) -> dict[str, Any]:
        own = self._model.state_dict()
        return {key: values for key, values in own.items() if not isinstance(values, TableWeight)}

    def _take_weight(self, path: str, module: TableModule) -> torch.Tensor:
        key = f"{path}.weight" if path else "weight"
        weight = self._dense.pop(key, None)
        if not isinstance(weight, torch.Tensor) or weight.shape[1:] != (module.weight.shape[1],):
            raise InvalidArgumentError(
                f"for the table {module.name!r}, the plain model needs {key!r} "
                f"with {module.weight.shape[1]} columns"
            )
        if len(self._ids.get(module.name, weight)) != len(weight):
            raise InvalidArgumentError(f"give one id for each of the {len(weight)} rows of {key!r}")
        return weight

    def _check_dense(self) -> None:
        own = self._own_dense()
        if different := own.keys() ^ self._dense.keys():
            raise InvalidArgumentError(f"only one of the two models has {sorted(different)}")
        for key, values in own.items():
            if isinstance(values, torch.Tensor) and values.shape != self._dense[key].shape:
                raise InvalidArgumentError(
                    f"{key!r} has the shape {tuple(values.shape)}, "
                    f"but {tuple(self._dense[key].shape)} in the plain model"
                )
