"""Decides how the shards keep each of a script's parameters: as rows, or as a dense tensor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep._initializers import Normal
from tensorkeep._optimizers import SGD
from tensorkeep.torch._embedding import share_weights
from tensorkeep.torch._model.dense import Buffer, persistent_buffers
from tensorkeep.torch._model.parameter_groups import Group, check_storable
from tensorkeep.torch._ranks.optimizers import rule_of, settings_of, why_all_rows_move
from tensorkeep.torch._tables.table import MOST_WHOLE_BYTES, Table
from tensorkeep.torch._tables.weight import TableWeight

_LOOKUPS = (nn.Embedding, nn.EmbeddingBag)
_ROWS_ADVICE = "sparse=True under SparseAdam, or Adagrad or SGD without momentum and weight decay"


class Plan:
    """The models and optimizers that have been prepared since the job last declared some."""

    def __init__(self) -> None:
        self.modules: list[nn.Module] = []
        self.optimizers: dict[torch.optim.Optimizer, list[Group]] = {}
        self._dense_tables: dict[int, str] = {}

    def add(
        self, modules: Sequence[nn.Module], optimizers: Sequence[torch.optim.Optimizer]
    ) -> None:
        for module in modules:
            if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
                raise InvalidArgumentError(
                    f"leave out {type(module).__name__}: the shards average the gradients"
                )
            if not any(module is part for known in self.modules for part in known.modules()):
                self.modules.append(module)
        replaced = {key: w for module in modules for key, w in share_weights(module).items()}
        for optimizer in optimizers:
            for options in optimizer.param_groups:
                shared = (replaced.get(id(p), p) for p in options["params"])
                options["params"] = list({id(p): p for p in shared}.values())
            self.optimizers[optimizer] = [self._group(optimizer, g) for g in optimizer.param_groups]
        for name, parameter in self._names().values():
            # A table that no optimizer has yet is rows, if it could not be anything else.
            if parameter.is_meta and self._is_table(parameter):
                self._make_rows(name, parameter)

    def weights(self) -> list[TableWeight]:
        return [p for _, p in self._names().values() if isinstance(p, TableWeight)]

    def groups_of(self, optimizer: torch.optim.Optimizer) -> list[Group]:
        return self.optimizers[optimizer]

    def finish(self) -> tuple[list[Group], list[Buffer]]:
        """The groups and buffers under their final names. Unstepped parameters get a group too."""
        names = self._names()
        groups = [group for its in self.optimizers.values() for group in its]
        stepped = {id(p) for group in groups for _, p in group.parameters()}
        rest = [p for key, (_, p) in names.items() if key not in stepped]
        groups.append(Group(SGD(), {}, [], {"params": rest}, {}))
        for parameter in rest:
            name = names[id(parameter)][0]
            if self._is_table(parameter) and self._why_dense(parameter) is None:
                self._make_rows(name, parameter)
        for index, group in enumerate(groups):
            members: list[Any] = group.options["params"]
            group.tables = [p for p in members if isinstance(p, TableWeight)]
            named = {
                names[id(p)][0] if id(p) in names else f"group {index}.{place}": p
                for place, p in enumerate(members)
            }
            group.dense = {name: p for name, p in named.items() if not isinstance(p, TableWeight)}
            check_storable(group.dense)
            for name, weight in named.items():
                if isinstance(weight, TableWeight) and weight.table.size is not None:
                    weight.table.name = name
        buffers = [b for prefix, m in self._prefixed() for b in persistent_buffers(m, prefix)]
        return groups, buffers

    def describe(self) -> str:
        """A line for the user on how each table is kept. Empty if there is no table."""
        rows, dense = [], defaultdict(list)
        for key, (name, parameter) in self._names().items():
            if isinstance(parameter, TableWeight):
                rows.append(name)
            elif key in self._dense_tables:
                dense[self._dense_tables[key]].append(name)
        parts = [f"as rows: {_listed(rows)}"] if rows else []
        parts += [f"whole, since {why}: {_listed(names)}" for why, names in dense.items()]
        advice = f". To make them rows, use untied tables with {_ROWS_ADVICE}" if dense else ""
        return f"tensorkeep keeps tables {'; '.join(parts)}{advice}" if parts else ""

    def _group(self, optimizer: torch.optim.Optimizer, options: dict[str, Any]) -> Group:
        names = self._names()
        group = Group(rule_of(optimizer, options), {}, [], options, settings_of(optimizer, options))
        for parameter in options["params"]:
            name = names[id(parameter)][0] if id(parameter) in names else "a parameter"
            _check_parameter(name, parameter)
            if self._is_table(parameter):
                self._place_table(name, parameter, optimizer, options)
            elif isinstance(optimizer, torch.optim.SparseAdam) or isinstance(
                parameter, TableWeight
            ):
                raise InvalidArgumentError(
                    f"{type(optimizer).__name__} has {name}, which is the table of no model that "
                    "has been prepared; prepare the model with its optimizer, or before it"
                )
            if isinstance(parameter, TableWeight):
                group.tables.append(parameter)
            else:
                group.dense[f"{len(group.dense)}"] = parameter
        taken = {id(p) for its in self.optimizers.values() for g in its for _, p in g.parameters()}
        if any(id(parameter) in taken for parameter in options["params"]):
            raise InvalidArgumentError("a parameter can be in only one of a job's optimizers")
        return group

    def _place_table(
        self, name: str, weight: nn.Parameter, optimizer: torch.optim.Optimizer, options: Any
    ) -> None:
        if isinstance(weight, TableWeight) and weight.table.size is None:
            return
        why = self._why_dense(weight) or why_all_rows_move(optimizer, options)
        if why is None:
            self._make_rows(name, weight)
            return
        too_large = 4 * weight.numel() > MOST_WHOLE_BYTES
        needs_rows = isinstance(optimizer, torch.optim.SparseAdam) or isinstance(
            weight, TableWeight
        )
        if too_large or needs_rows or weight.is_meta:
            raise InvalidArgumentError(
                f"the table {name!r} would have to be held and stepped whole by every worker, as "
                f"{why}, and it cannot be. Use an untied table with {_ROWS_ADVICE}; or make it a "
                "tk.torch.Embedding, of which any optimizer steps only the rows that were read"
            )
        self._dense_tables[id(weight)] = why

    def _make_rows(self, name: str, weight: Any) -> None:
        """Makes a parameter a table in place, so that whatever holds it now holds the table."""
        if isinstance(weight, TableWeight):
            return
        values = None if weight.is_meta else weight.detach()
        table = Table(name, len(weight), weight.shape[1], held=values)
        owners = self._owners(weight)
        if values is None:
            table.zero_rows = frozenset(m.padding_idx for m in owners if m.padding_idx is not None)
            # The module's own initialization has changed it once, and once more for padding.
            table.initializer = Normal() if weight._version <= 1 + bool(table.zero_rows) else None
        device = torch.device("cpu") if weight.is_meta else weight.device
        rows = nn.Parameter(TableWeight.of(table, weight.dtype, device), weight.requires_grad)
        hooks = list((weight._backward_hooks or {}).values())
        attributes = vars(weight)
        try:
            torch.utils.swap_tensors(weight, rows)  # type: ignore[no-untyped-call]
        except RuntimeError as error:
            raise StateError(
                f"the table {name!r} is still in use, as by an output that has a gradient. Prepare "
                "the model before you run it"
            ) from error
        vars(weight).update(attributes)
        for hook in hooks:
            weight.register_hook(hook)
        if values is None:
            self._initialize_as_configured(weight)

    def _initialize_as_configured(self, weight: TableWeight) -> None:
        """TorchRec's collections leave a table on the meta device to its config's `init_fn`."""
        for module in (part for model in self.modules for part in model.modules()):
            for kind in ("embedding_bag", "embedding"):
                tables = getattr(module, f"{kind}s", None)
                configs = getattr(module, f"{kind}_configs", None)
                if isinstance(tables, nn.ModuleDict) and callable(configs):
                    for config in (c for c in configs() if tables[c.name].weight is weight):
                        config.init_fn(weight)

    def _why_dense(self, weight: torch.Tensor) -> str | None:
        for owner in self._owners(weight):
            if not isinstance(owner, _LOOKUPS):
                return f"a {type(owner).__name__} shares them"
            if owner.max_norm is not None or owner.scale_grad_by_freq:
                return "they have max_norm or scale_grad_by_freq"
        return None

    def _is_table(self, parameter: torch.Tensor) -> bool:
        owners = self._owners(parameter)
        return any(
            isinstance(m, _LOOKUPS) and m._parameters.get("weight") is parameter for m in owners
        )

    def _owners(self, parameter: torch.Tensor) -> list[Any]:
        modules = (module for model in self.modules for module in model.modules())
        return [m for m in modules if any(p is parameter for p in m._parameters.values())]

    def _prefixed(self) -> Iterator[tuple[str, nn.Module]]:
        """Several models are named as in a ModuleList."""
        stateful = [m for m in self.modules if any(True for _ in (*m.parameters(), *m.buffers()))]
        for index, module in enumerate(stateful):
            yield f"{index}." if len(stateful) > 1 else "", module

    def _names(self) -> dict[int, tuple[str, nn.Parameter]]:
        names: dict[int, tuple[str, nn.Parameter]] = {}
        for prefix, module in self._prefixed():
            for name, parameter in module.named_parameters():
                names.setdefault(id(parameter), (prefix + name, parameter))
        return names


def _check_parameter(name: str, parameter: torch.Tensor) -> None:
    if parameter.dtype == torch.float64:
        raise InvalidArgumentError(f"{name} is float64, and the shards compute in float32")
    if hasattr(parameter, "_optimizer_classes"):
        raise InvalidArgumentError(
            f"{name} is stepped by apply_optimizer_in_backward; give it to an optimizer instead"
        )


def _listed(names: Sequence[str]) -> str:
    most = 4
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
