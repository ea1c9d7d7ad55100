"""Modules that stand in for torch's embeddings, with their rows on the shards."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tensorkeep._arrays import Precision, as_integers, as_precision
from tensorkeep._bags import Bags, Keys
from tensorkeep._client import Client
from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep._initializers import Initializer, Normal
from tensorkeep._optimizers import Optimizer as Rule
from tensorkeep._retention import Retention, as_retention
from tensorkeep._tensors import EmbeddingTable
from tensorkeep.torch._arrays import Floats, Ids, to_ids
from tensorkeep.torch._gradients import track_rows
from tensorkeep.torch._rows import Lookup

Feature = torch.Tensor | Sequence[torch.Tensor | None]
"""A module's input, or all of its arguments."""
Read = Callable[[Sequence[Lookup]], list[Floats]]


@dataclass(frozen=True)
class Binding:
    """What declaring a table gives its modules."""

    table: EmbeddingTable
    read: Read


@dataclass(frozen=True)
class _Input:
    given: Ids
    """In the shape of the input."""
    ids: Ids
    """Flat, and without the padding."""
    is_real: np.ndarray[Any, np.dtype[np.bool_]] | None
    """Over the flat input. None if there is no padding in it."""


class TableModule(nn.Module):
    """A view of one table. Modules of one name share their rows."""

    def __init__(
        self,
        name: str,
        dim: int,
        padding_idx: int | None,
        initializer: Initializer | None,
        storage: Precision,
        retention: Retention | None,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        if not isinstance(name, str):
            raise InvalidArgumentError(f"a table takes a name, and no number of rows: got {name!r}")
        if dim < 1:
            raise InvalidArgumentError(f"the table {name!r} needs a dim of at least 1, not {dim}")
        self.name = name
        self.embedding_dim = dim
        self.padding_idx = padding_idx
        self.initializer = Normal(0.0, 1.0) if initializer is None else initializer
        self.storage = as_precision(storage, "storage")
        self.retention = as_retention(retention)
        self.handle = nn.Parameter(torch.empty(0, dim, device=device, dtype=dtype))
        """Stands for the table among the parameters: in groups, in freezing and in `to`."""
        self.binding: Binding | None = None

    @property
    def table(self) -> EmbeddingTable:
        return self._bound().table

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        storage = "" if self.storage == "float32" else f", storage={self.storage!r}"
        retention = "" if self.retention == Retention() else f", retention={self.retention}"
        return f"{self.name!r}, {self.embedding_dim}{padding}{storage}{retention}"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "binding": None}

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """The rows stay on the shards, and the handle holds nothing."""

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        unexpected_keys.extend(key for key in state_dict if key.startswith(prefix))

    def _bound(self) -> Binding:
        if self.binding is None:
            raise StateError(
                f"the table {self.name!r} is not declared: call job.optimizer(model, ...) first"
            )
        return self.binding

    def _parse(self, ids: torch.Tensor) -> _Input:
        flat = to_ids(ids)
        if self.padding_idx is None or (is_real := flat != self.padding_idx).all():
            return _Input(flat.reshape(ids.shape), flat, None)
        return _Input(flat.reshape(ids.shape), flat[is_real], is_real)

    def _keys(self, parsed: _Input, *arguments: Any) -> Keys:
        """What to read. The rows of bags are the output, and those of ids go to `_output`."""
        return parsed.ids

    def _output(self, parsed: _Input, rows: torch.Tensor, *arguments: Any) -> torch.Tensor:
        raise NotImplementedError


def bind_tables(modules: Sequence[TableModule], rule: Rule, client: Client, read: Read) -> None:
    """Each module declares its table, so that the shards refuse two of one name that differ."""
    bindings: dict[str, Binding] = {}
    for module in modules:
        table = client.embedding_table(
            module.name,
            module.embedding_dim,
            rule,
            module.initializer,
            storage=module.storage,
            retention=module.retention,
        )
        module.binding = bindings.setdefault(module.name, Binding(table, read))


def _look_up(features: Sequence[tuple[TableModule, Sequence[Any]]]) -> list[torch.Tensor]:
    """Each module's output for its arguments, in one round trip."""
    if not features:
        return []
    inputs = [module._parse(arguments[0]) for module, arguments in features]
    lookups = [
        (module.table, module._keys(x, *arguments[1:]))
        for (module, arguments), x in zip(features, inputs, strict=True)
    ]
    pulled = features[0][0]._bound().read(lookups)
    outputs = []
    for (module, arguments), x, (_, keys), values in zip(
        features, inputs, lookups, pulled, strict=True
    ):
        rows = track_rows(module.handle, module.name, keys, values)
        outputs.append(rows if isinstance(keys, Bags) else module._output(x, rows, *arguments[1:]))
    return outputs


def _as_weight(parsed: _Input, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int | None]:
    """The input, weight and padding index with which torch's functions give the same output."""
    if parsed.is_real is None:
        return torch.arange(len(rows), device=rows.device).view(parsed.given.shape), rows, None
    places = torch.from_numpy(np.where(parsed.is_real, parsed.is_real.cumsum() - 1, len(rows)))
    weight = functional.pad(rows, (0, 0, 0, 1))
    return places.to(rows.device).view(parsed.given.shape), weight, len(rows)


class Embedding(TableModule):
    """`torch.nn.Embedding` over any int64 ids. The id `padding_idx` reads as zeros."""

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
        super().__init__(name, dim, padding_idx, initializer, storage, retention, device, dtype)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return _look_up([(self, (input,))])[0]

    def _output(self, parsed: _Input, rows: torch.Tensor, *arguments: Any) -> torch.Tensor:
        if arguments:
            raise InvalidArgumentError(f"the Embedding of {self.name!r} takes only ids")
        if parsed.is_real is None:
            return rows.view(*parsed.given.shape, self.embedding_dim)
        return functional.embedding(*_as_weight(parsed, rows))


class EmbeddingBag(TableModule):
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
        super().__init__(name, dim, padding_idx, initializer, storage, retention, device, dtype)
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgumentError(f"a bag's mode is 'sum', 'mean' or 'max', not {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        return _look_up([(self, (input, offsets, per_sample_weights))])[0]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _keys(self, parsed: _Input, *arguments: Any) -> Keys:
        return self._bags(parsed, *arguments) or parsed.ids

    def _output(self, parsed: _Input, rows: torch.Tensor, *arguments: Any) -> torch.Tensor:
        return self._reduce(parsed, rows, *arguments)

    def _bags(
        self,
        parsed: _Input,
        offsets: torch.Tensor | None = None,
        weights: torch.Tensor | None = None,
    ) -> Bags | None:
        """None if the pooling takes more than a sum or a mean, and so is torch's to do."""
        if self.mode == "max" or weights is not None:
            return None
        ids = parsed.given
        starts = None if offsets is None else as_integers(offsets, "the offsets of bags").copy()
        if self.include_last_offset and starts is not None and starts.ndim == ids.ndim == 1:
            if len(starts) == 0 or not 0 <= starts[-1] <= len(ids):
                raise InvalidArgumentError(
                    "with include_last_offset, the offsets must end where the last bag does, "
                    f"within the {len(ids)} ids for {self.name!r}"
                )
            ids, starts = ids[: starts[-1]], starts[:-1]
        bags = Bags(ids, starts, self.mode)
        if parsed.is_real is None:
            return bags
        real_before = np.append(0, parsed.is_real.cumsum())
        return Bags(parsed.ids[: real_before[ids.size]], real_before[bags.offsets], self.mode)

    def _reduce(
        self,
        parsed: _Input,
        rows: torch.Tensor,
        offsets: torch.Tensor | None = None,
        weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        places, weight, padding = _as_weight(parsed, rows)
        return functional.embedding_bag(
            places,
            weight,
            None if offsets is None else offsets.to(rows.device, torch.int64),
            mode=self.mode,
            per_sample_weights=None if weights is None else weights.to(rows.device, rows.dtype),
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )


class EmbeddingCollection(nn.ModuleDict):
    """An `Embedding` or an `EmbeddingBag` for each feature, all fetched in one round trip."""

    def forward(self, features: Mapping[str, Feature]) -> dict[str, torch.Tensor]:
        """A feature is its ids or, for a bag, a tuple (ids, offsets[, per_sample_weights])."""
        return dict(zip(features, _look_up(self._resolve(features)), strict=True))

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
    return [(module.table, module._parse(arguments[0]).ids) for module, arguments in features]
